package migrate

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/roster"
	"muster/internal/service"
	"muster/internal/state"
)

// followers are the other old nodes that are to be taken over. One that is down has nothing that must move.
func (m *migration) followers() []object {
	return only(m.plan.old.byKind["Node"], func(node object) bool { return m.plan.InPlace && node.GetName() != m.Node && node.has("Ready") })
}

const inviteScript = `mkdir -p -m 700 "$(dirname "$1")"; cat >"$1.part"; [ "$(wc -c <"$1.part")" -eq "$2" ]; sync; mv "$1.part" "$1"; sync`

// inviteFollowers leaves a journal on each. Only that lets a machine follow, since it shows that its applications have stopped and its volumes are copied.
func (m *migration) inviteFollowers(ctx context.Context) error {
	for _, node := range m.followers() {
		sh, err := m.oldShell(ctx, node.GetName())
		if err != nil {
			return err
		}
		arguments := node.note(argumentsNote)
		invitation, _ := json.Marshal(journal{
			Format: format, ID: m.ID, Step: copied, Node: node.GetName(), Follows: true,
			Arguments: arguments, K3sDataDir: last(argumentsOf(arguments)["data-dir"], usualK3sDataDir), PodRanges: m.PodRanges,
		})
		if err := sh.run(ctx, bytes.NewReader(invitation), nil, inviteScript, journalFile, fmt.Sprint(len(invitation))); err != nil {
			return err
		}
	}
	return nil
}

// awaitFollowers keeps the pods from starting until they all have somewhere to go.
func (m *migration) awaitFollowers(ctx context.Context, to *cluster) error {
	commands := map[string]bool{}
	_, err := await(ctx, math.MaxInt64, func() (missing []string, _ error) {
		all, err := to.list(ctx, nodes)
		theirs := indexOf(all)
		for _, node := range m.followers() {
			name := node.GetName()
			if now, _ := theirs.get("Node", "", name); now.has("Ready") || slices.Contains(m.journal.Options.Skip, node.id()) {
				continue
			}
			if missing = append(missing, name); err == nil && !commands[name] {
				commands[name], err = true, m.printCommand(ctx, node, len(commands) == 0)
			}
		}
		return missing, err
	})
	return err
}

func (m *migration) printCommand(ctx context.Context, node object, first bool) error {
	request := api.TokenRequest{Role: roster.Agent, Lifetime: 24 * time.Hour, Uses: new(1)}
	if node.isControlPlane() {
		request.Role = roster.Server
	}
	token, err := api.CreateToken.Call(ctx, m.paths(), request)
	if err != nil {
		return err
	}
	if first {
		m.Progress("The applications start once the other nodes have followed. To go on without one, run this again with --skip node/NAME.")
	}
	m.Progress(fmt.Sprintf("On %s, with this binary:  muster migrate run --token %s", node.GetName(), token.Text))
	return nil
}

// follow takes over a machine that the first has invited.
func (m *migration) follow(ctx context.Context) (Comparison, error) {
	outcome := Comparison{Kinds: []Compared{}, Volumes: []Compared{}, Workloads: []Compared{}, Findings: []*finding.Finding{}}
	outcome.Next = []string{m.Node + " has followed. It has its pods by the time that `muster migrate run` ends on the first server."}
	if !m.before(done) {
		return outcome, nil
	}
	if m.before(retiring) {
		m.Old = Detect()
	}
	given := map[string][]string{}
	if m.Old.Name == "k3s" {
		given, _ = config.ReadAll(k3sConfig)
	}
	maps.Copy(given, argumentsOf(m.Arguments))
	// A server inherits the cluster's settings.
	settings, refused := carry(given)
	settings = settings.For(config.Agent)
	if refused = append(refused, (k3sFiles{m.K3sDataDir}).sift(settings)...); len(refused) > 0 {
		outcome.Findings = append(outcome.Findings, finding.New(finding.LeftBehind, "these settings do not carry over: %s", some(refused)).WithFix("give install the flags that you need in their place"))
	}
	earlier, err := service.EarlierSettings()
	if err != nil {
		return outcome, err
	}
	role, isMember := service.InstalledRole(m.Config)
	if !isMember || m.Config.Token != "" {
		role = offline.RoleFor(m.Config, roster.Agent)
	}
	settings = settings.With(config.Values{"node-name": {m.Node}}).With(earlier).With(m.Typed).For(offline.ScopeOf(role))
	if m.before(retiring) {
		if m.Old.Name == "" {
			return outcome, finding.New(finding.HostUnsupported, "this machine has neither k3s nor kubeadm to take over").WithFix("stop its kubelet yourself, and use install")
		}
		if m.Config.DataDir != state.DefaultDataDir {
			return outcome, finding.New(finding.ConfigInvalid, "this node's volumes have been copied to %s", state.DefaultDataDir).WithFix("leave out data-dir, and move the folder afterwards")
		}
		if err := finding.Join(only(append(preflight(ctx, role, settings), m.Old.checkService()), func(f *finding.Finding) bool { return f != nil })); err != nil {
			return outcome, err
		}
	}
	if err := m.replaceOld(ctx, role, settings); err != nil {
		return outcome, err
	}
	return outcome, m.reach(done)
}
