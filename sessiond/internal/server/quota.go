package server

import (
	"fmt"
	"sync"

	"golang.org/x/time/rate"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// These keep one user from taking the daemon's time from logins. Root has no limit.
const (
	maxCallsPerUser = 8 // at one time
	callsPerSecond  = 4
	callBurst       = 100
)

// overloadError means that nothing was done, and that the caller may try again.
type overloadError struct{ error }

// quotas is what each user has left. The zero value is ready to use.
type quotas struct {
	mu    sync.Mutex
	users map[api.UID]*quota
}

type quota struct {
	underWay int
	rate     *rate.Limiter
}

// admit counts a call until done is called, or refuses it. One that is not metered counts only while it is under way.
func (q *quotas) admit(uid api.UID, metered bool) (done func(), _ error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.users == nil {
		q.users = map[api.UID]*quota{}
	}
	if q.users[uid] == nil {
		q.users[uid] = &quota{rate: rate.NewLimiter(callsPerSecond, callBurst)}
	}
	user := q.users[uid]
	switch {
	case uid == 0:
	case user.underWay == maxCallsPerUser:
		return nil, overloadError{fmt.Errorf(
			"you have %d requests to sessiond under way, which is the limit; try again", maxCallsPerUser)}
	case metered && !user.rate.Allow():
		return nil, overloadError{fmt.Errorf(
			"you have made more than %d requests a second to sessiond, which is the limit; try again", callsPerSecond)}
	}
	user.underWay++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		user.underWay--
	}, nil
}
