// Command pack writes the workload's image archive.
package main

import (
	"flag"
	"fmt"
	"os"

	"muster/test/workload/image"
)

func main() {
	path := flag.String("o", "build/workload.tar", "the archive to write")
	flag.Parse()
	if err := image.Build(*path, image.Name); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
