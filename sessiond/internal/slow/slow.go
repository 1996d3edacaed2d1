// Package slow bounds the cost of calls that can hang and cannot be cancelled: in time for the caller,
// and in threads for the process.
package slow

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
)

// ErrNoAnswer means that the call has not returned. It goes on in the background.
var ErrNoAnswer = errors.New("no answer came in time")

// Pool makes a limited number of calls at one time, and only one for each key.
type Pool struct {
	threads *semaphore.Weighted
	flights singleflight.Group
}

// NewPool returns a pool whose calls keep at most so many threads.
func NewPool(threads int64) *Pool { return &Pool{threads: semaphore.NewWeighted(threads)} }

// longestWait is how long a call waits for a thread, so that those which nobody wants any more do not pile up.
const longestWait = 10 * time.Second

// Do waits for a call until ctx ends. If one with the same key is under way, Do waits for that one.
func Do[T any](ctx context.Context, p *Pool, key string, call func() (T, error)) (none T, _ error) {
	if ctx.Err() != nil {
		return none, ErrNoAnswer
	}
	done := p.flights.DoChan(key, func() (any, error) {
		waiting, cancel := context.WithTimeout(context.Background(), longestWait)
		defer cancel()
		if p.threads.Acquire(waiting, 1) != nil {
			return none, ErrNoAnswer
		}
		defer p.threads.Release(1)
		return call()
	})
	select {
	case result := <-done:
		value, _ := result.Val.(T) // fails only for a nil interface
		return value, result.Err
	case <-ctx.Done():
		return none, ErrNoAnswer
	}
}

// Timing says how a Recent treats its question.
type Timing struct {
	Fresh    time.Duration // for this long after an answer, the question is not asked again
	Patience time.Duration // for this long after the question, callers wait for it
	Timeout  time.Duration // the question's context ends after this long, and an older answer is not used
}

// Recent is the last answer to a question. However many want it, the question is asked once at a time,
// and one that was slow last time is not waited for. The zero value is ready to use.
type Recent[T any] struct {
	mu              sync.Mutex
	asked, answered time.Time
	done            chan struct{} // not nil while the question is out
	late            bool
	value           T
	err             error
}

// Get returns ErrNoAnswer if there is no recent answer.
func (r *Recent[T]) Get(timing Timing, ask func(context.Context) (T, error)) (none T, _ error) {
	r.mu.Lock()
	if r.done == nil && time.Since(r.answered) >= timing.Fresh {
		r.asked, r.done = time.Now(), make(chan struct{})
		go r.ask(timing, ask)
	}
	done, left := r.done, timing.Patience-time.Since(r.asked)
	late := r.late && time.Since(r.answered) <= timing.Timeout
	r.mu.Unlock()
	if done != nil && !late {
		select {
		case <-done:
		case <-time.After(left):
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.answered) > timing.Timeout {
		return none, ErrNoAnswer
	}
	return r.value, r.err
}

func (r *Recent[T]) ask(timing Timing, ask func(context.Context) (T, error)) {
	ctx, cancel := context.WithTimeout(context.Background(), timing.Timeout)
	defer cancel()
	value, err := ask(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.done)
	r.value, r.err, r.answered, r.done = value, err, time.Now(), nil
	r.late = r.answered.Sub(r.asked) > timing.Patience
}

// Recents is a Recent for each key. The zero value is ready to use.
type Recents[K comparable, T any] struct{ byKey sync.Map }

// Of returns a key's Recent.
func (r *Recents[K, T]) Of(key K) *Recent[T] {
	recent, _ := r.byKey.LoadOrStore(key, new(Recent[T]))
	return recent.(*Recent[T])
}

// Share gives a step that may hang one of n parts of the time left, so that what follows still has some.
func Share(ctx context.Context, n time.Duration) (context.Context, context.CancelFunc) {
	deadline, _ := ctx.Deadline()
	return context.WithTimeout(ctx, time.Until(deadline)/n)
}
