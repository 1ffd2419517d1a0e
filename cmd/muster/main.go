// Command muster is a Kubernetes distribution in one binary.
package main

import (
	"fmt"
	"os"

	"muster/internal/cli"
)

func main() {
	args, err := cli.Arguments()
	if err != nil {
		fmt.Fprintln(os.Stderr, "muster:", err)
		os.Exit(1)
	}
	os.Exit(cli.Main(args, os.Stdin, os.Stdout, os.Stderr))
}
