package roster

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"muster/internal/finding"
	"muster/internal/pki"
)

// Keys says which of the cluster's keys are in use. The keys themselves are never in etcd.
type Keys struct {
	// Serial rises with each step of a rotation. Members say which one they have applied.
	Serial     int      `json:"serial,omitempty"`
	Signing    Rotation `json:"signing,omitzero"`
	Encryption Rotation `json:"encryption,omitzero"`
	// Authorities is empty until the first rotation, before which nodes keep those that they joined with.
	Authorities pki.Bundles `json:"authorities,omitempty"`
	// Succession leads from earlier server CAs to the one that signs: see pki.Succeed.
	Succession string `json:"succession,omitempty"`
}

// NoSerial is below every real one.
const NoSerial = -1

// Step is how far a rotation has come. Members at two neighbouring steps work
// together, so the next is taken only when all have applied the last.
type Step string

// The steps, in order.
const (
	// Trust has everyone accept the new key, which nobody uses yet.
	Trust Step = "trust"
	// Use has servers sign or encrypt with it.
	Use Step = "use"
	// Refresh replaces what the old key made: pods' tokens, or stored Secrets.
	Refresh Step = "refresh"
	// Retire has everyone forget the old key.
	Retire Step = "retire"
	// Settled is the state between rotations.
	Settled Step = ""
)

// Steps lists those of one rotation.
var Steps = []Step{Trust, Use, Refresh, Retire}

// mostRemembered bounds a Rotation's lists.
const mostRemembered = 32

// Rotation is the state of one kind of key. Its zero value is that of a new cluster.
type Rotation struct {
	// Current is empty for the first key: read it by InUse.
	Current string `json:"current,omitempty"`
	// Other is the key that is accepted besides: first the new one, then the old.
	Other string `json:"other,omitempty"`
	Step  Step   `json:"step,omitempty"`
	// Since is when the step began, or the last rotation ended.
	Since time.Time `json:"since,omitzero"`
	// Grace is how long pods get to read their new tokens.
	Grace time.Duration `json:"grace,omitempty"`
	// Retired keys are deleted from servers' disks.
	Retired []string `json:"retired,omitempty"`
	// Exposed names the removed servers that know the newest key, and Clearing those that know only the one on its way out.
	Exposed  []string `json:"exposed,omitempty"`
	Clearing []string `json:"clearing,omitempty"`
}

// InUse is the ID of the key that signs or encrypts.
func (r Rotation) InUse() string { return cmp.Or(r.Current, pki.FirstID) }

// Accepted lists the keys that verify or decrypt, the one in use first.
func (r Rotation) Accepted() []string {
	if r.Other == "" {
		return []string{r.InUse()}
	}
	return []string{r.InUse(), r.Other}
}

// Needed is Accepted, less a new key that nothing has been made with yet.
func (r Rotation) Needed() []string {
	if r.Step == Trust {
		return []string{r.InUse()}
	}
	return r.Accepted()
}

// Everywhere is the ID of the newest key that every server is known to use.
func (r Rotation) Everywhere() string {
	if r.Step == Use {
		return r.Other
	}
	return r.InUse()
}

// Begin starts a rotation to a new key. At its first step it may be begun again,
// with another key, as when the only server that had the last one is lost.
func (r Rotation) Begin(id string, now time.Time) Rotation {
	r.Other, r.Step, r.Since = id, Trust, now
	r.Exposed, r.Clearing = nil, remember(r.Clearing, r.Exposed...)
	return r
}

// Next takes the next step.
func (r Rotation) Next(now time.Time) Rotation {
	switch r.Step {
	case Trust:
		r.Current, r.Other, r.Step = r.Other, r.InUse(), Use
	case Use:
		r.Step = Refresh
	case Refresh:
		r.Retired, r.Other, r.Step = remember(r.Retired, r.Other), "", Retire
	case Retire:
		r.Clearing, r.Grace, r.Step = nil, 0, Settled
	default:
		return r
	}
	r.Since = now
	return r
}

func remember(list []string, more ...string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(slices.Clip(list), item)
		}
	}
	return list[max(0, len(list)-mostRemembered):]
}

// Accepted lists every key that a server should have.
func (k Keys) Accepted() pki.Wanted {
	return pki.Wanted{Signers: k.Signing.Accepted(), Encryption: k.Encryption.Accepted()}
}

