package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
)

// Membership is all that a node needs to start with no flags and no server in reach.
type Membership struct {
	Cluster roster.Cluster `json:"cluster"`
	Self    roster.Peer    `json:"self"`
	// Authorities holds, in PEM, the certificates that the node trusts.
	Authorities pki.Bundles `json:"authorities"`
	// Seeds are the addresses by which the node was told to find the cluster.
	Seeds []address.Endpoint `json:"seeds,omitempty"`
	// Servers is the last known list. It is kept here, and not only in the cache
	// of peers, because servers cannot form a quorum without it.
	Servers []roster.Peer `json:"servers,omitempty"`
	// Confirmed is set once the roster is known to hold this member.
	Confirmed bool `json:"confirmed"`
	// Founder is the first server's record, until it is in the roster.
	Founder *roster.Member `json:"founder,omitempty"`
	// Restoration is the change that restored data still needs, until it is in the roster.
	Restoration *roster.Restoration `json:"restoration,omitempty"`
	// StaleData and StalePods are set from when a node learns that its etcd data is of an
	// earlier generation, or that its pods' addresses are another's, until it has cleared them away.
	StaleData bool `json:"staleData,omitempty"`
	StalePods bool `json:"stalePods,omitempty"`
	// Joining is set on a server that has yet to get its vote in etcd, or to get it back.
	Joining bool `json:"joining,omitempty"`
	// Inheriting is set on a new server until it has taken over the other servers' arguments.
	Inheriting bool `json:"inheriting,omitempty"`
	// Proven is the last build on which a server came up: read it by LastGood. BackedUpFor is
	// a later one, before whose first start a backup has been taken.
	Proven      Build  `json:"proven,omitzero"`
	BackedUpFor string `json:"backedUpFor,omitempty"`
	// EtcdStorage is the version of etcd whose format a server's data was last seen to have.
	EtcdStorage string `json:"etcdStorage,omitempty"`
	// Removed keeps a removed node out even when no server is there to say so again.
	Removed *finding.Finding `json:"removed,omitempty"`
	// FormerClusters lets a node that has rejoined elsewhere ignore an old token in its config file.
	FormerClusters []string   `json:"formerClusters,omitempty"`
	Remembered     Remembered `json:"remembered"`
}

// Remembered are the settings without which a node that is started with no
// flags would lose its cluster or turn into something else.
type Remembered struct {
	NodeIPs     []netip.Addr `json:"nodeIPs,omitempty"`
	ExternalIPs []netip.Addr `json:"externalIPs,omitempty"`
	// Interface is the one whose address the node joined with.
	Interface       string     `json:"interface,omitempty"`
	BindAddress     netip.Addr `json:"bindAddress,omitzero"`
	ClusterProxy    string     `json:"clusterProxy,omitempty"`
	KubeletPath     string     `json:"kubeletPath,omitempty"`
	Snapshotter     string     `json:"snapshotter,omitempty"`
	RuntimeEndpoint string     `json:"runtimeEndpoint,omitempty"`
	NoDiscovery     bool       `json:"noDiscovery,omitempty"`
	Given           Given      `json:"given,omitzero"`
}

// UsesLAN reports whether the node may look for its servers there.
func (r Remembered) UsesLAN() bool { return !r.NoDiscovery && r.ClusterProxy == "" }

// Given holds, by key and as text, the settings whose fate depends on where they came from.
type Given struct {
	// Typed came from flags, variables or another server, and Written from the config file File and its drop-ins.
	Typed   map[string][]string `json:"typed,omitempty"`
	Written map[string][]string `json:"written,omitempty"`
	File    string              `json:"file,omitempty"`
	// Withdrawn are the cluster's settings that have left that file, until the roster has dropped them too.
	Withdrawn []string `json:"withdrawn,omitempty"`
}

// All returns the texts of a setting, wherever they came from.
func (g Given) All(key string) []string { return slices.Concat(g.Typed[key], g.Written[key]) }

