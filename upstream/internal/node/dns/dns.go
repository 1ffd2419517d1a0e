// Package dns runs CoreDNS with the few plugins that cluster DNS uses.
package dns

import (
	"errors"
	"os"

	"github.com/coredns/caddy"
	_ "github.com/coredns/coredns/plugin/bind" // each plugin registers itself
	_ "github.com/coredns/coredns/plugin/cache"
	_ "github.com/coredns/coredns/plugin/errors"
	_ "github.com/coredns/coredns/plugin/forward"
	_ "github.com/coredns/coredns/plugin/kubernetes"
	_ "github.com/coredns/coredns/plugin/loadbalance"
	_ "github.com/coredns/coredns/plugin/reload"
)

// Main serves the Corefile that the only argument names. CoreDNS's own main is
// not linked, because it claims global flags in every component of the program.
func Main() error {
	if len(os.Args) != 2 {
		return errors.New("usage: coredns COREFILE")
	}
	path := os.Args[1]
	registerLoopGuard()
	registerNXDomain()
	caddy.AppName, caddy.Quiet = "CoreDNS", true
	caddy.SetDefaultCaddyfileLoader("file", caddy.LoaderFunc(func(serverType string) (caddy.Input, error) {
		contents, err := os.ReadFile(path)
		return caddy.CaddyfileInput{Contents: contents, Filepath: path, ServerTypeName: serverType}, err
	}))
	corefile, err := caddy.LoadCaddyfile("dns")
	if err != nil {
		return err
	}
	instance, err := caddy.Start(corefile)
	if err != nil {
		return err
	}
	instance.Wait()
	return errors.New("every listener has closed")
}
