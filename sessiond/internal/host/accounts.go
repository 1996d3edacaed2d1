package host

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
)

// Accounts is an engine.Accounts. The zero value is ready to use.
type Accounts struct {
	recent slow.Recents[accountKey, holders.Account]
}

type accountKey struct {
	uid    api.UID
	exempt string // the policy's users and groups
}

// Exemption waits for NSS until ctx ends.
func (*Accounts) Exemption(ctx context.Context, exempt api.Accounts, uid api.UID) (bool, error) {
	return exempt.Exemption(ctx, uid)
}

var accountTiming = slow.Timing{Patience: 700 * time.Millisecond, Timeout: 30 * time.Second}

// Recent is for looking up other users than the one who is waiting. It hardly waits for a slow lookup,
// and takes that user's last answer, or says that it could not tell.
func (a *Accounts) Recent(exempt api.Accounts, uids []api.UID) map[api.UID]holders.Account {
	var mu sync.Mutex
	var asking sync.WaitGroup
	accounts, asked := map[api.UID]holders.Account{}, map[api.UID]bool{}
	for _, uid := range uids {
		if !asked[uid] {
			asked[uid] = true
			asking.Go(func() {
				account := a.lookUp(exempt, uid)
				mu.Lock()
				defer mu.Unlock()
				accounts[uid] = account
			})
		}
	}
	asking.Wait()
	return accounts
}

func (a *Accounts) lookUp(exempt api.Accounts, uid api.UID) holders.Account {
	recent := a.recent.Of(accountKey{uid, fmt.Sprintf("%q", exempt)})
	account, err := recent.Get(accountTiming, func(ctx context.Context) (holders.Account, error) {
		name, _ := uid.LookUp(ctx) // a number will do
		is, err := exempt.Exemption(ctx, uid)
		return holders.Account{Name: name, Exempt: is, Known: err == nil}, nil
	})
	if err != nil {
		return holders.Account{Name: uid.String()}
	}
	return account
}
