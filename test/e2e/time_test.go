//go:build e2e && long

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/pki"
	"muster/test/harness"
	"muster/test/obstacle"
)

// wantRenewed waits until every certificate of the host has been replaced by one that ends after the moment.
func wantRenewed(c *harness.Cluster, h *harness.Host, after time.Time) {
	c.Within(time.Until(after)+harness.Patience, h.Name+" has certificates that outlast "+after.String(), func() error {
		leaves, _ := certificatesOf(c, h, "list")
		if i := slices.IndexFunc(leaves, func(leaf certificate) bool { return !leaf.NotAfter.After(after) }); i >= 0 {
			return fmt.Errorf("it has %+v", leaves[i])
		}
		return nil
	})
}

// lastEnd is when the hosts' last certificate ends.
func lastEnd(c *harness.Cluster, hosts ...*harness.Host) (end time.Time) {
	for _, h := range hosts {
		leaves, _ := certificatesOf(c, h, "list")
		if last := slices.MaxFunc(leaves, func(a, b certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter; last.After(end) {
			end = last
		}
	}
	return end
}

// switchOffUntilExpired waits by what the disks say, so a renewal in the last moment counts too.
func switchOffUntilExpired(c *harness.Cluster, hosts ...*harness.Host) {
	for _, h := range hosts {
		h.PowerOff()
	}
	for _, h := range hosts {
		c.Eventually("every certificate of "+h.Name+" has expired", func() error {
			for _, credential := range slices.Concat(kube.NodeCredentials, kube.ServerCredentials) {
				data, _ := h.Lab.ReadFile("/var/lib/muster/certs/" + string(credential) + ".crt")
				if certificate, err := pki.ParseCertificate(data); err == nil && time.Now().Before(certificate.NotAfter) {
					return fmt.Errorf("%s lasts until %s", credential, certificate.NotAfter)
				}
			}
			return nil
		})
	}
}

func TestCertificateLifetimes(t *testing.T) {
	const lifetime = 45 * time.Second
	c := startQuickly(t, lab.IPv4, "--cert-lifetime", lifetime.String())
	s1, a1 := c.On("s1"), c.Agent("a1")

	c.Run("run for several certificate lifetimes", func(t *testing.T, c *harness.Cluster) {
		pod, components := c.WantPodRuns(a1), slices.Concat(s1.Status().Components, a1.Status().Components)
		ready, err := readinessOf(c, "a1")
		c.Must(err)
		writes, began := c.KeepWriting(a1), time.Now()
		for lifetimes := range 3 {
			for _, h := range []*harness.Host{s1, a1} {
				wantRenewed(c, h, began.Add(time.Duration(lifetimes+2)*lifetime))
			}
			// An ordinary client: kubectl, which needs the API server's credential for the kubelet too.
			c.Must(c.Exec(pod.Name(), "workload", "api", "/api").Err())
		}
		c.WantPodRuns(a1)
		writes.WantNoneLost()
		wantUndisturbed(t, c, pod)
		if now, err := readinessOf(c, "a1"); err != nil || now != ready {
			t.Errorf("the Node was %+v, and is %+v: %v", ready, now, err)
		}
		if now := slices.Concat(s1.Status().Components, a1.Status().Components); !slices.Equal(now, components) {
			t.Errorf("the components were %+v, and are %+v", components, now)
		}
		for _, h := range []*harness.Host{s1, a1} {
			if complaints := h.Shell(`grep -rhiw -e unauthorized -e "certificate has expired" /var/lib/muster/logs || true`); complaints != "" {
				t.Errorf("a component on %s was refused:\n%s", h.Name, complaints)
			}
		}
	})
	for name, hosts := range map[string][]*harness.Host{"a node": {a1}, "the whole cluster": {a1, s1}} {
		c.Run(name+" is off until every certificate has expired", func(_ *testing.T, c *harness.Cluster) {
			switchOffUntilExpired(c, hosts...)
			for _, h := range hosts {
				h.Boot()
			}
			s1.WantReady()
			a1.WantReady()
			wantPodReachesAPI(c, c.WantPodRuns(a1))
		})
	}
}

func TestClusterCreatedUnderAFastClock(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	s1.WriteFile(obstacle.ClockFile, "10h", 0o600)
	c.Must(cluster.AddImage(s1.Lab, harness.Workload(t)))
	s1.StartWith([]string{obstacle.WrongClock}, "server")
	c.Eventually("the API's certificate is issued", func() error { return s1.Run("test", "-s", "/var/lib/muster/certs/kube-apiserver.crt").Err() })
	if end := lastEnd(c, s1); time.Until(end) < 30*24*time.Hour+9*time.Hour {
		t.Fatalf("the certificates are not from the future: they end at %s", end)
	}
	s1.WriteFile(obstacle.ClockFile, "0s", 0o600)
	s1.WantLog("the clock was set back by 10 hours")
	// A command waits out the restart.
	s1.Output("muster", "token", "list")
	s1.WantReady()
	wantPodReachesAPI(c, c.WantPodRuns(s1))
	c.Agent("a1", harness.NoPods).WantJoined()
	s1.WantWell()
}

func TestAuthoritiesAreWarnedOfBeforeTheyEnd(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	const nineteenAndAHalfYears = "-170900h"
	s1.WriteFile(obstacle.ClockFile, nineteenAndAHalfYears, 0o600)
	s1.StartWith([]string{obstacle.WrongClock}, "server", harness.NoPods)
	c.Eventually("the API's certificate is issued", func() error { return s1.Run("test", "-s", "/var/lib/muster/certs/kube-apiserver.crt").Err() })
	s1.WriteFile(obstacle.ClockFile, "0s", 0o600)
	s1.WantReady()
	s1.WantFixWorks(s1.WantFinding(finding.CertificateExpiring, "authorities end"), harness.Fix{})
	c.Agent("a1", harness.NoPods).WantJoined()
}

func TestKubeconfigCopyIsWarnedOfBeforeItEnds(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	s1.WriteFile(obstacle.ClockFile, "0s", 0o600)
	s1.StartWith([]string{obstacle.WrongClock}, "server", harness.NoPods)
	s1.WantReady()
	s1.WriteFile(workFolder+"copy", s1.ReadFile("/etc/muster/kubeconfig"), 0o600)
	// The clock is the supervisor's alone, so the API would take renewed certificates for future ones. These are held in place.
	s1.Shell(`cd /var/lib/muster/certs; for file in kube-apiserver.crt supervisor.crt; do mount --bind -o ro "$file" "$file"; done`)
	s1.WriteFile(obstacle.ClockFile, "9000h", 0o600)
	// Any change of the roster brings the gate up to date at once.
	s1.Token(cluster.Agent)
	c.Eventually("kubectl warns", func() error {
		if result := kubectlWith(s1, workFolder+"copy")("get", "namespaces"); !strings.Contains(result.Stderr, "this kubeconfig ends at") {
			return fmt.Errorf("it printed %s", result.Output())
		}
		return nil
	})
	s1.WantFinding(finding.CertificateExpiring, "a copy of the file on s1")
}