// Needed lists the keys that a server cannot run without.
func (k Keys) Needed() pki.Wanted {
	return pki.Wanted{Signers: k.Signing.Needed(), Encryption: k.Encryption.Needed()}
}

// WithSigning moves on to another state of the signing keys, all of which the keyring must have.
func (k Keys) WithSigning(next Rotation, keyring pki.Keyring) Keys {
	if next.InUse() != k.Signing.InUse() {
		k.Succession = pki.Succeed(keyring.Signers[k.Signing.InUse()].Authorities[pki.ServerCA], keyring.Signers[next.InUse()].Authorities[pki.ServerCA], k.Succession)
	}
	var sets []*pki.Signers
	for _, id := range next.Accepted() {
		sets = append(sets, keyring.Signers[id])
	}
	k.Serial, k.Signing, k.Authorities = k.Serial+1, next, pki.BundlesOf(sets...)
	return k
}

// WithEncryption moves on to another state of the encryption keys.
func (k Keys) WithEncryption(next Rotation) Keys {
	k.Serial, k.Encryption = k.Serial+1, next
	return k
}

// Trusted returns the authorities that a node is to trust, given those that it has.
func (k Keys) Trusted(had pki.Bundles) pki.Bundles {
	if len(k.Authorities) == 0 {
		return had
	}
	return k.Authorities
}

func (s *State) exposeKeys(server string) {
	s.EditCluster(func(c *Cluster) {
		c.Keys.Signing.Exposed = remember(c.Keys.Signing.Exposed, server)
		c.Keys.Encryption.Exposed = remember(c.Keys.Encryption.Exposed, server)
	})
}

// KeysFate is what became of the cluster's keys on a server that left.
type KeysFate string

// The fates.
const (
	KeysWiped KeysFate = "wiped"
	KeysKept  KeysFate = "kept"
)

// wipePatience is how long a server that has left may take to stop, wipe itself and say so.
const wipePatience = 3 * time.Minute

// Farewell records what a server that has left says of its keys. Only its first word counts.
func (s *State) Farewell(id string, fate KeysFate) {
	member := s.Members[id]
	if member == nil || !member.OwesFarewell() {
		return
	}
	s.Edit(id, func(m *Member) {
		told := *m.departure()
		if told.Keys = fate; m.Demotion != nil {
			m.Demotion = &told
		} else {
			m.Removal = &told
		}
	})
	if fate != KeysWiped {
		s.exposeKeys(member.Name)
	}
}

// departure is how the member has ceased to be a server of its own accord, or nil.
func (m *Member) departure() *Removal {
	if m.Demotion == nil && m.Phase == Removed && m.Role == Server && m.Removal.Reason == Left {
		return m.Removal
	}
	return m.Demotion
}

// OwesFarewell reports whether the member has done that, and has yet to say what became of its keys.
func (m *Member) OwesFarewell() bool { return m.departure() != nil && m.departure().Keys == "" }

// EndServerTokens revokes every token, and the shared secret, by which a machine could still join as a server.
func (s *State) EndServerTokens(now time.Time) {
	for id, token := range s.Tokens {
		if token.Role != Agent && token.Dead(now) == nil {
			_ = s.RevokeToken(id, now)
		}
	}
}

// Compromised reports whether a removed server knows a key of this kind that is still accepted.
func (r Rotation) Compromised() bool { return len(r.Exposed)+len(r.Clearing) > 0 }

// Exposure returns a finding while a removed server's disk may hold keys that are still accepted.
func (k Keys) Exposure() *finding.Finding {
	var servers, commands []string
	for _, kind := range []struct {
		Rotation
		command string
	}{{k.Signing, finding.Command("muster", "certs", "rotate-ca")}, {k.Encryption, finding.Command("muster", "secrets", "rotate")}} {
		if knowing := slices.Concat(kind.Exposed, kind.Clearing); len(knowing) > 0 {
			servers, commands = remember(servers, knowing...), append(commands, kind.command)
		}
	}
	if len(servers) == 0 {
		return nil
	}
	return finding.New(finding.KeysExposed, "a server that was removed may still hold the cluster's keys").
		With("removed", "%s", strings.Join(servers, ", ")).WithFix("on a server, run %s", strings.Join(commands, ", then "))
}
