package api

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
)

// DisplayManagers are the accounts that draw the login screen. They are always exempt.
var DisplayManagers = []string{"gdm", "gdm-greeter", "Debian-gdm", "lightdm", "sddm"}

// lookupTimeout is for callers that have no deadline of their own.
const lookupTimeout = 10 * time.Second

// Accounts are users, and groups of them.
type Accounts struct {
	Users  []string `json:"users" toml:"users"`
	Groups []string `json:"groups" toml:"groups"`
}

// Exempts asks NSS whether a user is one of the accounts, or always exempt. With an error the answer is no.
func (a Accounts) Exempts(ctx context.Context, uid UID) (bool, error) {
	exempt, err := a.Exemption(ctx, uid)
	return exempt, unlessUnknown(err)
}

// Exemption is Exempts for those who must be sure of a no. It also fails where NSS does not know the user or
// one of the groups, which is how a directory that is down looks.
func (a Accounts) Exemption(ctx context.Context, uid UID) (bool, error) {
	if uid == 0 {
		return true, nil
	}
	account, err := nss.System.UserByID(ctx, uint32(uid))
	if err != nil || IsDisplayManager(account.Username) {
		return err == nil, err
	}
	return nss.System.Listed(ctx, account, a.Users, a.Groups)
}

// Include asks NSS whether a user is one of the accounts.
func (a Accounts) Include(ctx context.Context, uid UID) (bool, error) {
	account, err := nss.System.UserByID(ctx, uint32(uid))
	if err != nil {
		return false, unlessUnknown(err)
	}
	listed, err := nss.System.Listed(ctx, account, a.Users, a.Groups)
	return listed, unlessUnknown(err)
}

func unlessUnknown(err error) error {
	if nss.Unknown(err) {
		return nil
	}
	return err
}

// LookUp asks NSS for a user's name. With an error it returns their number.
func (u UID) LookUp(ctx context.Context) (string, error) {
	account, err := nss.System.UserByID(ctx, uint32(u))
	if err != nil {
		return u.String(), err
	}
	return account.Username, nil
}

// LookUpUser asks NSS for a user's number.
func LookUpUser(ctx context.Context, name string) (UID, error) {
	account, err := nss.System.UserByName(ctx, name)
	if err != nil {
		return 0, cmp.Or(unlessUnknown(err), fmt.Errorf("this machine knows no user %.40q", name))
	}
	uid, err := strconv.ParseUint(account.Uid, 10, 32)
	return UID(uid), err
}

// Unknown describes each name that NSS does not know or does not answer for, as a key of a section of the policy.
func (a Accounts) Unknown(section string) (warnings []string) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	warn := func(kind, name string, err error) {
		if nss.Unknown(err) {
			warnings = append(warnings, fmt.Sprintf("%s.%ss: this machine knows no %[2]s %q", section, kind, name))
		} else if err != nil {
			warnings = append(warnings, fmt.Sprintf("%s.%ss: %v", section, kind, err))
		}
	}
	for _, name := range a.Users {
		_, err := nss.System.UserByName(ctx, name)
		warn("user", name, err)
	}
	for _, name := range a.Groups {
		_, err := nss.System.GroupByName(ctx, name)
		warn("group", name, err)
	}
	return warnings
}
