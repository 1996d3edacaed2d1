package api

import (
	"context"
	"errors"
	"fmt"
	"os/user"
	"slices"
)

// DisplayManagers are the accounts that draw the login screen. They are always exempt.
var DisplayManagers = []string{"gdm", "gdm-greeter", "Debian-gdm", "lightdm", "sddm"}

// Exemptions are the users and groups that may open every GPU.
type Exemptions struct {
	Users  []string `json:"users" toml:"users"`
	Groups []string `json:"groups" toml:"groups"`
}

// Covers asks NSS whether a user is exempt. With an error the answer is no.
func (e Exemptions) Covers(ctx context.Context, uid UID) (bool, error) {
	if uid == 0 {
		return true, nil
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	type answer struct {
		exempt bool
		err    error
	}
	// A call into NSS cannot be cancelled, so it is left behind.
	done := make(chan answer, 1)
	go func() {
		exempt, err := e.lookUp(uid)
		done <- answer{exempt, err}
	}()
	select {
	case a := <-done:
		return a.exempt, a.err
	case <-ctx.Done():
		return false, fmt.Errorf("looking up user %d: %w", uid, ctx.Err())
	}
}

// lookUp compares numbers as well as names: a directory may know one account by several.
func (e Exemptions) lookUp(uid UID) (bool, error) {
	account, err := user.LookupId(uid.String())
	if err != nil {
		return false, unlessUnknown(err)
	}
	if slices.Contains(e.Users, account.Username) || slices.Contains(DisplayManagers, account.Username) {
		return true, nil
	}
	var failures error
	for _, name := range e.Users {
		listed, err := user.Lookup(name)
		if err == nil && listed.Uid == account.Uid {
			return true, nil
		}
		failures = errors.Join(failures, unlessUnknown(err))
	}
	if len(e.Groups) == 0 {
		return false, failures
	}
	memberOf, err := account.GroupIds()
	if err != nil {
		return false, err
	}
	for _, name := range e.Groups {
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

// Unknown describes each name that NSS does not know.
func (e Exemptions) Unknown() (warnings []string) {
	for _, name := range e.Users {
		if _, err := user.Lookup(name); err != nil {
			warnings = append(warnings, fmt.Sprintf("exempt.users: this machine knows no user %q", name))
		}
	}
	for _, name := range e.Groups {
		if _, err := user.LookupGroup(name); err != nil {
			warnings = append(warnings, fmt.Sprintf("exempt.groups: this machine knows no group %q", name))
		}
	}
	return warnings
}
