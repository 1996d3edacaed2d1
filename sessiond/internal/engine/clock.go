package engine

import "time"

const (
	// A step of the clock that is no larger than this is followed at once.
	smallStep = 2 * time.Second
	// settleTime is how long a larger step must stand before the calendar follows it.
	settleTime = 30 * time.Second
)

// steadyClock is the calendar's clock. It counts from the boot, so a clock that is wrong for a moment ends no booking,
// while a suspend ends at once what ran out during it.
type steadyClock struct {
	boot  time.Time // the time of the boot that it goes by
	saved time.Time

	stepped time.Time // the time of the boot by the machine's clock, while that disagrees
	since   time.Time // when the step was first seen, on the monotonic clock
}

// read returns the time in whole seconds.
func (c *steadyClock) read(clock Clock, store Store) time.Time {
	wall, sinceBoot := clock.Now()
	switch boot := wall.Round(0).Add(-sinceBoot); {
	case c.boot.IsZero() || near(boot, c.boot), near(boot, c.stepped) && time.Since(c.since) >= settleTime:
		c.boot, c.stepped = boot, time.Time{}
	case !near(boot, c.stepped):
		c.stepped, c.since = boot, time.Now()
	}
	// A daemon that restarts while the clock is wrong goes on from this. Without it, that one trusts the clock.
	if c.boot.Sub(c.saved).Abs() > smallStep/4 && store.SaveBootTime(c.boot) == nil {
		c.saved = c.boot
	}
	return c.boot.Add(sinceBoot).UTC().Truncate(time.Second)
}

func near(a, b time.Time) bool { return a.Sub(b).Abs() <= smallStep }

// doubt is how far the machine's clock is ahead of this one.
func (c *steadyClock) doubt() time.Duration {
	if c.stepped.IsZero() {
		return 0
	}
	return c.stepped.Sub(c.boot)
}

func (c *steadyClock) untilNextSecond(clock Clock) time.Duration {
	_, sinceBoot := clock.Now()
	return time.Second - time.Duration(c.boot.Add(sinceBoot).Nanosecond())
}
