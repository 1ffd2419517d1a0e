package keys

import (
	"context"
	"slices"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/pki"
	"muster/internal/roster"
)

// authorityNotice is how long before its end an authority is a finding.
const authorityNotice = 365 * 24 * time.Hour

// warn reports what no loop can mend: keys that others know, and credentials that do not renew themselves.
func (r *Ring) warn(context.Context) error {
	members, now := r.Roster.Latest.Get(), clock.Now()
	r.Env.Board.Set("authorities' end", authoritiesEnding(r.Trust.Authorities(), now).OrNil())
	ending := slices.DeleteFunc(members.EndingKubeconfigs(now), func(record *roster.Kubeconfig) bool {
		return record.Server != "" && !kube.KubeconfigInUse(r.Node.Paths, record.ID)
	})
	r.Env.Board.Set("kubeconfigs' end", kubeconfigsEnding(ending).OrNil())
	r.Env.Board.Set("exposure", members.Cluster.Keys.Exposure().OrNil())
	return nil
}

func authoritiesEnding(authorities pki.Bundles, now time.Time) *finding.Finding {
	for _, purpose := range pki.Purposes {
		if certificate, err := pki.ParseCertificate([]byte(authorities[purpose])); err == nil && certificate.NotAfter.Sub(now) < authorityNotice {
			return finding.New(finding.CertificateExpiring, "the cluster's authorities end at %s", clock.Stamp(certificate.NotAfter)).
				WithFix("on a server, run %s", finding.Command("muster", "certs", "rotate-ca"))
		}
	}
	return nil
}

func kubeconfigsEnding(ending []*roster.Kubeconfig) *finding.Finding {
	if len(ending) == 0 {
		return nil
	}
	const mostShown = 8
	f := finding.New(finding.CertificateExpiring, "a kubeconfig that was handed out ends soon")
	for _, record := range ending[:min(len(ending), mostShown)] {
		whose := record.User
		if record.Server != "" {
			whose = "a copy of the file on " + record.Server
		}
		f = f.With(record.ID, "%s, until %s", whose, clock.Stamp(record.Expires))
	}
	return f.WithFix("hand out a new one; then, on a server, run %s", finding.Command("muster", "kubeconfig", "revoke", ending[0].ID))
}
