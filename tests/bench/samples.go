package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

type samples []time.Duration

// quantile takes the nearest rank, so p99 of fewer than 100 samples is the slowest.
func (s samples) quantile(percent int) time.Duration {
	return slices.Sorted(slices.Values(s))[(len(s)*percent+99)/100-1]
}

func (s samples) median() time.Duration { return s.quantile(50) }

func (s samples) print(name string) {
	fmt.Printf("%-52s median %8.1f ms   p99 %8.1f ms   n=%d\n",
		name, s.median().Seconds()*1e3, s.quantile(99).Seconds()*1e3, len(s))
}

func printRatio(name string, a, b samples) {
	fmt.Printf("%-52s ratio  %8.3f\n", name, float64(a.median())/float64(b.median()))
}

// timed runs a command n times by the guest's own clock. After each it runs another, which is not timed.
func timed(login *lab.Login, n int, command, after string) (s samples) {
	out := run(login, `set -e; for _ in $(seq %d); do from=${EPOCHREALTIME/./}; { %s; } >/dev/null || exit
		echo $((${EPOCHREALTIME/./} - from)); { %s; } >/dev/null; done`, n, command, after)
	for field := range strings.FieldsSeq(out) {
		s = append(s, time.Duration(number(field))*time.Microsecond)
	}
	return s
}

func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	check(err)
	return n
}
