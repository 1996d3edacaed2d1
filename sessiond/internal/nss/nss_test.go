package nss

import (
	"context"
	"errors"
	"os/user"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
)

var ann, bo = &user.User{Uid: "1000", Username: "ann"}, &user.User{Uid: "1001", Username: "bo"}

// directory has Ann in the group staff, unless it is down. Lookups of Bo take a minute.
func directory(down *bool) *Directory {
	byKey := func(key string) (*user.User, error) {
		switch key {
		case "1000", "ann", "ANN":
			return ann, nil
		case "1001", "bo":
			time.Sleep(time.Minute)
			return bo, nil
		}
		return nil, user.UnknownUserError(key)
	}
	return &Directory{
		userByID: byKey, userByName: byKey, pool: slow.NewPool(4),
		groupByName: func(name string) (*user.Group, error) {
			if *down {
				return nil, user.UnknownGroupError(name)
			}
			return &user.Group{Gid: name}, nil
		},
		groupsOf: func(*user.User) ([]string, error) { return map[bool][]string{false: {"staff"}}[*down], nil },
	}
}

func TestListedHasThreeAnswers(t *testing.T) {
	for _, c := range []struct {
		users, groups []string
		down, want    bool
		wantErr       error
	}{
		{users: []string{"nobody-here", "ANN"}, want: true},
		{users: []string{"nobody-here"}},
		{groups: []string{"guests", "staff"}, want: true},
		{groups: []string{"guests"}},
		{groups: []string{"staff"}, down: true, wantErr: ListedError{"group", "staff"}},
	} {
		if got, err := directory(&c.down).Listed(t.Context(), ann, c.users, c.groups); got != c.want ||
			!errors.Is(err, c.wantErr) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestSlowUserHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := directory(new(bool))
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if _, err := d.UserByID(ctx, 1001); !errors.Is(err, slow.ErrNoAnswer) {
				t.Errorf("got %v", err)
			}
			cancel()
		}
		from := time.Now()
		account, err := d.UserByID(t.Context(), 1000)
		if err != nil {
			t.Fatal(err)
		}
		if in, err := d.Listed(t.Context(), account, []string{"bo"}, []string{"staff"}); !in ||
			time.Since(from) > time.Second {
			t.Errorf("got %v, %v after %s", in, err, time.Since(from))
		}
		time.Sleep(time.Hour)
	})
}
