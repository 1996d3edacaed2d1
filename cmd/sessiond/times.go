package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// length is a flag's length of time. It is 0 only if the flag was not given.
type length when.Duration

func (l *length) String() string { return when.Duration(*l).String() }
func (l *length) Type() string   { return "LENGTH" }

func (l *length) Set(text string) error {
	parsed, err := when.ParseDuration(text)
	if _, notAMoment := when.ParseMoment(text, time.Now(), time.Now()); err != nil && notAMoment == nil {
		return errors.New("that is a time of day or a date; give a length such as 90m or 1h30m, or use --until")
	}
	if *l = length(parsed); err == nil && parsed == 0 {
		return errors.New("give a length of more than 0, such as 90m")
	}
	return err
}

func (l *length) seconds() uint32 { return uint32(time.Duration(*l).Seconds()) }

// moment is a flag's time, as it was typed: which day "18:00" is on can depend on another flag.
type moment string

func (m *moment) String() string { return string(*m) }
func (m *moment) Type() string   { return "TIME" }

func (m *moment) Set(text string) error {
	*m = moment(text)
	_, err := when.ParseMoment(text, time.Now(), time.Now())
	return err
}

// after returns the time, or zero if the flag was not given.
func (m *moment) after(start time.Time) time.Time {
	t, _ := when.ParseMoment(string(*m), time.Now(), start) // Set has checked it
	return t
}

// joinTimes makes one argument of a time that was typed without quotes, as in --until tomorrow 9:00.
func joinTimes(root *cobra.Command, args []string) []string {
	const mostWords = 4
	cmd, _, err := root.Find(args)
	if err != nil {
		return args
	}
	args = slices.Clone(args)
	for i := slices.Index(args, cmd.Name()) + 1; i < len(args) && args[i] != "--"; i++ {
		if !strings.HasPrefix(args[i], "-") && cmd.Name() == runName {
			break // the rest is the command's
		}
		flag := cmd.Flags().Lookup(strings.TrimPrefix(args[i], "--"))
		if flag == nil || flag.NoOptDefVal != "" {
			continue
		}
		i++
		takesTime := flag.Value.Type() == "TIME" || flag.Value.Type() == "LENGTH"
		for end := min(i+mostWords, len(args)); end > i+1 && takesTime; end-- {
			joined := strings.Join(args[i:end], " ")
			if _, err := when.ParseMoment(joined, time.Now(), time.Now()); err == nil {
				args = slices.Replace(args, i, end, joined)
				break
			}
		}
	}
	return args
}

// past is a flag's time for looking back: a length is so long ago, and a day is its start.
type past struct{ time.Time }

func (p *past) String() string { return "" }
func (p *past) Type() string   { return "TIME" }

func (p *past) Set(text string) (err error) {
	now := time.Now()
	if ago, err := when.ParseDuration(strings.TrimSuffix(text, " ago")); err == nil {
		p.Time = now.Add(-time.Duration(ago))
		return nil
	}
	if p.Time, err = when.ParseMoment(text+" 0:00", now, now.Add(-7*when.Day)); err != nil {
		p.Time, err = when.ParseMoment(text, now, now.Add(-when.Day))
	}
	return err
}
