// Command scan looks once for the holders of this machine's GPUs, as the daemon does, and prints their pids.
package main

import (
	"fmt"
	"log"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/holders"
)

func main() {
	var devices []api.Device
	for _, card := range gpu.Find().Cards {
		devices = append(devices, card.Nodes()...)
	}
	findings, err := new(holders.Scanner).Scan(devices)
	if err != nil {
		log.Fatal(err)
	}
	for _, holder := range findings.Holders {
		fmt.Println(holder.ID.PID)
	}
}
