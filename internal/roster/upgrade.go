package roster

import (
	"slices"
	"time"

	"muster/internal/finding"
	"muster/internal/version"
)

// Upgrade is a new binary for all members. Once in a State it is never changed, only replaced.
type Upgrade struct {
	ID string `json:"id"`
	version.Release
	Files []UpgradeFile `json:"files"`
	// From has the versions of Muster that members had at its start. One with any other has since been upgraded in another way.
	From []string `json:"from"`
	UpgradeOptions
	Phase   UpgradePhase `json:"phase"`
	Started time.Time    `json:"started"`
	// By is the server on which it was begun, and Backup what that took first.
	By     string `json:"by"`
	Backup string `json:"backup"`
	// Waiting is what keeps the next member from its turn, and Failure what has stopped it all.
	Waiting *finding.Finding `json:"waiting,omitempty"`
	Failure *finding.Finding `json:"failure,omitempty"`
}

// UpgradeOptions say how it goes.
type UpgradeOptions struct {
	// Batch is how many agents have their turn at once.
	Batch int  `json:"batch"`
	Drain bool `json:"drain,omitempty"`
	// Timeout holds for each drain, and for each node to become healthy.
	Timeout time.Duration `json:"timeout"`
}

// UpgradeFile is a binary, or a package that holds one.
type UpgradeFile struct {
	Arch string   `json:"arch"`
	Kind FileKind `json:"kind"`
	// Digest is the SHA-256 of the file, and Build that in the binary's stamp.
	Digest string `json:"digest"`
	Build  string `json:"build"`
	Size   int64  `json:"size"`
}

// FileKind is how a binary is wrapped.
type FileKind string

// The kinds.
const (
	Binary  FileKind = "binary"
	Tarball FileKind = "tarball"
	Deb     FileKind = "deb"
	RPM     FileKind = "rpm"
)

// UpgradePhase is how an Upgrade stands as a whole.
type UpgradePhase string

// The phases. Only while it is running does a member get a turn.
const (
	UpgradeRunning UpgradePhase = "running"
	UpgradePaused  UpgradePhase = "paused"
	UpgradeFailed  UpgradePhase = "failed"
	UpgradeAborted UpgradePhase = "aborted"
	UpgradeDone    UpgradePhase = "done"
)

// IsOpen reports whether there is an upgrade that may yet give members their turn.
func (u *Upgrade) IsOpen() bool {
	return u != nil && (u.Phase == UpgradeRunning || u.Phase == UpgradePaused)
}

// Turn is a member's part in an upgrade.
type Turn struct {
	Upgrade string `json:"upgrade"`
	Stage   Stage  `json:"stage"`
	// Reason is why the member was left out, or has failed.
	Reason *finding.Finding `json:"reason,omitempty"`
}

// Stage is how far a Turn has come.
type Stage string

// The stages. A member that has had no turn is Due.
const (
	Due        Stage = "due"
	Fetching   Stage = "fetching"
	Draining   Stage = "draining"
	Installing Stage = "installing"
	Upgraded   Stage = "upgraded"
	LeftOut    Stage = "left-out"
	Failed     Stage = "failed"
)

// IsUnderWay reports whether the turn has begun, and has not ended.
func (s Stage) IsUnderWay() bool { return s == Fetching || s == Draining || s == Installing }

// TurnOf returns the member's turn in this upgrade.
func (u *Upgrade) TurnOf(member *Member) Turn {
	turn := Turn{Upgrade: u.ID, Stage: LeftOut}
	switch {
	case member.Turn.Upgrade == u.ID:
		return member.Turn
	case member.Kubeadm:
		turn.Reason = finding.New(finding.UpgradeSkipped, "%s joined by kubeadm, and runs no Muster", member.Name).WithFix("upgrade its kubelet as kubeadm's manual says")
	case member.Muster != u.Muster && !slices.Contains(u.From, member.Muster):
		turn.Reason = finding.New(finding.UpgradeSkipped, "%s has been given Muster %s since the upgrade began", member.Name, member.Muster)
	default:
		turn.Stage = Due
	}
	return turn
}

// UnderWay returns the members whose turn in the latest upgrade has begun, and has not ended.
func (s *State) UnderWay() []*Member {
	return s.where(func(m *Member) bool {
		return m.Phase == Active && s.Cluster.Upgrade != nil && m.Turn.Upgrade == s.Cluster.Upgrade.ID && m.Turn.Stage.IsUnderWay()
	})
}

// BeginUpgrade puts one in the place of the last, unless that is in the middle of a member's turn.
func (s *State) BeginUpgrade(next Upgrade) error {
	if err := s.CheckNoTurn(); err != nil {
		return err
	}
	for _, member := range s.In(Active) {
		if !slices.Contains(next.From, member.Muster) {
			next.From = append(next.From, member.Muster)
		}
	}
	next.Phase = UpgradeRunning
	s.EditCluster(func(c *Cluster) { c.Upgrade = &next })
	return nil
}

// CheckNoTurn refuses while a member is in its turn.
func (s *State) CheckNoTurn() error {
	if busy := s.UnderWay(); len(busy) > 0 {
		return finding.New(finding.ServerBusy, "%s is being upgraded to Muster %s", busy[0].Name, s.Cluster.Upgrade.Muster).
			WithFix("abort that upgrade or let it end, and run this again once that node's turn is over")
	}
	return nil
}

// EditUpgrade replaces the upgrade by a changed copy, if it is still the one with that ID.
func (s *State) EditUpgrade(id string, change func(*Upgrade)) {
	if now := s.Cluster.Upgrade; now != nil && now.ID == id {
		changed := *now
		change(&changed)
		s.EditCluster(func(c *Cluster) { c.Upgrade = &changed })
	}
}

// SteerUpgrade pauses, resumes or aborts the upgrade. Doing so twice is no mistake.
func (s *State) SteerUpgrade(to UpgradePhase) error {
	now := s.Cluster.Upgrade
	switch {
	case now == nil:
		return finding.New(finding.NotFound, "no upgrade has been begun in this cluster").WithFix("begin one by giving the command a file")
	case !now.IsOpen() && now.Phase != to && (now.Phase != UpgradeFailed || to != UpgradeAborted):
		return finding.New(finding.NotFound, "the upgrade to Muster %s is over: its state is %s", now.Muster, now.Phase).WithFix("begin another by giving the command a file")
	}
	s.EditUpgrade(now.ID, func(u *Upgrade) { u.Phase, u.Waiting = to, nil })
	return nil
}

// Advance moves a member's turn on. A failure stops the upgrade, and once that has stopped, a member that has not begun to install
// goes back to being Due. It returns the stage that the member then has.
func (s *State) Advance(id string, turn Turn) Stage {
	now := s.Cluster.Upgrade
	if now == nil || now.ID != turn.Upgrade || s.Members[id] == nil {
		return Due
	}
	if now.Phase != UpgradeRunning && turn.Stage.IsUnderWay() {
		turn.Stage = Due
	}
	s.Edit(id, func(m *Member) { m.Turn = turn })
	if turn.Stage == Failed && now.IsOpen() {
		s.EditUpgrade(now.ID, func(u *Upgrade) { u.Phase, u.Failure, u.Waiting = UpgradeFailed, turn.Reason, nil })
	}
	return turn.Stage
}
