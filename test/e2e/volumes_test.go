//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

const (
	claimsPath     = "/api/v1/namespaces/default/persistentvolumeclaims"
	volumesPath    = "/api/v1/persistentvolumes"
	classesPath    = "/apis/storage.k8s.io/v1/storageclasses"
	claimUsersPath = "/api/v1/namespaces/default/pods"
	volumesFolder  = "/var/lib/muster/storage"
)

// localVolume is a claim of the default namespace that has been bound.
type localVolume struct{ claim, name, directory string }

func makeClaim(c *harness.Cluster, name string, spec image.Object) {
	whole := image.Object{"accessModes": []string{"ReadWriteOnce"}, "resources": image.Object{"requests": image.Object{"storage": "1Gi"}}}
	for key, value := range spec {
		whole[key] = value
	}
	c.Must(c.Call(http.MethodPost, claimsPath, image.Object{"metadata": image.Object{"name": name}, "spec": whole}, nil))
}

// startClaimUser has the scheduler place a pod that is named after its claim, and does not run as root.
// With no host, only the volume says where.
func startClaimUser(c *harness.Cluster, claim string, on *harness.Host) {
	user := image.Pod{Name: claim}
	if on != nil {
		user.ScheduledOn = on.Name
	}
	pod := user.Manifest()
	spec := pod["spec"].(image.Object)
	spec["securityContext"] = image.Object{"runAsUser": 1234, "runAsGroup": 1234}
	spec["volumes"] = []image.Object{{"name": "data", "persistentVolumeClaim": image.Object{"claimName": claim}}}
	spec["containers"].([]image.Object)[0]["volumeMounts"] = []image.Object{{"name": "data", "mountPath": "/data"}}
	c.Eventually("the pod "+claim+" is admitted", func() error { return c.Call(http.MethodPost, claimUsersPath, pod, nil) })
}

func wantClaimUserRuns(c *harness.Cluster, claim string) {
	c.Eventually("the pod "+claim+" runs", func() error {
		var pod harness.Pod
		if err := c.Call(http.MethodGet, claimUsersPath+"/"+claim, nil, &pod); err != nil {
			return err
		}
		return pod.Ready()
	})
}

// fillVolume uses a claim for the first time, and has its pod write the claim's name to /data/note.
func fillVolume(c *harness.Cluster, claim string, on *harness.Host) localVolume {
	startClaimUser(c, claim, on)
	wantClaimUserRuns(c, claim)
	c.Must(c.Exec(claim, "workload", "write", "/data/note", claim).Err())
	var bound struct{ Spec struct{ VolumeName string } }
	c.Must(c.Call(http.MethodGet, claimsPath+"/"+claim, nil, &bound))
	var volume struct {
		Spec struct{ Local struct{ Path string } }
	}
	c.Must(c.Call(http.MethodGet, volumesPath+"/"+bound.Spec.VolumeName, nil, &volume))
	return localVolume{claim, bound.Spec.VolumeName, volume.Spec.Local.Path}
}

func (v localVolume) wantReadable(t *testing.T, c *harness.Cluster) {
	t.Helper()
	wantClaimUserRuns(c, v.claim)
	if read := c.Exec(v.claim, "workload", "read", "/data/note"); read.Stdout != v.claim {
		t.Fatalf("the pod %s reads %q from its volume", v.claim, read.Output())
	}
}

func (v localVolume) wantKept(t *testing.T, on *harness.Host) {
	t.Helper()
	if note := on.ReadFile(v.directory + "/note"); note != v.claim {
		t.Fatalf("%s holds %q", v.directory, note)
	}
}

func (v localVolume) dropPod(c *harness.Cluster) {
	c.Must(c.Call(http.MethodDelete, claimUsersPath+"/"+v.claim+"?gracePeriodSeconds=0", nil, nil))
}

func (v localVolume) dropClaim(c *harness.Cluster) {
	v.dropPod(c)
	c.Must(c.Call(http.MethodDelete, claimsPath+"/"+v.claim, nil, nil))
}

