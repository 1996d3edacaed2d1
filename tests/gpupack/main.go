// Command gpupack fills a directory with the lab that "make gpu-test" runs on a real GPU.
package main

import (
	"context"
	"log"
	"os"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: gpupack DIR")
	}
	if err := lab.Pack(context.Background(), os.Args[1], os.Stdout, "gpucheck"); err != nil {
		log.Fatal(err)
	}
}
