package booking

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// Batch is a detached run, or a sweep of them. The calendar never sees the commands, only how many there are.
// A sweep has one request in the queue at a time, so its size costs the queue nothing.
type Batch struct {
	ID          api.BookingID `json:"id"`       // for a single run, that of its booking
	Key         string        `json:"key"`      // names the directory in which its user keeps the commands
	Template    Booking       `json:"template"` // what each run asks for
	Credentials Credentials   `json:"credentials"`
	Sweep       bool          `json:"sweep,omitempty"`
	Runs        int           `json:"runs"`
	Parallel    int           `json:"parallel,omitempty"` // 0 is no limit

	Entered   int    `json:"entered"` // so many have been given a booking
	Succeeded int    `json:"succeeded"`
	Failed    int    `json:"failed"`
	Cancelled bool   `json:"cancelled,omitempty"` // no more are entered
	Tasks     []Task `json:"tasks"`
}

// Credentials are what the process that asked had, and could not give itself.
type Credentials struct {
	Group  *uint32           `json:"group,omitempty"` // if not the account's own
	Groups []uint32          `json:"groups,omitempty"`
	Nice   int32             `json:"nice,omitempty"`
	Limits map[string]Rlimit `json:"limits,omitempty"` // by the name after RLIMIT_
}

// Rlimit is a resource limit of a process.
type Rlimit struct {
	Soft uint64 `json:"soft"`
	Hard uint64 `json:"hard"`
}

// Task is a run that has been given a booking, and whose command has not ended.
type Task struct {
	Index   int           `json:"index"`
	Booking api.BookingID `json:"booking"`
	Boot    string        `json:"boot,omitempty"`  // in which it was launched; saved before its command starts
	Ended   *Record       `json:"ended,omitempty"` // its booking, if the command has outlasted that
	// Stopped means that it was released, which ends the command. Else one that outlasts its booking is an overrun.
	Stopped bool `json:"stopped,omitempty"`
}

// Launched reports whether the command may have started.
func (t Task) Launched() bool { return t.Boot != "" }

// Batch returns a batch, to read or to change in place, or nil.
func (c Calendar) Batch(id api.BookingID) *Batch {
	if i := slices.IndexFunc(c.Batches, func(b Batch) bool { return b.ID == id }); i >= 0 {
		return &c.Batches[i]
	}
	return nil
}

// Task returns the task of a booking and its batch, or nil.
func (c Calendar) Task(id api.BookingID) (*Batch, *Task) {
	for i, batch := range c.Batches {
		if j := slices.IndexFunc(batch.Tasks, func(t Task) bool { return t.Booking == id }); j >= 0 {
			return &c.Batches[i], &batch.Tasks[j]
		}
	}
	return nil, nil
}

// Submit enters a batch and its first run, and returns its number. It changes nothing if it fails.
func (c *Calendar) Submit(batch Batch, g Ground) (api.BookingID, error) {
	template, own := batch.Template, 0
	for _, other := range c.Batches {
		if other.Template.UID != template.UID {
			continue
		}
		if own++; template.Name != "" && other.Template.Name == template.Name {
			return 0, fmt.Errorf("your run %d already has the name %s, and has not ended; give another name",
				other.ID, template.Name)
		}
	}
	switch {
	case batch.Runs < 1 || batch.Runs > api.MaxSweep || batch.Runs > 1 && !batch.Sweep:
		return 0, fmt.Errorf("a sweep must have 1 to %d commands; split the file", api.MaxSweep)
	case batch.Parallel < 0:
		return 0, fmt.Errorf("--parallel cannot be %d; give 1 or more", batch.Parallel)
	case own >= MaxBookings+MaxWaiters:
		return 0, fmt.Errorf("you have %d detached runs and sweeps, which is the limit; wait for one to end", own)
	}
	last := c.LastID
	if batch.ID = last + 1; batch.Sweep {
		c.LastID++
	}
	if err := c.enter(&batch, g); err != nil {
		c.LastID = last
		return 0, err
	}
	c.Batches = append(c.Batches, batch)
	return batch.ID, nil
}