// wantDeleted waits until the volume is gone, and its directory has been set aside.
func (v localVolume) wantDeleted(t *testing.T, c *harness.Cluster, on *harness.Host) {
	t.Helper()
	c.WantNotFound(volumesPath + "/" + v.name)
	if on.Has(v.directory) || !on.Has(v.waitingAt()) {
		t.Fatalf("%s on %s has not moved to %s", v.directory, on.Name, v.waitingAt())
	}
}

func (v localVolume) waitingAt() string {
	return filepath.Join(filepath.Dir(v.directory), ".deleted", filepath.Base(v.directory))
}

func (v localVolume) wantErased(c *harness.Cluster, on *harness.Host) {
	c.Eventually("nothing is left of "+v.name, func() error {
		if left := on.Output("find", filepath.Dir(v.directory), "-name", "*"+v.name+"*"); left != "" {
			return errors.New("there is " + left)
		}
		return nil
	})
}

func wantEventAbout(c *harness.Cluster, name, mention string) {
	c.Eventually("an Event about "+name+" mentions "+mention, func() error {
		type event struct{ Message string }
		var events struct{ Items []event }
		err := c.Call(http.MethodGet, "/api/v1/events?fieldSelector="+url.QueryEscape("involvedObject.name="+name), nil, &events)
		if err == nil && !slices.ContainsFunc(events.Items, func(e event) bool { return strings.Contains(e.Message, mention) }) {
			err = fmt.Errorf("there are %q", events.Items)
		}
		return err
	})
}

func wantDefaultClass(c *harness.Cluster, want string) {
	c.Eventually("the one default class is "+want, func() error {
		var classes struct {
			Items []struct {
				Metadata struct {
					Name        string
					Annotations map[string]string
				}
			}
		}
		err := c.Call(http.MethodGet, classesPath, nil, &classes)
		var defaults []string
		for _, class := range classes.Items {
			if class.Metadata.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" {
				defaults = append(defaults, class.Metadata.Name)
			}
		}
		if err == nil && !slices.Equal(defaults, []string{want}) {
			err = fmt.Errorf("the defaults are %q", defaults)
		}
		return err
	})
}

