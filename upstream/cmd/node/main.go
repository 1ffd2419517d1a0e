// Command node holds the components that run on every node. The name under
// which it is started chooses one.
package main

import (
	"muster/upstream/internal/multicall"
	"muster/upstream/internal/node/dns"
	"muster/upstream/internal/node/images"
	"muster/upstream/internal/node/metadb"
)

func main() {
	multicall.Main(map[string]func() error{
		"containerd":       runContainerd,
		"containerd-check": metadb.Main,
		"coredns":          dns.Main,
		"images":           images.Main,
		"kubelet":          runKubelet,
		"network":          runNetwork,
	})
}
