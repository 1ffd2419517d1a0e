package roster

import (
	"encoding/binary"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
)

// The values of Settings.NameReuse.
const (
	ReuseSameHardware = "same-hardware"
	ReuseNever        = "never"
)

// Settings are chosen when the cluster is founded, and inherited on join. The
// three lists have the same families in the same order; the first is primary.
type Settings struct {
	ClusterCIDRs  []netip.Prefix `json:"clusterCIDRs,omitempty"`
	ServiceCIDRs  []netip.Prefix `json:"serviceCIDRs,omitempty"`
	ClusterDNS    []netip.Addr   `json:"clusterDNS,omitempty"`
	ClusterDomain string         `json:"clusterDomain,omitempty"`
	TLSSANs       []string       `json:"tlsSANs,omitempty"`
	NameReuse     string         `json:"nameReuse,omitempty"`
	// CertLifetime is zero for the default.
	CertLifetime time.Duration `json:"certLifetime,omitempty"`
	// FlannelBackend may be empty: read it by Backend.
	FlannelBackend    string `json:"flannelBackend,omitempty"`
	FlannelExternalIP *bool  `json:"flannelExternalIP,omitempty"`
	// RoutedNetworks are those outside the cluster that may send packets straight to pods and ClusterIPs.
	// In what a user gave, nil says nothing and an empty list says none.
	RoutedNetworks []netip.Prefix `json:"routedNetworks,omitzero"`
	// LoadBalancerPool has the addresses that Services may get. It is given as RoutedNetworks is.
	LoadBalancerPool []address.Span `json:"loadBalancerPool,omitzero"`
	// Disabled and Enabled name the add-ons and manifests that were switched: read them by Runs.
	Disabled         []string `json:"disabled,omitempty"`
	Enabled          []string `json:"enabled,omitempty"`
	LocalStoragePath string   `json:"localStoragePath,omitempty"`
	Guards
}

type family struct {
	name           string
	pods, services netip.Prefix
	blockBits      int // the size of one node's pod range
	widestService  int
}

var (
	ipv4 = family{"IPv4", netip.MustParsePrefix("10.42.0.0/16"), netip.MustParsePrefix("10.43.0.0/16"), 24, 12}
	ipv6 = family{"IPv6", netip.MustParsePrefix("fd42::/56"), netip.MustParsePrefix("fd43::/112"), 64, 64}
)

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

// dnsOffset is the place of cluster DNS in a Service range.
const dnsOffset = 10

// Complete fills in what the user left out, and checks that the whole fits
// together. The families follow the ranges that were given, or else the founder's addresses.
func (s Settings) Complete(founder []netip.Addr) (Settings, error) {
	examples := founder
	for _, given := range [][]netip.Prefix{s.ServiceCIDRs, s.ClusterCIDRs} {
		if len(given) > 0 {
			examples = nil
			for _, prefix := range given {
				examples = append(examples, prefix.Addr())
			}
		}
	}
	given := s
	s.ClusterCIDRs, s.ServiceCIDRs, s.ClusterDNS = nil, nil, nil
	for _, example := range examples {
		f := familyOf(example)
		pods := ofFamily(given.ClusterCIDRs, netip.Prefix.Addr, f, f.pods)
		services := ofFamily(given.ServiceCIDRs, netip.Prefix.Addr, f, f.services)
		dns := ofFamily(given.ClusterDNS, same, f, offset(services.Addr(), big.NewInt(dnsOffset)))
		if err := f.check(pods, services, dns); err != nil {
			return s, err
		}
		s.ClusterCIDRs, s.ServiceCIDRs, s.ClusterDNS = append(s.ClusterCIDRs, pods), append(s.ServiceCIDRs, services), append(s.ClusterDNS, dns)
	}
	if !subset(given.ServiceCIDRs, s.ServiceCIDRs) || !subset(given.ClusterDNS, s.ClusterDNS) {
		return s, finding.New(finding.ConfigInvalid, "cluster-cidr, service-cidr and cluster-dns are not of the same IP families").
			With("pod range", "%v", s.ClusterCIDRs)
	}
	return s, s.CheckPool(s.LoadBalancerPool)
}