// TestVolumesAndMetrics has both on one cluster, since usage takes two readings to appear.
func TestVolumesAndMetrics(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods, "--metrics-address", ":9100")
	a1 := c.Agent("a1", "--metrics-address", ":9100")
	// As behind NAT, only the tunnel leads to the kubelet.
	a1.Nft(`table inet closed { chain input { type filter hook input priority 0; iifname != "lo" tcp dport 10250 drop; }; }`)
	wantDefaultClass(c, "local-path")
	makeClaim(c, "first", nil)
	first := fillVolume(c, "first", nil)

	c.Run("a claim gets a directory on its pod's node", func(t *testing.T, _ *harness.Cluster) {
		if want := volumesFolder + "/" + first.name + "_default_first"; first.directory != want {
			t.Errorf("the directory is %s, want %s", first.directory, want)
		}
		first.wantKept(t, a1)
	})
	c.Run("what a directory cannot be is refused", func(_ *testing.T, c *harness.Cluster) {
		makeClaim(c, "block", image.Object{"volumeMode": "Block"})
		makeClaim(c, "shared", image.Object{"accessModes": []string{"ReadWriteMany"}})
		wantEventAbout(c, "block", "cannot have volumeMode Block")
		wantEventAbout(c, "shared", "cannot be ReadWriteMany")
	})
	c.Run("a hand-made volume deletes nothing", func(t *testing.T, c *harness.Cluster) {
		const name = "pvc-00000000-0000-0000-0000-000000000000"
		elsewhere := "/var/lib/elsewhere/" + name + "_default_other"
		a1.Shell(`mkdir -p "$1"; echo precious > "$1/note"`, elsewhere)
		for volume, path := range map[string]string{"other": first.directory, name: elsewhere} {
			c.Must(c.Call(http.MethodPost, volumesPath, releasedVolume(volume, path, a1.Name), nil))
		}
		wantEventAbout(c, "other", "not a directory that Muster made")
		wantEventAbout(c, name, "has never kept volumes in")
		first.wantKept(t, a1)
		if !a1.Has(elsewhere + "/note") {
			t.Errorf("%s was deleted", elsewhere)
		}
	})
	c.Run("kubectl top shows nodes and pods", func(_ *testing.T, c *harness.Cluster) { wantUsage(c, "a1", "first") })
	c.Run("usage is for those who may see it", usageNeedsPermission)
	c.Run("Prometheus reads Muster's own figures", func(t *testing.T, c *harness.Cluster) { ownFigures(t, c, s1, a1) })
	c.Run("a user's class is served, and may be the default", func(t *testing.T, c *harness.Cluster) {
		c.Must(c.Call(http.MethodPost, classesPath, image.Object{
			"metadata":    image.Object{"name": "kept", "annotations": image.Object{"storageclass.kubernetes.io/is-default-class": "true"}},
			"provisioner": "rancher.io/local-path", "reclaimPolicy": "Retain", "volumeBindingMode": "WaitForFirstConsumer",
		}, nil))
		makeClaim(c, "retained", image.Object{"storageClassName": "kept"})
		retained := fillVolume(c, "retained", a1)
		wantDefaultClass(c, "kept")
		retained.dropClaim(c)
		c.Must(c.Call(http.MethodDelete, volumesPath+"/"+retained.name, nil, nil))
		c.WantNotFound(volumesPath + "/" + retained.name)
		retained.wantKept(t, a1)
	})
	c.Run("a lost directory is a finding, and is not made again", func(t *testing.T, c *harness.Cluster) {
		first.dropPod(c)
		a1.Shell(`mv "$1" /var/lib/saved`, first.directory)
		startClaimUser(c, first.claim, nil)
		wantEventAbout(c, first.claim, "does not exist")
		missing := a1.WantFinding(finding.VolumeMissing, "default/first", first.directory)
		wantFigure(c, a1, `muster_findings{code="volume-missing",severity="warning"} 1`)
		if a1.Has(first.directory) {
			t.Fatal("the directory was made again")
		}
		// No pod can see the data where the fix has it copied.
		_, staged, _ := strings.Cut(missing.Fix, "under the name ")
		staged, _, _ = strings.Cut(staged, ",")
		a1.Output("cp", "-a", "/var/lib/saved", staged)
		a1.WantFixWorks(missing, harness.Fix{})
		first.wantReadable(t, c)
	})
	c.Run("a deleted volume waits, and can be had back", func(t *testing.T, c *harness.Cluster) {
		first.dropClaim(c)
		first.wantDeleted(t, c, a1)
		testkit.Contains(t, s1.Output("muster", "volume", "deleted"), "default/first", "a1", first.name)
		testkit.Contains(t, s1.Output("muster", "volume", "undelete", "default/first"), "make that claim again")
		// Kubernetes alone would not bind a claim that asks for more than the volume had.
		makeClaim(c, first.claim, image.Object{"resources": image.Object{"requests": image.Object{"storage": "5Gi"}}})
		startClaimUser(c, first.claim, nil)
		first.wantReadable(t, c)
		testkit.Omits(t, s1.Output("muster", "volume", "deleted"), first.name)
	})
}

// releasedVolume passes for one of the provisioner's, whose claim is gone.
func releasedVolume(name, path, node string) image.Object {
	onNode := image.Object{"matchExpressions": []image.Object{{"key": "kubernetes.io/hostname", "operator": "In", "values": []string{node}}}}
	return image.Object{
		"metadata": image.Object{"name": name, "annotations": image.Object{"pv.kubernetes.io/provisioned-by": "rancher.io/local-path"}},
		"spec": image.Object{
			"storageClassName": "local-path", "persistentVolumeReclaimPolicy": "Delete", "accessModes": []string{"ReadWriteOnce"}, "capacity": image.Object{"storage": "1Gi"},
			"claimRef": image.Object{"namespace": "default", "name": "gone", "uid": "gone"}, "local": image.Object{"path": path},
			"nodeAffinity": image.Object{"required": image.Object{"nodeSelectorTerms": []image.Object{onNode}}},
		},
	}
}
