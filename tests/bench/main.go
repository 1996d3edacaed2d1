// Command bench measures the product in the lab. Its arguments name benchmarks; without any it runs all.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

type benchmark struct {
	name  string
	run   func(*bench)
	holds bool // it holds a stand-in GPU open, which only the guest can
}

var benchmarks = []benchmark{
	{name: "login", run: login}, {name: "neighbours", run: neighbours}, {name: "burst", run: burst},
	{name: "load", run: load}, {name: "leaks", run: leaks}, {name: "ways", run: ways}, {name: "booking", run: booking},
	{name: "queue", run: queue}, {name: "idle", run: idle}, {name: "scan", run: scan, holds: true},
	{name: "docker", run: docker}, {name: "sweep", run: sweep},
}

func main() {
	log.SetFlags(0)
	failed := false
	for _, native := range []bool{true, false} {
		platform := lab.PlatformFromEnv()
		chosen := slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool {
			return native != (platform.Native && !b.holds) || len(os.Args) > 1 && !slices.Contains(os.Args[1:], b.name)
		})
		if platform.Native = native; len(chosen) > 0 {
			failed = runAll(context.Background(), platform, chosen) || failed
		}
	}
	if failed {
		log.Fatal("a benchmark has failed")
	}
}

func runAll(ctx context.Context, platform lab.Platform, chosen []benchmark) (failed bool) {
	platform.Memory = "6G" // for 20,000 processes
	guest, err := lab.Start(ctx, platform, os.Stderr)
	check(err)
	defer guest.Stop()
	check(guest.Install(ctx))
	b := &bench{ctx: ctx, guest: guest}
	b.root("sessiond enable")
	b.prepareLogins()
	for _, benchmark := range chosen {
		fmt.Printf("\n== %s\n", benchmark.name)
		b.try(benchmark.run)
	}
	return b.failed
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
