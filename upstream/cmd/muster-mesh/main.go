// Command muster-mesh carries pods' packets between nodes. It is a small program of its own, since it outlives the supervisor.
package main

import (
	"log"
	"os"

	"muster/contract/timers"
	"muster/upstream/internal/mesh"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: mesh PLAN SOCKET")
	}
	go timers.RelaxWhenIdle()
	log.Fatal(mesh.Run(os.Args[1], os.Args[2]))
}
