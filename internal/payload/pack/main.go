// Command pack is the build step that puts upstream's programs into bin/muster.
package main

import (
	"errors"
	"fmt"
	"os"

	"muster/internal/payload"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 3 && args[0] == "compress":
		return payload.Compress(args[1], args[2])
	case len(args) > 3 && args[0] == "append":
		return payload.Append(args[1], args[2], args[3:])
	}
	return errors.New("usage: pack compress PROGRAM PART | pack append OUTPUT EXECUTABLE PART [PART]")
}
