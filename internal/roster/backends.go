package roster

import (
	"cmp"
	"net/netip"
	"slices"

	"muster/internal/finding"
)

// The backends of the pod network.
const (
	Mesh   = "mesh"
	VXLAN  = "vxlan"
	HostGW = "host-gw"
	// WireGuard is the mesh, on the port that flannel's backend of this name has.
	WireGuard = "wireguard-native"
	NoBackend = "none"
)

// IsMesh reports whether the backend is the mesh, under either name.
func IsMesh(backend string) bool { return backend == Mesh || backend == WireGuard }

// SameBackend reports whether the two names need no move between them.
func SameBackend(a, b string) bool { return a == b || IsMesh(a) && IsMesh(b) }

// Backend is how pods reach other nodes. A cluster that stores none was created when VXLAN was the default.
func (s Settings) Backend() string { return cmp.Or(s.FlannelBackend, VXLAN) }

// MoveBackend changes the cluster's. Each member keeps the one that it has, until it says that it has the new one too.
func (s *State) MoveBackend(to string) error {
	from := s.Cluster.Settings.Backend()
	if SameBackend(from, to) {
		s.EditCluster(func(c *Cluster) { c.Settings.FlannelBackend = from })
		return nil
	}
	if from == NoBackend || to == NoBackend {
		return finding.New(finding.SettingConflict, "a cluster cannot move to another CNI, or away from one").
			WithFix("create a new cluster with that setting, and move the workloads to it")
	}
	members := slices.Concat(s.In(Active), s.In(Reserved))
	for _, member := range members {
		if err := s.checkMove(member, from, to); err != nil {
			return err
		}
	}
	for _, member := range members {
		if former := cmp.Or(member.FormerBackend, from); !member.NoPods && !member.Kubeadm {
			s.Edit(member.ID, func(m *Member) {
				if m.FormerBackend = former; former == to {
					m.FormerBackend = ""
				}
			})
		}
	}
	s.EditCluster(func(c *Cluster) { c.Settings.FlannelBackend = to })
	return nil
}

func (s *State) checkMove(member *Member, from, to string) error {
	remove := finding.Command("muster", "node", "remove", member.Name)
	switch {
	case member.Kubeadm && from == HostGW:
		return finding.New(finding.SettingConflict, "%q joined by kubeadm, and only host-gw leads to its pods", member.Name).WithFix("take it out of the cluster first")
	case !member.Kubeadm && !member.Mesh:
		return finding.New(finding.VersionSkew, "%q runs Muster %s, which cannot change its backend", member.Name, member.Muster).
			WithFix("upgrade it first; if it is gone for good, run %s", remove)
	case !IsMesh(to) && slices.ContainsFunc(member.Addresses, s.Cluster.Settings.IsStandIn):
		return finding.New(finding.AddressFamilyMissing, "%q lacks one of the cluster's IP families, which only the mesh can make up for", member.Name).
			WithFix("give it an address in each family, or run %s", remove)
	case member.FormerBackend != to && SameBackend(member.FormerBackend, to):
		return finding.New(finding.SettingConflict, "%q still has the backend %s", member.Name, member.FormerBackend).
			WithFix("give that name, or wait until it has followed the last change")
	}
	return nil
}

// Moved records that the member has set the backend up. A member cannot name any but the cluster's, and so cannot talk others into plain VXLAN.
func (s *State) Moved(id, backend string) {
	if member := s.Members[id]; member != nil && member.FormerBackend != "" && backend == s.Cluster.Settings.Backend() {
		s.Edit(id, func(m *Member) { m.FormerBackend = "" })
	}
}

// checkMesh keeps out a build that would run pods which reach nobody.
func (s Settings) checkMesh(machine Machine) error {
	if s.Backend() == Mesh && !machine.Mesh {
		return finding.New(finding.VersionSkew, "the cluster's pods talk over the mesh, which Muster %s on this machine does not have", machine.Muster).
			WithFix("upgrade this machine; or, on a server, run %s", finding.Command("muster", "config", "set", "flannel-backend", VXLAN))
	}
	return nil
}

// admitted is the record of a machine that has joined before. Its stand-ins may be those of an earlier pod range.
func (s *State) admitted(member *Member, machine Machine) (_ Machine, err error) {
	settings := s.Cluster.Settings
	machine.Addresses, err = settings.Place(member.Role, member.PodCIDRs, slices.DeleteFunc(slices.Clone(machine.Addresses), settings.IsStandIn), nil)
	for _, other := range s.Members {
		// WireGuard has one peer for a key, so a member could otherwise cut another off by naming its key.
		if other.ID != member.ID && other.Phase == Active && other.WireGuardKey == machine.WireGuardKey {
			machine.WireGuardKey = ""
		}
	}
	return machine, cmp.Or(err, settings.checkMesh(machine))
}

// IsStandIn reports whether a member's address is really its pods' gateway, which stands in for a family that the machine lacks.
func (s Settings) IsStandIn(addr netip.Addr) bool {
	return slices.ContainsFunc(s.ClusterCIDRs, func(pods netip.Prefix) bool { return pods.Contains(addr) })
}

// Place is Fit for a member that has pod ranges. Under the mesh an agent need not have each of the cluster's families.
func (s Settings) Place(role Role, podCIDRs []netip.Prefix, addresses []netip.Addr, networks []netip.Prefix) ([]netip.Addr, error) {
	var placed []netip.Addr
	for i, pods := range s.ClusterCIDRs {
		own, one := podCIDRs[i].Addr().Next(), s
		has := slices.ContainsFunc(addresses, func(addr netip.Addr) bool { return familyOf(addr) == familyOf(own) && addr != own })
		if one.ClusterCIDRs = []netip.Prefix{pods}; !has && (role != Agent || !IsMesh(s.Backend())) {
			return nil, s.lacks(familyOf(own), addresses)
		} else if !has {
			placed = append(placed, own)
			continue
		}
		picked, err := one.Fit(addresses, networks)
		if err != nil {
			return nil, err
		}
		placed = append(placed, picked...)
	}
	return placed, nil
}
