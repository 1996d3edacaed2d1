package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/user"
	"slices"
	"strconv"
)

// DisplayManagers are the accounts that draw the login screen. They are always exempt.
var DisplayManagers = []string{"gdm", "gdm-greeter", "Debian-gdm", "lightdm", "sddm"}

// Accounts are users, and groups of them.
type Accounts struct {
	Users  []string `json:"users" toml:"users"`
	Groups []string `json:"groups" toml:"groups"`
}

// Exempts asks NSS whether a user is one of the accounts, or always exempt. With an error the answer is no.
func (a Accounts) Exempts(ctx context.Context, uid UID) (bool, error) {
	if uid == 0 {
		return true, nil
	}
	return askNSS(ctx, uid.String(), func() (bool, error) { return a.lookUp(uid, true) })
}

// Include asks NSS whether a user is one of the accounts.
func (a Accounts) Include(ctx context.Context, uid UID) (bool, error) {
	return askNSS(ctx, uid.String(), func() (bool, error) { return a.lookUp(uid, false) })
}

// LookUp asks NSS for a user's name. With an error it returns their number.
func (u UID) LookUp(ctx context.Context) (string, error) {
	account, err := askNSS(ctx, u.String(), func() (*user.User, error) { return user.LookupId(u.String()) })
	if err != nil {
		return u.String(), err
	}
	return account.Username, nil
}

// LookUpUser asks NSS for a user's number.
func LookUpUser(ctx context.Context, name string) (UID, error) {
	account, err := askNSS(ctx, name, func() (*user.User, error) { return user.Lookup(name) })
	if err != nil {
		return 0, cmp.Or(unlessUnknown(err), fmt.Errorf("this machine knows no user %.40q", name))
	}
	uid, err := strconv.ParseUint(account.Uid, 10, 32)
	return UID(uid), err
}

// askNSS leaves a call behind when ctx ends, since it cannot be cancelled.
func askNSS[T any](ctx context.Context, about string, call func() (T, error)) (none T, _ error) {
	type answer struct {
		value T
		err   error
	}
	done := make(chan answer, 1)
	if ctx.Err() == nil {
		go func() {
			value, err := call()
			done <- answer{value, err}
		}()
	}
	select {
	case a := <-done:
		return a.value, a.err
	case <-ctx.Done():
		return none, fmt.Errorf("looking up user %.40s: %w", about, ctx.Err())
	}
}

// lookUp compares numbers as well as names: a directory may know one account by several.
func (a Accounts) lookUp(uid UID, displayManagers bool) (bool, error) {
	account, err := user.LookupId(uid.String())
	if err != nil {
		return false, unlessUnknown(err)
	}
	if slices.Contains(a.Users, account.Username) || displayManagers && IsDisplayManager(account.Username) {
		return true, nil
	}
	var failures error
	for _, name := range a.Users {
		listed, err := user.Lookup(name)
		if err == nil && listed.Uid == account.Uid {
			return true, nil
		}
		failures = errors.Join(failures, unlessUnknown(err))
	}
	if len(a.Groups) == 0 {
		return false, failures
	}
	memberOf, err := account.GroupIds()
	if err != nil {
		return false, err
	}
	for _, name := range a.Groups {
		group, err := user.LookupGroup(name)
		if err == nil && slices.Contains(memberOf, group.Gid) {
			return true, nil
		}
		failures = errors.Join(failures, unlessUnknown(err))
	}
	return false, failures
}

func unlessUnknown(err error) error {
	if errors.As(err, new(user.UnknownUserError)) || errors.As(err, new(user.UnknownUserIdError)) ||
		errors.As(err, new(user.UnknownGroupError)) {
		return nil
	}
	return err
}

// Unknown describes each name that NSS does not know, as a key of a section of the policy.
func (a Accounts) Unknown(section string) (warnings []string) {
	for _, name := range a.Users {
		if _, err := user.Lookup(name); err != nil {
			warnings = append(warnings, fmt.Sprintf("%s.users: this machine knows no user %q", section, name))
		}
	}
	for _, name := range a.Groups {
		if _, err := user.LookupGroup(name); err != nil {
			warnings = append(warnings, fmt.Sprintf("%s.groups: this machine knows no group %q", section, name))
		}
	}
	return warnings
}
