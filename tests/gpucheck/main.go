// Command gpucheck tries against a real driver what the lab can only try against a stand-in.
// It needs root and cgroup v2, but no systemd. It changes no setting of a GPU.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
)

func main() {
	log.SetFlags(0)
	ctx := context.Background()
	switch {
	case len(os.Args) == 1:
	case strings.HasPrefix(os.Args[1], "amd-"):
		amdChild(os.Args[1], os.Args[2:])
		return
	default:
		child(ctx, os.Args[1])
		return
	}
	var c checker
	c.checkNVIDIA(ctx)
	c.checkAMD(ctx)
	if c.made == 0 {
		log.Fatal("no GPU was found; run this on a machine with a GPU and its driver")
	}
	if c.failed {
		os.Exit(1)
	}
}

// checker prints the result of each check.
type checker struct {
	made   int
	failed bool
}

func (c *checker) report(name string, err error) {
	if c.made++; err != nil {
		c.failed = true
		fmt.Printf("FAIL  %s: %v\n", name, err)
	} else {
		fmt.Println("pass ", name)
	}
}

func same(got, want string) error {
	if strings.TrimSpace(got) != strings.TrimSpace(want) {
		return fmt.Errorf("got %q, want %q", got, want)
	}
	return nil
}
