// Command pack is the build step that puts upstream's programs into bin/muster.
package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"muster/internal/payload"
	"muster/internal/version"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 5 && args[0] == "compress":
		level, err := strconv.Atoi(args[3])
		if err != nil {
			return err
		}
		return payload.Compress(args[1], args[2], payload.Packing{Level: level, Base: args[4]})
	case len(args) > 6 && args[0] == "append":
		return payload.Append(args[1], args[2], args[6:], version.Release{Muster: args[3], Kubernetes: args[4], Etcd: args[5]})
	}
	return errors.New("usage: pack compress PROGRAM PART LEVEL BASE | pack append OUTPUT EXECUTABLE MUSTER KUBERNETES ETCD PART [PART]")
}
