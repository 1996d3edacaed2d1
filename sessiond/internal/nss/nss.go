// Package nss looks up users and groups. An answer is found, not found (ErrNotFound), or could not tell (any
// other error). Lookups are bounded in time and in threads, and a slow one holds up only those who need it.
package nss

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
)

// ErrNotFound means that NSS knows no such user or group. The C library says the same of those in a directory
// that is down.
var ErrNotFound = errors.New("not found")

// ListedError means that a user is not on a list as far as it could be read, but that one of its names could not be
// resolved. The name may be mistyped, or its directory may be down; in that case the user may belong after all.
type ListedError struct {
	Kind string // "user" or "group"
	Name string
}

func (e ListedError) Error() string { return fmt.Sprintf("%s %q cannot be looked up", e.Kind, e.Name) }

// Unknown reports whether an error is only for a name that NSS did not resolve, and not for a lookup that failed.
func Unknown(err error) bool { return errors.Is(err, ErrNotFound) || errors.As(err, new(ListedError)) }

// Directory is the machine's users and groups.
type Directory struct {
	userByID, userByName func(string) (*user.User, error)
	groupByName          func(string) (*user.Group, error)
	groupsOf             func(*user.User) ([]string, error)

	pool    *slow.Pool
	aliases slow.Recents[string, *user.User]
}

const maxThreads = 64

// System asks the C library.
var System = &Directory{
	userByID: user.LookupId, userByName: user.Lookup, groupByName: user.LookupGroup, groupsOf: (*user.User).GroupIds,
	pool: slow.NewPool(maxThreads),
}

// ListGroupsInChildren is for a process that looks several users up at once, and must come before the first lookup.
// For a module that has no initgroups, such as extrausers, glibc steps through the whole group file by one position
// that all threads share. They then miss groups, or crash. A lock would let one slow user hold up the others.
func (d *Directory) ListGroupsInChildren() {
	d.groupsOf = func(account *user.User) ([]string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		numbers, err := exec.CommandContext(ctx, "id", "-G", "--", account.Username).Output()
		return strings.Fields(string(numbers)), err
	}
}

// ask makes one lookup. what tells it from all others, and names it in errors.
func ask[In, Out any](ctx context.Context, d *Directory, what string, call func(In) (Out, error), in In) (Out, error) {
	out, err := slow.Do(ctx, d.pool, what, func() (Out, error) { return call(in) })
	if errors.As(err, new(user.UnknownUserError)) || errors.As(err, new(user.UnknownUserIdError)) ||
		errors.As(err, new(user.UnknownGroupError)) || errors.As(err, new(user.UnknownGroupIdError)) {
		err = ErrNotFound
	}
	if err != nil {
		return out, fmt.Errorf("looking up %.60s: %w", what, err)
	}
	return out, nil
}

// UserByID looks a user up by number.
func (d *Directory) UserByID(ctx context.Context, uid uint32) (*user.User, error) {
	id := strconv.FormatUint(uint64(uid), 10)
	return ask(ctx, d, "user "+id, d.userByID, id)
}

// UserByName looks a user up by name.
func (d *Directory) UserByName(ctx context.Context, name string) (*user.User, error) {
	return ask(ctx, d, "user "+strconv.Quote(name), d.userByName, name)
}

// GroupByName looks a group up by name.
func (d *Directory) GroupByName(ctx context.Context, name string) (*user.Group, error) {
	return ask(ctx, d, "group "+strconv.Quote(name), d.groupByName, name)
}

// GroupByID looks a group up by its number.
func (d *Directory) GroupByID(ctx context.Context, gid uint32) (*user.Group, error) {
	id := strconv.FormatUint(uint64(gid), 10)
	return ask(ctx, d, "group "+id, user.LookupGroupId, id)
}

// A listed name is another user's, nearly always, so nobody waits long for it.
var aliasTiming = slow.Timing{Patience: 500 * time.Millisecond, Timeout: 30 * time.Second}

// Listed reports whether an account is one of users, or in one of groups. With an error it could not tell.
func (d *Directory) Listed(ctx context.Context, account *user.User, users, groups []string) (bool, error) {
	if slices.Contains(users, account.Username) {
		return true, nil
	}
	var failure, doubt error
	for _, name := range users { // a directory may know one account by several names
		listed, err := d.aliases.Of(name).Get(aliasTiming, func(ctx context.Context) (*user.User, error) {
			return d.UserByName(ctx, name)
		})
		if err == nil && listed.Uid == account.Uid {
			return true, nil
		} else if err != nil && !errors.Is(err, ErrNotFound) {
			doubt = ListedError{"user", name}
		}
	}
	if len(groups) == 0 {
		return false, doubt
	}
	// This leaves out the groups of a directory that is down, with no error.
	memberOf, err := ask(ctx, d, "the groups of user "+account.Uid, d.groupsOf, account)
	if err != nil {
		return false, err
	}
	for _, name := range groups {
		switch group, err := d.GroupByName(ctx, name); {
		case errors.Is(err, ErrNotFound):
			doubt = ListedError{"group", name}
		case err != nil:
			failure = err
		case slices.Contains(memberOf, group.Gid):
			return true, nil
		}
	}
	return false, cmp.Or(failure, doubt)
}