// Inheriting returns g with more arguments, which are remembered as if they had been typed.
func (g Given) Inheriting(arguments map[string][]string) Given {
	typed := map[string][]string{}
	maps.Copy(typed, g.Typed)
	for key, texts := range arguments {
		typed[key] = slices.Concat(typed[key], texts)
	}
	g.Typed = typed
	return g
}

// Build names a Muster, and the Kubernetes in it.
type Build struct {
	Muster     string `json:"muster"`
	Kubernetes string `json:"kubernetes"`
}

// LastGood is the build that a server's data is known to be of.
func (m *Membership) LastGood() Build {
	return cmp.Or(m.Proven, Build{m.Self.Muster, m.Self.Kubernetes})
}

// Keys is the state of the cluster's keys, with its Authorities filled in.
func (m *Membership) Keys() roster.Keys {
	keys := m.Cluster.Keys
	keys.Authorities = m.Authorities
	return keys
}

// Stamp identifies the cluster that the node trusts.
func (m *Membership) Stamp() pki.Stamp { return m.stampOf(pki.ServerCA) }

func (m *Membership) stampOf(purpose pki.Purpose) pki.Stamp {
	certificate, err := pki.ParseCertificate([]byte(m.Authorities[purpose]))
	if err != nil {
		return pki.Stamp{}
	}
	return pki.StampOf(certificate)
}

// Identity is a node's key and, once it has joined, its membership.
type Identity struct {
	Key        pki.Key
	Membership *Membership
}

// HasKey reports whether the node has ever been started.
func (i Identity) HasKey() bool { return i.Key.PrivateKey != nil }

// LoadIdentity reads and cross-checks what the data directory says about who
// this node is. It changes nothing, and an empty directory is no error.
func (p Paths) LoadIdentity() (Identity, error) {
	if err := p.CheckFormat(); err != nil {
		return Identity{}, err
	}
	membership, err := p.LoadMembership()
	if err != nil {
		return Identity{}, err
	}
	identity := Identity{Membership: membership}
	identity.Key, err = readOrSpare(p, p.Key(), pki.ParseKey)
	switch {
	case errors.Is(err, fs.ErrNotExist) && membership == nil:
	case err != nil:
		return Identity{}, Damaged(p.Key(), err)
	case membership != nil && identity.Key.PublicDER().MemberID() != membership.Self.ID:
		return Identity{}, Damaged(p.Key(), errors.New("it is not the key that "+membership.Self.Name+" joined with"))
	}
	return identity, nil
}

