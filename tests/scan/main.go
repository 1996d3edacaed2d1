// Command scan looks once for the holders of this machine's GPUs, as the daemon does, and prints their pids.
package main

import (
	"fmt"
	"log"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
)

func main() {
	findings, err := new(holders.Scanner).Scan(gpu.Find().Nodes())
	if err != nil {
		log.Fatal(err)
	}
	for _, holder := range findings.Holders {
		fmt.Println(holder.ID.PID)
	}
}
