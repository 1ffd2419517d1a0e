//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/harness"
	"muster/test/registry"
	"muster/test/workload/image"
)

const registriesFile = "/etc/muster/registries.yaml"

func TestRegistries(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	c.Must(registry.Announce(c.Host("reg").Lab, s1.Lab))
	s1.Found()
	s1.WantReady()
	before := s1.Status().Components
	c.Run("credentials and certificates are taken up", credentialsAreTakenUp)
	c.Run("mirrors come first, and get only their own credentials", mirrorsComeFirst)
	c.Run("a pod's secret works beside the node's", podSecretWorks)
	if after := s1.Status().Components; !slices.Equal(before, after) {
		t.Errorf("components restarted: %+v became %+v", before, after)
	}
	c.Run("a broken file leaves the last good settings", brokenFileKeepsSettings)
}

// startRegistry starts one that s1 can resolve.
func startRegistry(t *testing.T, c *harness.Cluster, options registry.Options) *registry.Registry {
	r := registry.Start(t, c.On("reg").Lab, options)
	r.Introduce(c.On("s1").Lab)
	return r
}

// pushTiny stores an image that can be pulled but not run.
func pushTiny(c *harness.Cluster, r *registry.Registry, reference string) string {
	tiny, err := random.Image(4096, 2)
	c.Must(err)
	config, err := tiny.ConfigFile()
	c.Must(err)
	tiny, err = mutate.ConfigFile(tiny, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: config.RootFS})
	c.Must(err)
	return r.PushImage(tiny, reference)
}

func wantPull(c *harness.Cluster, on *harness.Host, args ...string) {
	c.Eventually("the pull of "+args[len(args)-1]+" works", func() error { return on.Muster(append([]string{"crictl", "pull"}, args...)...).Err() })
}

func wantPullFails(c *harness.Cluster, on *harness.Host, why string, args ...string) {
	c.Eventually("the pull fails with "+why, func() error {
		if result := on.Muster(append([]string{"crictl", "pull"}, args...)...); result.Code == 0 || !strings.Contains(result.Output(), why) {
			return errors.New(result.Output())
		}
		return nil
	})
}

func credentialsAreTakenUp(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	basic := startRegistry(t, c, registry.Options{Login: registry.Basic, ClientCertificate: true})
	token := startRegistry(t, c, registry.Options{Login: registry.Token})
	identity := startRegistry(t, c, registry.Options{Login: registry.Token})
	plain := startRegistry(t, c, registry.Options{Login: registry.Basic, PlainHTTP: true})
	mutual := startRegistry(t, c, registry.Options{ClientCertificate: true})
	unverified := startRegistry(t, c, registry.Options{})
	first := pushTiny(c, token, "team/first:1")
	wantPullFails(c, s1, "unknown authority", first)

	s1.WriteFile(registriesFile, fmt.Sprintf("mirrors:\n  %q:\n    endpoint: [%q]\nconfigs:\n", plain.Host, plain.URL())+
		basic.Entry()+token.Entry()+plain.Entry()+mutual.Entry()+identity.EntryWith("{identity_token: "+identity.IdentityToken+"}")+
		"  '*':\n    tls:\n      insecure_skip_verify: true\n", 0o600)
	wantPull(c, s1, first)
	for _, r := range []*registry.Registry{basic, token, identity, plain, mutual, unverified} {
		wantPull(c, s1, pushTiny(c, r, "team/app:1"))
	}

	forwarder := regexp.MustCompile(`http://127[^"']+`).FindString(s1.ReadFile("/run/muster/registries/hosts/" + token.Host + "/hosts.toml"))
	if _, err := s1.Get(forwarder + "/team/app/manifests/1"); err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("a process without the key asks the forwarder at %q, and gets %v", forwarder, err)
	}
	for _, secret := range []string{token.Password, identity.IdentityToken} {
		holders := s1.Shell(`find /run/muster /var/lib/muster/logs /var/lib/muster/containerd/*.json -type f -size -4096k \( -perm /o=r -o -path '*/logs/*' \) \
			-exec grep -lF -e "$1" {} + || true`, secret)
		if holders != "" || strings.Contains(s1.Log(), secret) {
			t.Errorf("a secret is in the supervisor's log, or in %q", holders)
		}
	}

	s1.WriteFile(registriesFile, "configs:\n"+token.EntryWith("{username: robot, password: stale}"), 0o600)
	wantPullFails(c, s1, "refuses the credentials in registries.yaml", first)
	s1.Output("rm", registriesFile)
	wantPullFails(c, s1, "unknown authority", first)
}