// enter gives a batch's next run a booking.
func (c *Calendar) enter(batch *Batch, g Ground) error {
	b := batch.Template
	if b.Batch = batch.ID; batch.Sweep {
		b.Index = batch.Entered + 1
	}
	if batch.Entered > 0 && b.Want.At.Before(g.Now) {
		b.Want.At = time.Time{}
	}
	id, err := c.Book(b, true, g)
	if err == nil {
		batch.Entered++
		batch.Tasks = append(batch.Tasks, Task{Index: batch.Entered, Booking: id})
	}
	return err
}

// feed enters each sweep's runs until one has to wait.
func (c *Calendar) feed(g Ground) {
	waits := func(t Task) bool { return !t.Launched() && c.Get(t.Booking).State == api.Queued }
	for i := range c.Batches {
		batch := &c.Batches[i]
		if until := batch.Template.Want.Until; !until.IsZero() && !until.After(g.Now) {
			batch.Cancelled = true
		}
		for batch.hasMore() && (batch.Parallel == 0 || len(batch.Tasks) < batch.Parallel) &&
			!slices.ContainsFunc(batch.Tasks, waits) {
			if c.enter(batch, g) != nil { // its user is at a limit, or a GPU is missing; both pass
				break
			}
		}
	}
}

func (b Batch) hasMore() bool { return !b.Cancelled && b.Entered < b.Runs }

// Launch notes that the commands of the active bookings start now. None may start before that is saved.
func (c *Calendar) Launch(g Ground) {
	for _, batch := range c.Batches {
		for i, t := range batch.Tasks {
			if !t.Launched() && c.Get(t.Booking).State == api.Active {
				batch.Tasks[i].Boot = g.Boot
			}
		}
	}
}

// detach parts a task from its booking, which has ended.
func (c *Calendar) detach(r Record) {
	if batch, task := c.Task(r.ID); task != nil && task.Launched() {
		task.Ended, task.Stopped = &r, r.Ending == Released || r.Ending == Revoked
	} else if task != nil {
		batch.drop(r.ID, false)
	}
}

func (b *Batch) drop(id api.BookingID, succeeded bool) {
	b.Tasks = slices.DeleteFunc(b.Tasks, func(t Task) bool { return t.Booking == id })
	if succeeded {
		b.Succeeded++
	} else {
		b.Failed++
	}
}

// Finish notes that a task's command has ended. Without an exit status, it was interrupted.
func (c *Calendar) Finish(id api.BookingID, exit *int, now time.Time) {
	batch, task := c.Task(id)
	if task == nil {
		return
	}
	switch {
	case task.Ended == nil && exit == nil:
		c.End(id, now, Interrupted)
	case task.Ended == nil:
		c.End(id, now, CommandEnded)
		c.Unfiled[len(c.Unfiled)-1].Exit = exit
	case exit != nil: // in the history, the later record counts
		record := *task.Ended
		record.Exit = exit
		c.Unfiled = append(c.Unfiled, record)
	}
	batch.drop(id, exit != nil && *exit == 0)
}

// interrupt finishes the tasks that were launched in an earlier boot.
func (c *Calendar) interrupt(g Ground) {
	for _, batch := range c.Batches {
		for _, t := range slices.Clone(batch.Tasks) {
			if t.Launched() && t.Boot != g.Boot {
				c.Finish(t.Booking, nil, g.Now)
			}
		}
	}
}

// Cancel releases a batch's runs, also those that outlast their bookings, and enters no more.
func (c *Calendar) Cancel(id api.BookingID, ending Ending, now time.Time) {
	batch := c.Batch(id)
	batch.Cancelled = true
	for _, t := range slices.Clone(batch.Tasks) {
		if t.Ended == nil {
			c.End(t.Booking, now, ending)
			continue
		}
		_, task := c.Task(t.Booking)
		task.Stopped = true
	}
}

// CloseBatches takes out the batches that are over, and returns them.
func (c *Calendar) CloseBatches() (closed []Batch) {
	c.Batches = slices.DeleteFunc(c.Batches, func(b Batch) bool {
		over := len(b.Tasks) == 0 && !b.hasMore()
		if over {
			closed = append(closed, b)
		}
		return over
	})
	return closed
}
