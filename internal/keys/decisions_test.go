package keys

import (
	"testing"
	"time"

	"muster/internal/api"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestAuthoritiesAreAFindingAYearAhead(t *testing.T) {
	authorities := pki.BundlesOf(pki.NewSigners(rostertest.ClusterID, rostertest.Epoch))
	end := authorities.Certificates(pki.ServerCA)[0].NotAfter
	testkit.Equal(t, authoritiesEnding(authorities, end.AddDate(0, -13, 0)), nil)
	testkit.Equal(t, authoritiesEnding(authorities, end.AddDate(0, -11, 0)).Commands(), []string{"muster certs rotate-ca"})
}

func TestCopyOfTheAdminKubeconfigLastsAYear(t *testing.T) {
	const day = 24 * time.Hour
	made := rostertest.Epoch
	record := &roster.Kubeconfig{Signers: pki.FirstID, Created: made, Expires: made.Add(api.UserLifetime + adminRefresh)}
	for age, want := range map[time.Duration]bool{-10 * time.Hour: false, 0: true, 29 * day: true, 31 * day: false} {
		testkit.Equal(t, adminKubeconfigIsFresh(record, roster.Keys{}, made.Add(age)), want)
	}
	testkit.Equal(t, adminKubeconfigIsFresh(record, roster.Keys{Signing: roster.Rotation{Current: "new"}}, made), false)
}
