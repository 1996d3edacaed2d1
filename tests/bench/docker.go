package main

import (
	"fmt"
	"os"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// docker times "docker run" by a user who has a booking, with the proxy and without, in a box of its own.
func docker(outer *bench) {
	const rounds, each = 6, 8
	platform := outer.guest.Platform
	if !platform.Native {
		fmt.Println("left out, since only a box has Docker")
		return
	}
	platform.Layer = lab.Docker
	box, err := lab.Start(outer.ctx, platform, os.Stderr)
	check(err)
	defer box.Stop()
	check(box.Install(outer.ctx))
	b := &bench{ctx: outer.ctx, guest: box}
	b.root("sessiond enable")
	b.root(lab.MakeDockerImage)
	b.setPolicy("mode = 'booking'")
	alice := b.login("alice")
	defer alice.Close()
	run(alice, "sessiond book")

	var times [2]samples
	for range rounds {
		for i, on := range []bool{false, true} {
			b.root("sessiond enable --keep-pam --docker=%t", on)
			// The first starts the proxy.
			times[i] = append(times[i], timed(alice, each+1, "docker run --rm --network none lab true", "true")[1:]...)
		}
	}
	times[0].print("docker run, without the proxy")
	times[1].print("docker run, with the proxy")
	printRatio("docker run, with to without", times[1], times[0])
}