func wantOnlyPassword(t *testing.T, r *registry.Registry, own string) {
	t.Helper()
	if len(r.Requests()) == 0 {
		t.Errorf("%s was never asked", r.Host)
	}
	for _, request := range r.Requests() {
		if request.Password != "" && request.Password != own {
			t.Errorf("%s was given another's password for %s", r.Host, request.URI)
		}
	}
}

func mirrorsComeFirst(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	origin := startRegistry(t, c, registry.Options{Login: registry.Token})
	mirror := startRegistry(t, c, registry.Options{Login: registry.Token})
	stranger := startRegistry(t, c, registry.Options{Login: registry.Basic, PlainHTTP: true})
	everything := startRegistry(t, c, registry.Options{PlainHTTP: true})
	s1.WriteFile(registriesFile, fmt.Sprintf(`mirrors:
  %q:
    endpoint: ["http://%s", %q, %q]
    rewrite:
      "^team/(.*)": "cache/$1"
  "*":
    endpoint: ["http://%s"]
configs:
`, origin.Host, c.On("reg").At(1), stranger.URL(), mirror.URL(), everything.Address)+origin.Entry()+mirror.Entry(), 0o600)

	pushTiny(c, mirror, "cache/mirrored:1")
	wantPull(c, s1, origin.Host+"/team/mirrored:1")
	if asked := origin.Requests(); len(asked) > 0 {
		t.Errorf("the registry was asked although a mirror had the image: %+v", asked)
	}
	wantPull(c, s1, pushTiny(c, origin, "team/unmirrored:1"))
	wantPull(c, s1, "--creds", origin.Username+":"+origin.Password, pushTiny(c, origin, "team/secret:1"))
	wantOnlyPassword(t, mirror, mirror.Password)
	wantOnlyPassword(t, stranger, "")

	pushTiny(c, everything, "team/any:1")
	wantPull(c, s1, "elsewhere.test/team/any:1")
	if first := everything.Requests()[0].URI; first != "/v2/team/any/manifests/1?ns=elsewhere.test" {
		t.Errorf("the mirror for every registry was first asked for %s", first)
	}
}

func podSecretWorks(t *testing.T, c *harness.Cluster) {
	s1, r := c.On("s1"), startRegistry(t, c, registry.Options{Login: registry.Token})
	name := r.PushArchive(harness.Workload(t), "team/app:1")
	s1.WriteFile(registriesFile, "configs:\n"+r.EntryWith("{username: robot, password: stale}"), 0o600)
	wantPullFails(c, s1, "refuses the credentials", name)

	pod := image.Object{"metadata": image.Object{"name": "private", "labels": image.Object{"app": "private"}}, "spec": image.Object{
		"imagePullSecrets": []image.Object{putPullSecret(c, r)}, "containers": []image.Object{{"name": "app", "image": name}},
	}}
	c.Eventually("the pod is admitted", func() error { return c.Call(http.MethodPost, "/api/v1/namespaces/default/pods", pod, nil) })
	c.Eventually("the pod runs", func() error {
		pods, err := c.Pods("private")
		if err != nil {
			return err
		}
		return pods[0].Ready()
	})
}

func brokenFileKeepsSettings(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	old := startRegistry(t, c, registry.Options{Login: registry.Basic})
	added := startRegistry(t, c, registry.Options{Login: registry.Token})
	good := "configs:\n" + old.Entry() + added.Entry()
	s1.WriteFile(registriesFile, "configs:\n"+old.Entry(), 0o600)
	wantPull(c, s1, pushTiny(c, old, "before:1"))

	s1.WriteFile(registriesFile, strings.Replace(good, "password", "pasword", 1), 0o600)
	broken := s1.WantFinding(finding.ConfigInvalid, registriesFile+":3", "did you mean password?")
	if strings.Contains(broken.Text(), old.Password) {
		t.Errorf("the finding quotes the password:\n%s", broken.Text())
	}
	wantPull(c, s1, pushTiny(c, added, "meanwhile:1"))

	s1.Output("rm", old.CAFile())
	s1.Stop()
	s1.Output("rm", "-r", "/run/muster/registries")
	s1.Restart()
	wantPull(c, s1, pushTiny(c, old, "restarted:1"))

	s1.WriteFile(registriesFile, good, 0o600)
	broken = s1.WantFinding(finding.ConfigInvalid, registriesFile+":5", old.CAFile(), "no such file")
	s1.WriteFile(old.CAFile(), old.CA, 0o644)
	s1.WantCleared(broken)
}
