// Package multicall lets one program hold several components, and chooses among
// them by the name under which it was started.
package multicall

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/transport"

	"muster/contract/timers"
)

// Main runs the component that argv[0] names, and exits when it returns.
func Main(components map[string]func() error) {
	name := filepath.Base(os.Args[0])
	run, ok := components[name]
	if !ok {
		known := strings.Join(slices.Sorted(maps.Keys(components)), ", ")
		fmt.Fprintf(os.Stderr, "started as %q, but this program holds only: %s\n", name, known)
		os.Exit(2)
	}
	// Otherwise ps and top show every component under the program's file name.
	// The name is a convenience, so a failure to set it stops nothing.
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	// Samples of the heap cost each process a megabyte or two. Only the kubelet serves them unasked.
	if name != "kubelet" && !slices.ContainsFunc(os.Args, func(arg string) bool { return arg == "--profiling=true" || strings.HasPrefix(arg, "--enable-p") }) {
		runtime.MemProfileRate = 0
	}
	go paceCollector()
	// Pods would inherit containerd's slack.
	if name != "containerd" {
		go timers.RelaxWhenIdle()
	}
	// A connection must not outlive its certificate, and client-go would look for a new one only every five minutes.
	transport.CertCallbackRefreshDuration = 3 * time.Second
	if err := run(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}
