// Package dns runs CoreDNS with the few plugins that cluster DNS uses, and
// extends it by the coredns-custom ConfigMap.
package dns

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin/pkg/log"
	"github.com/google/renameio/v2"
	"github.com/prometheus/client_golang/prometheus"

	_ "github.com/coredns/coredns/plugin/any" // each plugin registers itself
	_ "github.com/coredns/coredns/plugin/bind"
	_ "github.com/coredns/coredns/plugin/bufsize"
	_ "github.com/coredns/coredns/plugin/cache"
	_ "github.com/coredns/coredns/plugin/cancel"
	_ "github.com/coredns/coredns/plugin/dns64"
	_ "github.com/coredns/coredns/plugin/errors"
	_ "github.com/coredns/coredns/plugin/forward"
	_ "github.com/coredns/coredns/plugin/header"
	_ "github.com/coredns/coredns/plugin/hosts"
	_ "github.com/coredns/coredns/plugin/kubernetes"
	_ "github.com/coredns/coredns/plugin/loadbalance"
	_ "github.com/coredns/coredns/plugin/local"
	_ "github.com/coredns/coredns/plugin/log"
	_ "github.com/coredns/coredns/plugin/minimal"
	_ "github.com/coredns/coredns/plugin/rewrite"
	_ "github.com/coredns/coredns/plugin/template"
	_ "github.com/coredns/coredns/plugin/whoami"

	"muster/contract"
	"muster/upstream/internal/pulse"
)

// rereadInterval bounds how long a change of the Corefile goes unnoticed.
const rereadInterval = 5 * time.Second

// Main serves the Corefile. The ConfigMap's entries are kept in CACHE, and those
// that are left out are listed in REPORT. CoreDNS's own main is not linked,
// because it claims global flags in every component of the program.
func Main() error {
	if len(os.Args) != 5 {
		return errors.New("usage: coredns COREFILE KUBECONFIG CACHE REPORT")
	}
	corefile, kubeconfig, cache, report := os.Args[1], os.Args[2], os.Args[3], os.Args[4]
	registerLoopGuard()
	registerNXDomain()
	registerNodeNames()
	registerCounting()
	registerOnLink()
	if err := pulse.Serve(func(*http.Request) error { return nil }, map[string]prometheus.Gatherer{contract.MetricsPath: prometheus.DefaultGatherer}); err != nil {
		return err
	}
	caddy.AppName, caddy.Quiet = "CoreDNS", true
	changes, err := watchCustom(context.Background(), kubeconfig)
	if err != nil {
		return err
	}

	var running server
	custom := loadCustom(cache)
	var followed string
	for reread := time.Tick(rereadInterval); ; {
		base, err := os.ReadFile(corefile)
		if err == nil && string(base) != followed {
			var problems []contract.DNSProblem
			if problems, err = running.follow(string(base), custom); err == nil {
				followed, err = string(base), writeJSON(report, problems)
			}
		}
		if err != nil && running.instance == nil {
			return err
		}
		if err != nil {
			followed = ""
			log.Errorf("cannot take up the configuration: %v", err)
		}
		select {
		case <-reread:
		case custom = <-changes:
			followed = ""
			if err := saveCustom(cache, custom); err != nil {
				log.Errorf("cannot keep %s for the next start: %v", customName, err)
			}
		}
	}
}

// server is CoreDNS, and the Corefile that it serves.
type server struct {
	instance *caddy.Instance
	corefile string
}

// follow serves the base with as many of the entries as will do.
func (s *server) follow(base string, custom entries) ([]contract.DNSProblem, error) {
	corefile, problems, err := compose(base, custom)
	if err != nil {
		return nil, err
	}
	refusal := s.serve(corefile)
	if refusal == nil {
		return problems, nil
	}
	// Each entry was tried alone, so this is for what only shows when they come together.
	return append(problems, contract.DNSProblem{Key: "every entry", Reason: refusal.Error()}), s.serve(base)
}

// serve keeps the sockets open, and on failure goes on as before.
func (s *server) serve(corefile string) error {
	if corefile == s.corefile {
		return nil
	}
	start := caddy.Start
	if s.instance != nil {
		start = s.instance.Restart
	}
	instance, err := start(input(corefile))
	if err != nil {
		return err
	}
	if instance == nil {
		return errors.New("a plugin has panicked")
	}
	s.instance, s.corefile = instance, corefile
	return nil
}

func input(corefile string) caddy.Input {
	return caddy.CaddyfileInput{Contents: []byte(corefile), Filepath: "Corefile", ServerTypeName: "dns"}
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", path, err)
	}
	return renameio.WriteFile(path, data, 0o600)
}
