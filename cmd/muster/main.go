// Command muster is a Kubernetes distribution in one binary.
package main

import (
	"os"

	"muster/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
