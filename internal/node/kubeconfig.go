package node

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// The operations on people's kubeconfigs.
const (
	MakeKubeconfig    Operation[KubeconfigRequest, string] = "kubeconfig"
	ListKubeconfigs   Operation[wire.None, Kubeconfigs]    = "kubeconfig-list"
	RevokeKubeconfigs Operation[string, Kubeconfigs]       = "kubeconfig-revoke"
)

const (
	adminUser = "muster:admin"
	// UserLifetime is that of a kubeconfig, unless another is asked for.
	UserLifetime = 365 * 24 * time.Hour
	// adminRefresh is how often the admin kubeconfig on a server is replaced. It
	// is added to the lifetime, so that a copy is always good for a year.
	adminRefresh = 30 * 24 * time.Hour
)

// KubeconfigRequest describes one to make. With no User it is an administrator's.
type KubeconfigRequest struct {
	User     string
	Groups   []string
	Lifetime time.Duration
	// Server is the address to put in it, if the user gave one.
	Server []address.Endpoint
}

// Kubeconfigs lists them, oldest first.
type Kubeconfigs struct {
	Kubeconfigs []Kubeconfig `json:"kubeconfigs"`
}

// Kubeconfig describes one.
type Kubeconfig struct {
	roster.Kubeconfig
	// State is "valid", "revoked", "expired" or "superseded".
	State string `json:"state"`
}

func (s *server) makeKubeconfig(ctx context.Context, request KubeconfigRequest) (string, error) {
	record := roster.Kubeconfig{User: adminUser, Groups: []string{roster.AdminsGroup}}
	if request.User != "" {
		if err := roster.CheckUser(request.User, request.Groups); err != nil {
			return "", err
		}
		record.User, record.Groups = request.User, request.Groups
	}
	members := s.roster.Latest.Get()
	var spares []roster.Peer
	if servers := (join.View{Peers: members.Peers()}).Servers(""); len(request.Server) == 0 && len(servers) > 1 {
		spares = servers
	}
	entrance := slices.Concat(request.Server, members.Cluster.Entrances(s.self.Port), s.self.Endpoints())[0]
	data, err := s.issueKubeconfig(ctx, record, request.Lifetime, entrance, spares...)
	return string(data), err
}

// issueKubeconfig returns it only once it is on record, and so can be revoked.
func (s *server) issueKubeconfig(ctx context.Context, record roster.Kubeconfig, lifetime time.Duration, at address.Endpoint, spares ...roster.Peer) ([]byte, error) {
	signing := s.signing.Get()
	record.ID, record.Signers, record.Created = pki.NewID(), signing.keys.Signing.InUse(), clock.Now().Truncate(time.Second)
	record.Expires = record.Created.Add(lifetime)
	if err := s.update(ctx, func(members *roster.State) error { return members.AddKubeconfig(record) }); err != nil {
		return nil, err
	}
	if members := s.roster.Latest.Get(); len(members.Cluster.Generation.Ancestors) > 0 {
		// From a restore on, a gate refuses what it has not heard of.
		askPeers[wire.None](ctx, s, typeGated, members.Revision)
		if _, err := s.awaitGate(ctx, members.Revision); err != nil {
			return nil, err
		}
	}
	return kube.UserKubeconfig(signing.Signers, signing.keys.Authorities, record, at, spares...)
}

// typeGated has another server answer once its gate has a revision of the roster.
const typeGated = "gated"

func (s *server) awaitGate(ctx context.Context, revision int64) (wire.None, error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	_, err := s.gated.Await(ctx, func(members *roster.State) bool { return members != nil && members.Revision >= revision })
	return wire.None{}, err
}

func (s *server) describeKubeconfigs(records []*roster.Kubeconfig) Kubeconfigs {
	list := Kubeconfigs{Kubeconfigs: []Kubeconfig{}}
	for _, record := range records {
		list.Kubeconfigs = append(list.Kubeconfigs, Kubeconfig{*record, record.Condition(s.roster.Latest.Get().Cluster.Keys, clock.Now())})
	}
	return list
}

