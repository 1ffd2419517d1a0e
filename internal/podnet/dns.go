package podnet

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"muster/contract"
	"muster/internal/latest"
	"muster/internal/payload"
	"muster/internal/state"
	"muster/internal/supervise"
)

func (n Network) corefilePath() string { return n.Paths.InRun("dns", "Corefile") }

// loopReport is where CoreDNS lists the upstreams that send its queries back to it.
func (n Network) loopReport() string { return n.Paths.InRun("dns", "loop") }

// DNSSocket is where CoreDNS tells its figures.
func DNSSocket(paths state.Paths) string { return paths.InRun("dns", "metrics.sock") }

// dutySocket is that of the CoreDNS that answers.
func dutySocket(paths state.Paths) string { return paths.InRun("dns", "duty.sock") }

// EndDNS ends that one, and with it any that waits to relieve it.
func EndDNS(paths state.Paths) { supervise.EndLasting(dutySocket(paths)) }

// DNSProcess is CoreDNS, which answers until the next has taken over, even if the supervisor has ended. Call Apply first, since it listens on the gateway. It
// becomes ready with no server in reach too, and then answers for outside names.
func (n Network) DNSProcess() supervise.Process {
	return supervise.Process{
		Name:     "coredns",
		Path:     n.Programs.Path(payload.Node),
		Args:     []string{n.corefilePath(), n.DNSKubeconfig, n.customCache(), n.customReport(), dutySocket(n.Paths)},
		Env:      []string{contract.PulseVariable + "=" + DNSSocket(n.Paths)},
		Relieves: true,
		Prepare: func(ctx context.Context) error {
			asking, cancel := context.WithTimeout(ctx, takeoverTime)
			defer cancel()
			if supervise.IsListening(dutySocket(n.Paths)) && n.askDNS(asking) != nil && ctx.Err() == nil {
				EndDNS(n.Paths)
			}
			_ = os.Remove(DNSSocket(n.Paths))
			_, _, err := n.Resolvers()
			return err
		},
		Ready: n.awaitDNS,
		Works: n.askDNS,
	}
}

// askDNS takes any answer, since CoreDNS rightly fails a cluster name until it has reached the API.
func (n Network) askDNS(ctx context.Context) error {
	name, err := dnsmessage.NewName("dns-version." + n.ClusterDomain + ".")
	if err != nil {
		return err
	}
	query, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: name, Type: dnsmessage.TypeTXT, Class: dnsmessage.ClassINET}}}).Pack()
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(n.hostAddresses()[0], DNSPort))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(query))), query...)); err == nil {
		_, err = conn.Read(make([]byte, 512))
	}
	return err
}

// takeoverTime is plenty if a server is in reach.
const takeoverTime = 5 * time.Second

// awaitDNS settles for a predecessor's answer once that time has passed.
func (n Network) awaitDNS(ctx context.Context) error {
	if len(n.hostAddresses()) == 0 {
		return errors.New("this node has no pod range")
	}
	for began := time.Now(); supervise.Page(ctx, "unix", DNSSocket(n.Paths), "/") != nil; {
		if time.Since(began) > takeoverTime {
			return n.askDNS(ctx)
		}
		if !latest.Sleep(ctx, 10*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// corefile renders CoreDNS's configuration, to which it adds the entries of the ConfigMap.
func (n Network) corefile(outside resolvConf) string {
	var servers, onLink []netip.AddrPort
	for _, upstream := range outside.servers {
		if upstream.Zone() == "" {
			servers = append(servers, netip.AddrPortFrom(upstream, 53))
		} else {
			onLink = append(onLink, netip.AddrPortFrom(upstream, 53))
		}
	}
	// The two kinds take different directives, and a router that has a link-local address mostly has another.
	forwarder := "forward . " + join(servers, " ") + " {\n\t\tpolicy sequential\n\t\tmax_concurrent 1000\n\t}"
	if len(servers) == 0 {
		servers, forwarder = onLink, "onlink "+join(onLink, " ")
	}
	layout := forwardingCorefile
	if len(servers) == 0 {
		layout = isolatedCorefile
	}
	return strings.NewReplacer(
		"$PORT", strconv.Itoa(DNSPort),
		"$ADDRESSES", join(n.hostAddresses(), " "),
		"$NODES", quote(n.nodeNamesPath()),
		"$MARK", quote(n.outsideMark()),
		"$SEARCH", strings.Join(outside.searchDomains(), " "),
		"$DOMAIN", n.ClusterDomain,
		"$KUBECONFIG", quote(n.DNSKubeconfig),
		"$REPORT", quote(n.loopReport()),
		"$FORWARDER", forwarder,
		"$UPSTREAMS", join(servers, " "),
	).Replace(contract.CorefileMark + layout)
}

// quote makes one word of a path. A Corefile has no escape but that of the quote.
func quote(path string) string { return `"` + strings.ReplaceAll(path, `"`, `\"`) + `"` }

// Cluster names are answered from memory, so a cache would only keep "no such
// name" alive after a Service has been made.
const forwardingCorefile = `.:$PORT {
	bind $ADDRESSES
	counted
	errors {
		consolidate 1m ".*" warning show_first
	}
	loadbalance
	cache 30 {
		disable success $DOMAIN
		disable denial $DOMAIN
		servfail 0
	}
	kubernetes $DOMAIN in-addr.arpa ip6.arpa {
		kubeconfig $KUBECONFIG
		pods insecure
		startup_timeout 1s
		fallthrough in-addr.arpa ip6.arpa
	}
	nodes $NODES $MARK $DOMAIN $SEARCH
	loop $REPORT $UPSTREAMS
	$FORWARDER
}
`

// Outside names get "no such name": after any other answer, musl waits out its timeout.
const isolatedCorefile = `.:$PORT {
	bind $ADDRESSES
	counted
	errors
	loadbalance
	kubernetes $DOMAIN in-addr.arpa ip6.arpa {
		kubeconfig $KUBECONFIG
		pods insecure
		startup_timeout 1s
		fallthrough in-addr.arpa ip6.arpa
	}
	nodes $NODES $MARK $DOMAIN $SEARCH
	nxdomain
}
`
