package lab

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"muster/internal/finding"
)

// Hardware is what a host keeps through a reimage.
type Hardware struct {
	MAC  string `json:"mac"`
	UUID string `json:"uuid"`
}

func newHardware() Hardware {
	var b [21]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return Hardware{
		MAC:  append(net.HardwareAddr{0x02}, b[16:]...).String(),
		UUID: fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16]),
	}
}

// Host is a handle on one host of a lab.
type Host struct {
	lab  *Lab
	name string
}

type hostSpec struct {
	hostname, twin, binary, router, drive string
	family                                Family
	size                                  Size
	segment                               Segment
}

// HostOption makes a host differ from the usual.
type HostOption func(*hostSpec)

// WithHostname sets a hostname other than the host's name in the lab. It need
// not be a valid node name.
func WithHostname(hostname string) HostOption { return func(s *hostSpec) { s.hostname = hostname } }

// WithHardwareOf gives the host the MAC and DMI UUID of another. One bridge
// cannot carry a MAC twice, so the newcomer goes on the Annex unless told otherwise.
func WithHardwareOf(other string) HostOption { return func(s *hostSpec) { s.twin = other } }

// WithFamily limits a host of a dual-stack lab to one family.
func WithFamily(family Family) HostOption { return func(s *hostSpec) { s.family = family } }

// WithBinary gives the host another build as muster.
func WithBinary(path string) HostOption { return func(s *hostSpec) { s.binary = path } }

// OnSegment chooses the host's network.
func OnSegment(segment Segment) HostOption { return func(s *hostSpec) { s.segment = segment } }

// BehindNAT puts the host where it can dial out and cannot be dialled.
func BehindNAT() HostOption { return OnSegment(NAT) }

// AddHost makes a host with an empty disk, and boots it.
func (l *Lab) AddHost(name string, options ...HostOption) (*Host, error) {
	var spec hostSpec
	for _, option := range options {
		option(&spec)
	}
	if spec.binary != "" {
		var err error
		if spec.binary, err = resolveBinary(spec.binary); err != nil {
			return nil, err
		}
	}
	host := &Host{lab: l, name: name}
	err := l.update(func(r *record) error {
		h, err := r.admit(name, spec, newHardware())
		if err != nil {
			return err
		}
		return host.bootAfresh(r, h)
	})
	if err != nil {
		return nil, err
	}
	return host, nil
}

// admit decides what a new host looks like, and adds it to the record.
func (r *record) admit(name string, spec hostSpec, fresh Hardware) (*hostRecord, error) {
	if err := checkName("host", name); err != nil {
		return nil, err
	}
	if r.host(name) != nil {
		return nil, finding.New(finding.NameInUse, "the lab already has a host %q", name).WithFix("choose another name")
	}
	h := &hostRecord{
		Name: name, Hostname: cmp.Or(spec.hostname, name), Hardware: fresh, Binary: cmp.Or(spec.binary, r.Binary),
		Family: cmp.Or(spec.family, r.Family), Segment: cmp.Or(spec.segment, LAN), Drive: spec.drive, Size: spec.size,
	}
	const longestHostname = 64
	if len(h.Hostname) > longestHostname || strings.ContainsAny(h.Hostname, "\x00\n") {
		return nil, finding.New(finding.ConfigInvalid, "%.80q cannot be a hostname", h.Hostname).
			WithFix("use one line of at most %d bytes", longestHostname)
	}
	if _, err := ParseFamily(string(h.Family)); err != nil {
		return nil, err
	}
	if r.Family != Dual && h.Family != r.Family {
		return nil, finding.New(finding.AddressFamilyMissing, "a lab on %s cannot hold a host on %s", r.Family, h.Family).
			WithFix("make the lab dual-stack")
	}
	if spec.twin != "" {
		twin := r.host(spec.twin)
		if twin == nil {
			return nil, r.noSuchHost(spec.twin)
		}
		h.Hardware, h.Segment = twin.Hardware, cmp.Or(spec.segment, Annex)
	}
	if spec.router != "" {
		return h, r.admitBehind(spec.router, h)
	}
	if err := r.checkSegment(h, h.Segment); err != nil {
		return nil, err
	}
	var err error
	if h.Number, err = r.nextNumber(); err != nil {
		return nil, err
	}
	h.Port = fmt.Sprintf("port%d", h.Number)
	r.Hosts = append(r.Hosts, h)
	return h, nil
}