// CheckPool refuses addresses for load balancers that the cluster could not serve.
func (s Settings) CheckPool(pool []address.Span) error {
	for _, span := range pool {
		if !slices.ContainsFunc(s.ServiceCIDRs, func(services netip.Prefix) bool { return services.Addr().Is4() == span.First.Is4() }) {
			return finding.New(finding.ConfigInvalid, "load-balancer-pool has %s, and the cluster has no %s", span, familyOf(span.First).name).WithFix("take that range out")
		}
		for _, taken := range slices.Concat(s.ClusterCIDRs, s.ServiceCIDRs) {
			if span.Overlaps(address.SpanOf(taken)) {
				return finding.New(finding.ConfigInvalid, "load-balancer-pool has %s, which overlaps the cluster's own range %s", span, taken).WithFix("give free addresses of the nodes' LAN")
			}
		}
	}
	return nil
}

func (f family) check(pods, services netip.Prefix, dns netip.Addr) error {
	invalid := func(format string, args ...any) error { return finding.New(finding.ConfigInvalid, format, args...) }
	const fewestHostBits = 4
	switch {
	case pods.Bits() > f.blockBits:
		return invalid("cluster-cidr %s is smaller than the /%d that each node takes", pods, f.blockBits)
	case services.Bits() < f.widestService || services.Bits() > services.Addr().BitLen()-fewestHostBits:
		return invalid("service-cidr %s must be between /%d and /%d", services, f.widestService, services.Addr().BitLen()-fewestHostBits)
	case pods.Overlaps(services):
		return invalid("cluster-cidr %s and service-cidr %s overlap", pods, services)
	case !services.Contains(dns) || dns.Compare(services.Addr().Next()) <= 0:
		return invalid("cluster-dns %s must lie in service-cidr %s, after the API's own address %s", dns, services, services.Addr().Next())
	}
	return nil
}

func same(addr netip.Addr) netip.Addr { return addr }

func ofFamily[T any](list []T, addr func(T) netip.Addr, f family, otherwise T) T {
	for _, item := range list {
		if familyOf(addr(item)) == f {
			return item
		}
	}
	return otherwise
}

func subset[T comparable](part, whole []T) bool {
	return !slices.ContainsFunc(part, func(item T) bool { return !slices.Contains(whole, item) })
}

// offset adds to an address, wrapping around at the end of its family.
func offset(base netip.Addr, by *big.Int) netip.Addr {
	bytes := base.AsSlice()
	sum := new(big.Int).Add(new(big.Int).SetBytes(bytes), by)
	sum.SetBit(sum, base.BitLen(), 0)
	addr, _ := netip.AddrFromSlice(sum.FillBytes(bytes))
	return addr
}

// APIServiceIP is the address of the `kubernetes` Service.
func (s Settings) APIServiceIP() netip.Addr { return s.ServiceCIDRs[0].Addr().Next() }

// Capacity is how many nodes the pod ranges have room for.
func (s Settings) Capacity() int {
	const mostBits = 16
	bits := mostBits
	for _, pods := range s.ClusterCIDRs {
		bits = min(bits, familyOf(pods.Addr()).blockBits-pods.Bits())
	}
	return 1 << bits
}

// Block returns the pod ranges of the node with the given index.
func (s Settings) Block(index int) []netip.Prefix {
	var block []netip.Prefix
	for _, pods := range s.ClusterCIDRs {
		bits := familyOf(pods.Addr()).blockBits
		distance := new(big.Int).Lsh(big.NewInt(int64(index)), uint(pods.Addr().BitLen()-bits))
		block = append(block, netip.PrefixFrom(offset(pods.Addr(), distance), bits))
	}
	return block
}

