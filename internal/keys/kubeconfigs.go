package keys

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

const (
	adminUser = "muster:admin"
	// adminRefresh is how often the admin kubeconfig on a server is replaced. It
	// is added to the lifetime, so that a copy is always good for a year.
	adminRefresh = 30 * 24 * time.Hour
)

// Kubeconfigs issues and revokes people's, and keeps this server's own file fresh.
type Kubeconfigs struct {
	Env     *loop.Env
	Node    *plan.Node
	Roster  *roster.Store
	Peering *join.Peering
	Signing latest.View[*Signing]
	// AwaitGate returns once this server's API goes by that revision of the roster.
	AwaitGate func(ctx context.Context, revision int64) (wire.None, error)

	writing sync.Mutex
	own     []byte
}

// Run returns when ctx ends.
func (k *Kubeconfigs) Run(ctx context.Context) {
	k.Env.Keep(ctx, loop.New("kubeconfig", time.Minute, k.WriteOwn, k.Signing, &k.Roster.Latest))
}

// Make returns the text of a new one.
func (k *Kubeconfigs) Make(ctx context.Context, request api.KubeconfigRequest) (string, error) {
	record := roster.Kubeconfig{User: adminUser, Groups: []string{roster.AdminsGroup}}
	if request.User != "" {
		if err := roster.CheckUser(request.User, request.Groups); err != nil {
			return "", err
		}
		record.User, record.Groups = request.User, request.Groups
	}
	members := k.Roster.Latest.Get()
	var spares []roster.Peer
	if servers := (join.View{Peers: members.Peers()}).Servers(""); len(request.Server) == 0 && len(servers) > 1 {
		spares = servers
	}
	entrance := slices.Concat(request.Server, members.Cluster.Entrances(k.Node.Self.Port), k.Node.Self.Endpoints())[0]
	data, err := k.issue(ctx, record, request.Lifetime, entrance, spares...)
	return string(data), err
}

// issue returns it only once it is on record, and so can be revoked.
func (k *Kubeconfigs) issue(ctx context.Context, record roster.Kubeconfig, lifetime time.Duration, at address.Endpoint, spares ...roster.Peer) ([]byte, error) {
	signing := k.Signing.Get()
	record.ID, record.Signers, record.Created = pki.NewID(), signing.Keys.Signing.InUse(), clock.Now().Truncate(time.Second)
	record.Expires = record.Created.Add(lifetime)
	if err := k.Roster.Change(ctx, func(members *roster.State) error { return members.AddKubeconfig(record) }); err != nil {
		return nil, err
	}
	if members := k.Roster.Latest.Get(); len(members.Cluster.Generation.Ancestors) > 0 {
		// From a restore on, a gate refuses what it has not heard of.
		protocol.Gated.AskAll(ctx, k.Peering.Callers(), members.Revision)
		if _, err := k.AwaitGate(ctx, members.Revision); err != nil {
			return nil, err
		}
	}
	return kube.UserKubeconfig(signing.Signers, signing.Keys.Authorities, record, at, spares...)
}

func (k *Kubeconfigs) describe(records []*roster.Kubeconfig) api.Kubeconfigs {
	list := api.Kubeconfigs{Kubeconfigs: []api.Kubeconfig{}}
	for _, record := range records {
		list.Kubeconfigs = append(list.Kubeconfigs, api.Kubeconfig{Kubeconfig: *record, State: record.Condition(k.Roster.Latest.Get().Cluster.Keys, clock.Now())})
	}
	return list
}

// List returns all that were issued.
func (k *Kubeconfigs) List(ctx context.Context, _ wire.None) (api.Kubeconfigs, error) {
	members, err := k.Roster.Current(ctx)
	if err != nil {
		return api.Kubeconfigs{}, err
	}
	return k.describe(members.KubeconfigList()), nil
}

// Revoke ends the one with that ID, or all of that user's.
func (k *Kubeconfigs) Revoke(ctx context.Context, which string) (api.Kubeconfigs, error) {
	var revoked []*roster.Kubeconfig
	if err := k.Roster.Change(ctx, func(members *roster.State) (err error) {
		revoked, err = members.RevokeKubeconfigs(strings.TrimSpace(which), clock.Now())
		return err
	}); err != nil {
		return api.Kubeconfigs{}, err
	}
	_, err := k.AwaitGate(ctx, k.Roster.Latest.Get().Revision)
	// It may have been this server's own, which the next command will need.
	return k.describe(revoked), cmp.Or(err, k.WriteOwn(ctx))
}

// adminKubeconfigIsFresh reports whether a copy that is made now will last a year.
func adminKubeconfigIsFresh(record *roster.Kubeconfig, keys roster.Keys, now time.Time) bool {
	return record != nil && record.Revoked.IsZero() && record.Signers == keys.Signing.InUse() &&
		record.Created.Sub(now) < clock.Tolerance && record.Expires.Sub(now) > api.UserLifetime
}

// WriteOwn replaces the administrator's file on this server, unless it is fresh.
func (k *Kubeconfigs) WriteOwn(ctx context.Context) (err error) {
	k.writing.Lock()
	defer k.writing.Unlock()
	path, keys := k.Node.Config.WriteKubeconfig, k.Signing.Get().Keys
	isFresh := func(data []byte) bool {
		return adminKubeconfigIsFresh(k.Roster.Latest.Get().Kubeconfigs[kube.KubeconfigID(data, keys.Authorities, k.Node.OwnDoor())], keys, clock.Now())
	}
	// One that could not be written is kept for the next try, or each would add a record.
	if !isFresh(k.own) {
		k.own, _ = os.ReadFile(path)
	}
	if !isFresh(k.own) {
		record := roster.Kubeconfig{User: adminUser, Groups: []string{roster.AdminsGroup}, Server: k.Node.Self.Name}
		if k.own, err = k.issue(ctx, record, api.UserLifetime+adminRefresh, k.Node.OwnDoor()); err != nil {
			return err
		}
	}
	if err = k.place(path); finding.Is(err, finding.HostUnsupported) {
		return finding.From(err).WithFix("mount it read-write, or start Muster with another --write-kubeconfig")
	}
	return err
}

func (k *Kubeconfigs) place(path string) error {
	// The folder must let through whoever the file's own mode lets in.
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return state.ExplainWrite(path, err)
	}
	if err := k.keepOthersKubeconfig(path); err != nil {
		return err
	}
	if err := state.WriteFileMode(path, k.own, k.Node.Config.WriteKubeconfigMode); err != nil || k.Node.Config.WriteKubeconfigGroup == "" {
		return err
	}
	gid, err := plan.GroupID(k.Node.Config.WriteKubeconfigGroup)
	if err != nil {
		return err
	}
	return os.Chown(path, -1, gid)
}

// keepOthersKubeconfig moves aside a file that is about to be replaced, unless all that it holds is this cluster's and can be made again.
func (k *Kubeconfigs) keepOthersKubeconfig(path string) error {
	data, _ := os.ReadFile(path)
	if len(data) == 0 || bytes.Equal(data, k.own) || kube.OnlyClusterOf(data) == k.Roster.Latest.Get().Cluster.ID {
		return nil
	}
	aside := path + ".replaced-" + clock.Now().UTC().Format("20060102T150405Z")
	k.Env.Log.Warn(fmt.Sprintf("%s held more than this cluster's kubeconfig, and is kept as %s", path, aside))
	return state.ExplainWrite(aside, os.Rename(path, aside))
}