func (r *record) checkSegment(h *hostRecord, segment Segment) error {
	if h.Segment == Site && h.Router != "" {
		return finding.New(finding.ConfigInvalid, "%s is behind a router of its own, and stays there", h.Name).WithFix("choose a host that is not")
	}
	if segment != LAN && segment != NAT && segment != Annex {
		return finding.New(finding.ConfigInvalid, "the lab has no segment %.64q", segment).WithFix("choose lan, nat or annex")
	}
	for _, other := range r.Hosts {
		if other != h && other.Segment == segment && other.Hardware.MAC == h.Hardware.MAC {
			return finding.New(finding.ConfigInvalid, "%s and %s have the same MAC, and cannot share the segment %s", h.Name, other.Name, segment).
				WithFix("choose another segment")
		}
	}
	return nil
}

func (r *record) noSuchHost(name string) error {
	var names []string
	for _, h := range r.Hosts {
		names = append(names, h.Name)
	}
	return finding.New(finding.NotFound, "the lab has no host %.64q", name).With("hosts", "%s", strings.Join(names, ", "))
}

// Host returns the host of that name.
func (l *Lab) Host(name string) (*Host, error) {
	host := &Host{lab: l, name: name}
	if _, _, err := host.load(); err != nil {
		return nil, err
	}
	return host, nil
}

// Name returns the host's name in the lab.
func (host *Host) Name() string { return host.name }

// Lab returns the lab that the host is in.
func (host *Host) Lab() *Lab { return host.lab }

func (host *Host) load() (*record, *hostRecord, error) {
	r, err := host.lab.load()
	if err != nil {
		return nil, nil, err
	}
	h := r.host(host.name)
	if h == nil {
		return nil, nil, r.noSuchHost(host.name)
	}
	return r, h, nil
}

// running is load for what needs the power on.
func (host *Host) running() (*record, *hostRecord, error) {
	r, h, err := host.load()
	if err == nil && !h.Init.Alive() {
		err = finding.New(finding.NotRunning, "the host %s is off", host.name).
			WithFix("start it with %s", host.lab.CommandLine("reboot", host.name))
	}
	return r, h, err
}

func (host *Host) update(change func(*record, *hostRecord) error) error {
	return host.lab.update(func(r *record) error {
		h := r.host(host.name)
		if h == nil {
			return r.noSuchHost(host.name)
		}
		return change(r, h)
	})
}

// HostStatus describes a host. Its JSON form is a public interface.
type HostStatus struct {
	Name     string  `json:"name"`
	Hostname string  `json:"hostname"`
	On       bool    `json:"on"`
	Cut      bool    `json:"cut"`
	Segment  Segment `json:"segment"`
	// Router is the one that a host on a site is behind.
	Router    string       `json:"router,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	Hardware  Hardware     `json:"hardware"`
}

func (h *hostRecord) status() HostStatus {
	return HostStatus{
		Name: h.Name, Hostname: h.Hostname, On: h.Init.Alive(), Cut: h.Cut,
		Segment: h.Segment, Router: h.Router, Addresses: bare(h.prefixes()), Hardware: h.Hardware,
	}
}

// Status describes the host as it is now.
func (host *Host) Status() (HostStatus, error) {
	_, h, err := host.load()
	if err != nil {
		return HostStatus{}, err
	}
	return h.status(), nil
}

// Status describes a lab. Its JSON form is a public interface.
type Status struct {
	Name string `json:"name"`
	Dir  string `json:"dir"`
	// Up is false for what is left after a crash or a restart of the machine.
	Up     bool         `json:"up"`
	Family Family       `json:"family"`
	Uplink bool         `json:"uplink"`
	Hosts  []HostStatus `json:"hosts"`
}

// Status describes the lab as it is now.
func (l *Lab) Status() (Status, error) {
	status := Status{Name: l.name, Dir: l.dir, Hosts: []HostStatus{}}
	r, err := l.load()
	if finding.Is(err, finding.NotFound) {
		return status, nil
	} else if err != nil {
		return status, err
	}
	status.Up, status.Family, status.Uplink = r.Switch.Alive(), r.Family, r.Uplink != nil
	for _, h := range r.Hosts {
		status.Hosts = append(status.Hosts, h.status())
	}
	return status, nil
}