// LoadMembership returns nil if the node has not joined.
func (p Paths) LoadMembership() (*Membership, error) {
	membership, err := readOrSpare(p, p.Membership(), func(data []byte) (*Membership, error) {
		membership := &Membership{}
		if err := json.Unmarshal(data, membership); err != nil {
			return nil, err
		}
		return membership, membership.Check()
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, Damaged(p.Membership(), err)
	}
	return membership, nil
}

// SaveMembership keeps those fields of the stored one that this build does not know, since
// a failed upgrade puts an older build on what a newer one wrote.
func (p Paths) SaveMembership(membership *Membership) error {
	changed, err := json.Marshal(membership)
	if err != nil {
		return err
	}
	var before Membership
	if stored, err := os.ReadFile(p.Membership()); err == nil && json.Unmarshal(stored, &before) == nil && before.Self.ID == membership.Self.ID {
		understood, _ := json.Marshal(before)
		changed = roster.WithUnknown(changed, stored, understood)
	}
	if err := WriteJSON(p.Membership(), json.RawMessage(changed)); err != nil {
		return err
	}
	if WriteJSON(p.spares().Membership(), json.RawMessage(changed)) != nil {
		// The change has taken effect, and a copy that lacks it is worse than none.
		_ = os.Remove(p.spares().Membership())
	}
	return nil
}

// Check refuses a membership that lacks what a node cannot run without.
func (m *Membership) Check() error {
	settings := m.Cluster.Settings
	if m.Cluster.ID == "" || m.Stamp().ClusterID != m.Cluster.ID || m.stampOf(pki.ClientCA).ClusterID != m.Cluster.ID {
		return errors.New("its authorities are not those of its cluster")
	}
	if len(m.Self.Addresses) == 0 || len(m.Self.PodCIDRs) == 0 || len(settings.ClusterCIDRs) == 0 || len(settings.ServiceCIDRs) == 0 {
		return errors.New("it has no addresses or ranges")
	}
	return roster.CheckName(m.Self.Name)
}

// CheckAuthorities refuses a data directory that holds another cluster's
// authorities. The node's own are those of its membership; wanted, which may be
// nil, is the cluster of its token.
func (p Paths) CheckAuthorities(membership *Membership, wanted *pki.Stamp) error {
	files := pki.ReadFolder(p.PKI())
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(files))) {
		isAuthority := slices.ContainsFunc(pki.Purposes, func(purpose pki.Purpose) bool { return purpose.CertificateFile() == filepath.Base(name) })
		certificate, err := pki.ParseCertificate(files[name])
		if !isAuthority || err != nil {
			continue
		}
		path, found := filepath.Join(p.PKI(), name), pki.StampOf(certificate)
		switch {
		case membership != nil && found.ClusterID != membership.Cluster.ID:
			return OtherCluster(path, found, membership.Stamp().String()).WithFix("put this cluster's own files back in %s", p.PKI())
		case membership == nil && wanted == nil:
			return OtherCluster(path, found, "a cluster that this machine has yet to create or join")
		case membership == nil && found.ClusterID != wanted.ClusterID:
			return OtherCluster(path, found, wanted.String())
		}
	}
	return nil
}

// OtherCluster is the finding for a file of one cluster where another's was wanted.
func OtherCluster(path string, found pki.Stamp, wanted string) *finding.Finding {
	return finding.New(finding.StateOtherCluster, "%s belongs to another cluster", path).
		With("on disk", "%s", found).With("wanted", "%s", wanted)
}

// LoadPeers returns the members that the node last knew. The file is a cache, so damage empties it.
func (p Paths) LoadPeers(clusterID string) []roster.Peer {
	var saved savedPeers
	data, _ := os.ReadFile(p.Peers())
	if json.Unmarshal(data, &saved) != nil || saved.ClusterID != clusterID {
		return nil
	}
	return saved.Peers
}

// KnownPeers is LoadPeers by name, with the servers as the membership has them.
func (p Paths) KnownPeers(membership *Membership) []roster.Peer {
	agents := slices.DeleteFunc(p.LoadPeers(membership.Cluster.ID), func(peer roster.Peer) bool { return peer.Role == roster.Server })
	return slices.SortedFunc(slices.Values(slices.Concat(membership.Servers, agents)), func(a, b roster.Peer) int { return cmp.Compare(a.Name, b.Name) })
}

// SavePeers is the counterpart of LoadPeers.
func (p Paths) SavePeers(clusterID string, peers []roster.Peer) error {
	return WriteJSON(p.Peers(), savedPeers{clusterID, peers})
}

type savedPeers struct {
	ClusterID string        `json:"clusterID"`
	Peers     []roster.Peer `json:"peers"`
}

// LoadDeparted returns whom this server last knew to be turned away. Damage empties it.
func (p Paths) LoadDeparted() (departed roster.Departed) {
	data, _ := os.ReadFile(p.Departed())
	if json.Unmarshal(data, &departed) != nil || slices.Contains(departed.Members, nil) || slices.Contains(slices.Concat(departed.Tokens, departed.Secrets), nil) || slices.Contains(departed.Kubeconfigs, nil) {
		return roster.Departed{}
	}
	return departed
}
