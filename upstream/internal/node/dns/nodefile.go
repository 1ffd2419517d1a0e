package dns

import (
	"net/netip"
	"os"
	"strings"
	"sync"
)

// nodeFile follows the supervisor's list of members, which has an address and a name in each line.
type nodeFile struct {
	path string

	mu    sync.Mutex
	seen  os.FileInfo
	nodes nodeList
}

type nodeList struct {
	addresses map[string][]netip.Addr
	names     map[netip.Addr][]string
}

// read keeps the last list while the file cannot be read.
func (f *nodeFile) read() nodeList {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, err := os.Stat(f.path)
	if err != nil || f.seen != nil && os.SameFile(now, f.seen) && now.ModTime().Equal(f.seen.ModTime()) {
		return f.nodes
	}
	if text, err := os.ReadFile(f.path); err == nil {
		f.seen, f.nodes = now, parseNodes(string(text))
	}
	return f.nodes
}

func parseNodes(text string) nodeList {
	nodes := nodeList{map[string][]netip.Addr{}, map[netip.Addr][]string{}}
	for line := range strings.Lines(text) {
		first, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if address, err := netip.ParseAddr(first); err == nil && name != "" {
			nodes.addresses[name], nodes.names[address] = append(nodes.addresses[name], address), append(nodes.names[address], name)
		}
	}
	return nodes
}
