package booking

import (
	"time"
)

// Load is what the readings of a booking's GPUs add up to, in GPU-seconds.
type Load struct {
	Measured int64 `json:"measured"`
	Busy     int64 `json:"busy"`
}

// Add counts one GPU's reading, which stands for a length of time.
func (l *Load) Add(length time.Duration, busy bool) {
	seconds := int64(length.Round(time.Second).Seconds())
	if l.Measured += seconds; busy {
		l.Busy += seconds
	}
}

// busyHours is the part of the booking's busy hours that falls to so many of its booked ones.
func (r Record) busyHours(booked float64) float64 {
	return float64(r.Load.Busy) / time.Hour.Seconds() * booked / max(booked, r.GPUHours(r.Start, r.End))
}
