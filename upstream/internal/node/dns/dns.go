// Package dns runs CoreDNS with the few plugins that cluster DNS uses, and
// extends it by the coredns-custom ConfigMap.
package dns

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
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

const (
	// rereadInterval bounds how long a change of the Corefile goes unnoticed.
	rereadInterval = 5 * time.Second
	// How long a configuration waits to learn the cluster's names: while nothing answers, and while another does.
	hasty, patient = "startup_timeout 1s", "startup_timeout 20s"
)

// Main serves the Corefile. The ConfigMap's entries are kept in CACHE, and those
// that are left out are listed in REPORT. The one on duty listens on SOCKET. CoreDNS's own main is not linked,
// because it claims global flags in every component of the program.
func Main() error {
	if len(os.Args) != 6 {
		return errors.New("usage: coredns COREFILE KUBECONFIG CACHE REPORT SOCKET")
	}
	corefile, kubeconfig, cache, report, socket := os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]
	registerLoopGuard()
	registerNXDomain()
	registerNodeNames()
	registerCounting()
	registerOnLink()
	var onDuty atomic.Bool
	if err := pulse.Serve(func(*http.Request) error {
		if !onDuty.Load() {
			return errors.New("it has not taken over yet")
		}
		return nil
	}, map[string]prometheus.Gatherer{contract.MetricsPath: prometheus.DefaultGatherer}); err != nil {
		return err
	}
	caddy.AppName, caddy.Quiet = "CoreDNS", true
	changes, err := watchCustom(context.Background(), kubeconfig)
	if err != nil {
		return err
	}

	running := server{custom: loadCustom(cache), cache: cache}
	last := findPredecessor(socket)
	if last != nil {
		// While no server is in reach, only the predecessor knows the cluster's names.
		select {
		case <-last.gone:
			return errSuperseded
		case custom := <-changes:
			running.take(custom)
		}
	}
	if err := running.reread(corefile, report); err != nil && running.instance == nil {
		return err
	}
	if last != nil {
		last.relieve()
	}
	relieved := make(chan struct{}, 1)
	// The successor takes the connection's end for that of the process.
	if err := goOnDuty(socket, func() { relieved <- struct{}{}; select {} }); err != nil {
		return err
	}
	onDuty.Store(true)
	for reread := time.Tick(rereadInterval); ; {
		select {
		case <-relieved:
			return running.drain()
		case custom := <-changes:
			running.take(custom)
		case <-reread:
		}
		if err := running.reread(corefile, report); errors.Is(err, errUnmarked) {
			return running.drain()
		} else if err != nil {
			log.Errorf("cannot take up the configuration: %v", err)
		}
	}
}

// server is CoreDNS, and the Corefile that it serves.
type server struct {
	instance *caddy.Instance
	corefile string
	// followed is the supervisor's part of that, or empty if it is to be composed anew.
	followed string
	custom   entries
	cache    string
	// reachedAPI is set once a server has answered.
	reachedAPI bool
}

func (s *server) take(custom entries) {
	s.custom, s.followed, s.reachedAPI = custom, "", true
	if err := saveCustom(s.cache, custom); err != nil {
		log.Errorf("cannot keep %s for the next start: %v", customName, err)
	}
}

var errUnmarked = errors.New("the Corefile is that of a supervisor which sends no successor")

func (s *server) reread(corefile, report string) error {
	base, err := os.ReadFile(corefile)
	if err != nil || string(base) == s.followed {
		return err
	}
	if !bytes.HasPrefix(base, []byte(contract.CorefileMark)) {
		return errUnmarked
	}
	problems, err := s.follow(string(base), s.custom)
	if err == nil {
		err = writeJSON(report, problems)
	}
	if s.followed = ""; err == nil {
		s.followed = string(base)
	}
	return err
}

func (s *server) drain() error {
	if udp, ok := s.instance.Servers()[0].LocalAddr().(*net.UDPAddr); ok {
		leaveThePort(udp.Port)
	}
	time.Sleep(drainTime)
	return s.instance.Stop()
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
	text := corefile
	if s.reachedAPI {
		text = strings.Replace(text, hasty, patient, 1)
	}
	instance, err := start(input(text))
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