func (s *server) listKubeconfigs(ctx context.Context, _ wire.None) (Kubeconfigs, error) {
	members, err := s.roster.Current(ctx)
	if err != nil {
		return Kubeconfigs{}, err
	}
	return s.describeKubeconfigs(members.KubeconfigList()), nil
}

func (s *server) revokeKubeconfigs(ctx context.Context, which string) (Kubeconfigs, error) {
	var revoked []*roster.Kubeconfig
	if err := s.update(ctx, func(members *roster.State) (err error) {
		revoked, err = members.RevokeKubeconfigs(strings.TrimSpace(which), clock.Now())
		return err
	}); err != nil {
		return Kubeconfigs{}, err
	}
	_, err := s.awaitGate(ctx, s.roster.Latest.Get().Revision)
	// It may have been this server's own, which the next command will need.
	return s.describeKubeconfigs(revoked), cmp.Or(err, s.writeAdminKubeconfig(ctx))
}

// adminKubeconfigIsFresh reports whether a copy that is made now will last a year.
func adminKubeconfigIsFresh(record *roster.Kubeconfig, keys roster.Keys, now time.Time) bool {
	return record != nil && record.Revoked.IsZero() && record.Signers == keys.Signing.InUse() &&
		record.Created.Sub(now) < clock.Tolerance && record.Expires.Sub(now) > UserLifetime
}

func (s *server) writeAdminKubeconfig(ctx context.Context) (err error) {
	s.writingKubeconfig.Lock()
	defer s.writingKubeconfig.Unlock()
	path, keys := s.config.WriteKubeconfig, s.signing.Get().keys
	isFresh := func(data []byte) bool {
		return adminKubeconfigIsFresh(s.roster.Latest.Get().Kubeconfigs[kube.KubeconfigID(data, keys.Authorities, s.ownDoor())], keys, clock.Now())
	}
	// One that could not be written is kept for the next try, or each would add a record.
	if !isFresh(s.adminKubeconfig) {
		s.adminKubeconfig, _ = os.ReadFile(path)
	}
	if !isFresh(s.adminKubeconfig) {
		record := roster.Kubeconfig{User: adminUser, Groups: []string{roster.AdminsGroup}, Server: s.self.Name}
		if s.adminKubeconfig, err = s.issueKubeconfig(ctx, record, UserLifetime+adminRefresh, s.ownDoor()); err != nil {
			return err
		}
	}
	// The folder must let through whoever the file's own mode lets in.
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return state.ExplainWrite(path, err)
	}
	if err := s.keepOthersKubeconfig(path); err != nil {
		return err
	}
	if err := state.WriteFileMode(path, s.adminKubeconfig, s.config.WriteKubeconfigMode); err != nil || s.config.WriteKubeconfigGroup == "" {
		return err
	}
	gid, err := groupID(s.config.WriteKubeconfigGroup)
	if err != nil {
		return err
	}
	return os.Chown(path, -1, gid)
}

// keepOthersKubeconfig moves aside a file that is about to be replaced, unless all that it holds is this cluster's and can be made again.
func (s *server) keepOthersKubeconfig(path string) error {
	data, _ := os.ReadFile(path)
	if len(data) == 0 || bytes.Equal(data, s.adminKubeconfig) || kube.OnlyClusterOf(data) == s.remembered().Cluster.ID {
		return nil
	}
	aside := path + ".replaced-" + clock.Now().UTC().Format("20060102T150405Z")
	s.log.Warn(fmt.Sprintf("%s held more than this cluster's kubeconfig, and is kept as %s", path, aside))
	return state.ExplainWrite(aside, os.Rename(path, aside))
}

func groupID(name string) (int, error) {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := strconv.Atoi(name)
	if err != nil {
		return 0, finding.New(finding.ConfigInvalid, "write-kubeconfig-group %q is not a group on this machine", name)
	}
	return gid, nil
}
