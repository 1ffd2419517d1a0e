// Command control is the multi-call program that servers run: the API
// server, and the controller manager with the scheduler.
package main

import (
	"os"
	_ "time/tzdata" // CronJobs name time zones, and a small host may have no database of them.

	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"

	"muster/upstream/internal/apiserver"
	"muster/upstream/internal/controllers"
	"muster/upstream/internal/multicall"
)

func main() {
	multicall.Main(map[string]func() error{
		"kube-apiserver": func() error { return apiserver.Run(os.Args[1:]) },
		"controllers":    func() error { return controllers.Run(os.Args[1:]) },
	})
}
