package state_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestDamageIsNamedAndLeftAlone(t *testing.T) {
	own, foreign := newServer(), newServer()
	edited := func(change func(*state.Membership)) string {
		membership := *own.Membership
		change(&membership)
		return testkit.JSON(membership)
	}
	const key, membership, deleted = "node.key", "membership.json", "deleted"
	for name, c := range map[string]struct{ file, text string }{
		"no key":              {key, deleted},
		"empty key":           {key, ""},
		"another node's key":  {key, string(foreign.Key.PEM())},
		"half a membership":   {membership, testkit.JSON(own.Membership)[:100]},
		"an empty membership": {membership, "{}"},
		"foreign authorities": {membership, edited(func(m *state.Membership) { m.Authorities = foreign.Membership.Authorities })},
		"no pod range":        {membership, edited(func(m *state.Membership) { m.Self.PodCIDRs = nil })},
		"a path for its name": {membership, edited(func(m *state.Membership) { m.Self.Name = "../x" })},
	} {
		t.Run(name, func(t *testing.T) {
			paths := own.installed(t)
			if put(t, paths.InData(c.file), c.text); c.text == deleted {
				testkit.OK(t, os.Remove(paths.InData(c.file)))
			}
			before := contents(paths.Data)
			_, err := paths.LoadIdentity()
			testkit.Code(t, err, finding.StateDamaged)
			testkit.Contains(t, err.Error(), paths.InData(c.file))
			testkit.Equal(t, contents(paths.Data), before)
		})
	}
}

func TestKeyAloneIsAJoinToResume(t *testing.T) {
	paths, key := newPaths(t), pki.NewKey()
	put(t, paths.Key(), string(key.PEM()))
	identity := testkit.Must(paths.LoadIdentity())
	testkit.Equal(t, identity.Key.PublicDER(), key.PublicDER())
	testkit.Equal(t, identity.Membership, nil)
}

func TestForeignAuthorityIsNeverMixedIn(t *testing.T) {
	own, foreign := newServer(), newServer()
	ownStamp, foreignStamp := own.Membership.Stamp(), foreign.Membership.Stamp()
	paths := own.installed(t)
	testkit.OK(t, newPaths(t).CheckAuthorities(nil, nil))
	testkit.OK(t, paths.CheckAuthorities(own.Membership, nil))
	testkit.OK(t, paths.CheckAuthorities(nil, &ownStamp))
	testkit.Code(t, paths.CheckAuthorities(nil, nil), finding.StateOtherCluster)
	testkit.Code(t, paths.CheckAuthorities(nil, &foreignStamp), finding.StateOtherCluster)
	for _, purpose := range pki.Purposes {
		paths := own.installed(t)
		put(t, filepath.Join(paths.PKI(), purpose.CertificateFile()), foreign.Membership.Authorities[purpose])
		err := paths.CheckAuthorities(own.Membership, nil)
		testkit.Code(t, err, finding.StateOtherCluster)
		testkit.Contains(t, finding.From(err).Text(), purpose.CertificateFile(), ownStamp.ClusterID, foreignStamp.ClusterID)
	}
}

func TestPeersAreACacheOfOneCluster(t *testing.T) {
	paths, peers := newPaths(t), []roster.Peer{newServer().Membership.Self}
	testkit.OK(t, paths.SavePeers("ours", peers))
	testkit.Equal(t, paths.LoadPeers("ours"), peers)
	testkit.Equal(t, paths.LoadPeers("theirs"), nil)
	put(t, paths.Peers(), "{")
	testkit.Equal(t, paths.LoadPeers("ours"), nil)
}

func TestSecondCopyStandsInForADamagedFile(t *testing.T) {
	own := newServer()
	for _, file := range []string{"node.key", "membership.json"} {
		paths := own.installed(t)
		testkit.OK(t, errors.Join(paths.SaveKey(own.Identity), paths.SaveMembership(own.Membership)))
		whole := contents(paths.Data)
		put(t, paths.InData(file), "\x00\x00\x00")
		identity := testkit.Must(paths.LoadIdentity())
		testkit.OK(t, errors.Join(paths.SaveKey(identity), paths.SaveMembership(identity.Membership)))
		testkit.Equal(t, contents(paths.Data), whole)
	}
}
