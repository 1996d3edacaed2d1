// Command bench measures the product in the lab guest. Its arguments name benchmarks; without any it runs all.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

var benchmarks = []struct {
	name string
	run  func(*bench)
}{
	{"login", login}, {"neighbours", neighbours}, {"burst", burst}, {"load", load}, {"leaks", leaks},
	{"ways", ways}, {"booking", booking}, {"idle", idle}, {"scan", scan},
}

func main() {
	log.SetFlags(0)
	ctx, platform := context.Background(), lab.PlatformFromEnv()
	platform.Memory = "6G" // for 20,000 processes
	guest, err := lab.Start(ctx, platform, os.Stderr)
	check(err)
	defer guest.Stop()
	check(guest.Install(ctx))
	b := &bench{ctx: ctx, guest: guest}
	b.root("sessiond enable")
	b.prepareLogins()
	for _, benchmark := range benchmarks {
		if len(os.Args) == 1 || slices.Contains(os.Args[1:], benchmark.name) {
			fmt.Printf("\n== %s\n", benchmark.name)
			b.try(benchmark.run)
		}
	}
	if b.failed {
		check(errors.New("a benchmark has failed"))
	}
}

// try goes on to the next benchmark after one that fails.
func (b *bench) try(benchmark func(*bench)) {
	defer func() { b.failed = recover() != nil || b.failed }()
	benchmark(b)
}

// check panics, so that the guest is stopped.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

type bench struct {
	ctx    context.Context
	guest  *lab.Guest
	failed bool
}

func (b *bench) root(format string, args ...any) string { return run(b.guest.Root(), format, args...) }

func run(login *lab.Login, format string, args ...any) string {
	out, err := login.Run(fmt.Sprintf(format, args...))
	check(err)
	return out
}

func (b *bench) login(user string) *lab.Login {
	login, err := b.guest.Login(b.ctx, user, lab.PublicKey)
	check(err)
	run(login, "true")
	return login
}

func (b *bench) setPolicy(text string) {
	b.root("echo %q >/etc/sessiond/policy.toml && sessiond policy reload", text)
}