// indexOf is the inverse of Block, for the first of a node's ranges.
func (s Settings) indexOf(block netip.Prefix) int {
	number := func(addr netip.Addr) uint64 {
		bytes := addr.As16()
		if addr.Is4() {
			return uint64(binary.BigEndian.Uint32(bytes[12:])) >> (32 - block.Bits())
		}
		return binary.BigEndian.Uint64(bytes[:]) >> (64 - block.Bits())
	}
	return int(min(number(block.Addr())-number(s.ClusterCIDRs[0].Addr()), math.MaxInt32))
}

// Fit picks from a machine's addresses one for each of the cluster's families,
// and checks that none of its networks collides with the cluster's ranges.
func (s Settings) Fit(addresses []netip.Addr, networks []netip.Prefix) ([]netip.Addr, error) {
	var picked []netip.Addr
	networks = slices.Clone(networks)
	for _, pods := range s.ClusterCIDRs {
		f := familyOf(pods.Addr())
		addr := ofFamily(addresses, same, f, netip.Addr{})
		if !addr.IsGlobalUnicast() || addr.Zone() != "" || addr.Is4In6() {
			return nil, s.lacks(f, addresses)
		}
		picked = append(picked, addr)
		networks = append(networks, netip.PrefixFrom(addr, addr.BitLen()))
	}
	for _, network := range networks {
		for i, taken := range slices.Concat(s.ClusterCIDRs, s.ServiceCIDRs) {
			if network.Overlaps(taken) {
				kind := "pod"
				if i >= len(s.ClusterCIDRs) {
					kind = "Service"
				}
				return nil, finding.New(finding.CIDROverlap, "this machine's network %s overlaps the %s range %s", network, kind, taken)
			}
		}
	}
	return picked, nil
}

// ErrNoAddress is for a machine whose network is down, to which a word about IP families would be no help.
var ErrNoAddress = finding.New(finding.AddressFamilyMissing, "this machine has no network address").
	WithFix("bring up an interface with an address that other nodes could reach")

func (s Settings) lacks(f family, addresses []netip.Addr) error {
	if len(addresses) == 0 {
		return ErrNoAddress
	}
	return finding.New(finding.AddressFamilyMissing, "the cluster uses %s, and this machine has no %[1]s address", f.name).
		With("pod range", "%v", s.ClusterCIDRs).With("addresses", "%v", addresses)
}

// Conflict returns a setting-conflict finding if wanted, which holds only what a
// user gave, differs from s in something that cannot change.
func (s Settings) Conflict(wanted Settings) error {
	for _, setting := range []struct {
		name        string
		same        bool
		have, given any
	}{
		{"cluster-cidr", subset(wanted.ClusterCIDRs, s.ClusterCIDRs), s.ClusterCIDRs, wanted.ClusterCIDRs},
		{"service-cidr", subset(wanted.ServiceCIDRs, s.ServiceCIDRs), s.ServiceCIDRs, wanted.ServiceCIDRs},
		{"cluster-dns", subset(wanted.ClusterDNS, s.ClusterDNS), s.ClusterDNS, wanted.ClusterDNS},
		{"cluster-domain", wanted.ClusterDomain == "" || wanted.ClusterDomain == s.ClusterDomain, s.ClusterDomain, wanted.ClusterDomain},
	} {
		if !setting.same {
			return finding.New(finding.SettingConflict, "%s was fixed when the cluster was created, and this machine asks for another", setting.name).
				With("cluster", "%v", setting.have).With("asked for", "%v", setting.given)
		}
	}
	if err := s.CheckPool(wanted.LoadBalancerPool); err != nil {
		return err
	}
	// A forgotten line in one server's file must not move the whole cluster.
	if wanted.FlannelBackend != "" && !SameBackend(wanted.FlannelBackend, s.Backend()) {
		return finding.New(finding.SettingConflict, "this machine asks for another flannel-backend than the cluster has").
			With("cluster", "%s", s.Backend()).With("asked for", "%s", wanted.FlannelBackend).
			WithFix("remove that setting here; config set, on a running server, is what moves a cluster")
	}
	return nil
}
