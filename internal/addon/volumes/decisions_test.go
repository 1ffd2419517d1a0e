package volumes

import (
	"encoding/json"
	"strings"
	"testing"

	"muster/internal/kube"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestPlanClass(t *testing.T) {
	named := func(name string, labels, annotations map[string]string) class {
		return class{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Annotations: annotations}}
	}
	ours, isDefault := map[string]string{managedByLabel: fieldManager}, map[string]string{defaultAnnotation: "true"}
	standIn := named(className, ours, map[string]string{defaultAnnotation: "true", standInAnnotation: "true"})
	rival := named("fast", nil, isDefault)
	for name, test := range map[string]struct {
		classes []class
		off     bool
		want    classAction
	}{
		"a new cluster":               {want: createDefaultClass},
		"beside a plain class":        {classes: []class{named("slow", nil, nil)}, want: createDefaultClass},
		"beside a default":            {classes: []class{rival}, want: createPlainClass},
		"as it was made":              {classes: []class{standIn}, want: leaveClass},
		"a default has come":          {classes: []class{standIn, rival}, want: yieldDefault},
		"the user wants no default":   {classes: []class{named(className, ours, nil)}, want: leaveClass},
		"the user is switching back":  {classes: []class{named(className, ours, isDefault), rival}, want: leaveClass},
		"off":                         {classes: []class{standIn, rival}, off: true, want: removeClass},
		"off and gone":                {off: true, want: leaveClass},
		"off, and the user's by name": {classes: []class{named(className, nil, isDefault)}, off: true, want: leaveClass},
	} {
		if got, _ := planClass(test.classes, !test.off); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}

func TestServingClass(t *testing.T) {
	classes := decode[[]class](t, `[{"metadata":{"name":"mine"},"provisioner":"rancher.io/local-path"},{"metadata":{"name":"csi"},"provisioner":"other"}]`)
	for text, want := range map[string]bool{
		`{"spec":{"storageClassName":"mine"}}`:                                                         true,
		`{"metadata":{"annotations":{"volume.beta.kubernetes.io/storage-class":"mine"}}}`:              true,
		`{"spec":{"storageClassName":"csi"}}`:                                                          false,
		`{"spec":{}}`:                                                                                  false,
		`{"spec":{"storageClassName":"mine","volumeName":"lost"}}`:                                     false,
		`{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"},"spec":{"storageClassName":"mine"}}`: false,
	} {
		if _, got := servingClass(decode[claim](t, text), classes); got != want {
			t.Errorf("%s: served is %v", text, got)
		}
	}
}

func TestRefusal(t *testing.T) {
	const waits = `{"volumeBindingMode":"WaitForFirstConsumer"}`
	for _, test := range []struct{ claim, class, mention string }{
		{`{"spec":{"accessModes":["ReadWriteOnce"],"volumeMode":"Filesystem"}}`, waits, ""},
		{`{"spec":{"accessModes":["ReadWriteOncePod"]}}`, waits, ""},
		{`{"spec":{"accessModes":["ReadWriteOnce","ReadWriteMany"]}}`, waits, "ReadWriteMany"},
		{`{"spec":{"accessModes":["ReadOnlyMany"]}}`, waits, "ReadOnlyMany"},
		{`{"spec":{"volumeMode":"Block"}}`, waits, "Block"},
		{`{"spec":{"dataSourceRef":{"kind":"PersistentVolumeClaim","name":"a"}}}`, waits, "dataSource"},
		{`{"spec":{"selector":{}}}`, waits, "selector"},
		{`{"spec":{"volumeAttributesClassName":"gold"}}`, waits, "volumeAttributesClassName"},
		{`{}`, `{"parameters":{"nodePath":"/data"}}`, "--default-local-storage-path"},
		{`{}`, `{"volumeBindingMode":"Immediate"}`, "WaitForFirstConsumer"},
		{`{"metadata":{"annotations":{"volume.kubernetes.io/selected-node":"a1"}}}`, `{"volumeBindingMode":"Immediate"}`, ""},
	} {
		err := refusal(decode[claim](t, test.claim), decode[class](t, test.class))
		if (err == nil) != (test.mention == "") || err != nil && !strings.Contains(err.Error(), test.mention) {
			t.Errorf("%s of %s: got %v, want a mention of %q", test.claim, test.class, err, test.mention)
		}
	}
}

// madeVolume is a volume as the provisioner writes it.
func madeVolume(t *testing.T, policy, phase string) volume {
	text, err := json.Marshal(volumeFor(someVolume, claim{}, class{ReclaimPolicy: policy}, "a1", Directory{"/srv", someName}))
	must(t, err)
	v := decode[volume](t, string(text))
	v.Status.Phase = phase
	return v
}

func TestFate(t *testing.T) {
	for _, test := range []struct {
		policy, phase                   string
		deleted, off, nodeGone, foreign bool
		want                            fate
	}{
		{policy: "Delete", phase: "Bound", want: keep},
		{policy: "Delete", phase: "Available", want: keep},
		{policy: "Delete", phase: "Released", want: retire},
		{policy: "Delete", phase: "Released", nodeGone: true, want: retire},
		{policy: "Delete", phase: "Released", off: true, want: keep},
		{policy: "Delete", phase: "Released", foreign: true, want: keep},
		{policy: "Retain", phase: "Released", want: keep},
		{policy: "Delete", phase: "Bound", deleted: true, want: keep},
		{policy: "Delete", phase: "Available", deleted: true, want: letGo},
		{policy: "Delete", phase: "Released", deleted: true, want: retire},
		{policy: "Delete", phase: "Released", deleted: true, nodeGone: true, want: letGo},
		{policy: "Delete", phase: "Released", deleted: true, off: true, want: letGo},
		{policy: "Retain", phase: "Released", deleted: true, want: letGo},
	} {
		v := madeVolume(t, test.policy, test.phase)
		if test.deleted {
			v.DeletionTimestamp = &metav1.Time{}
		}
		if test.foreign {
			v.Annotations = nil
		}
		if got := fateOf(v, !test.off, func(string) bool { return !test.nodeGone }); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func TestAVolumeStandsOnlyForItsOwnDirectory(t *testing.T) {
	if node, dir, err := madeVolume(t, "Delete", "Bound").place(); node != "a1" || dir.Path() != "/srv/"+someName || err != nil {
		t.Errorf("got %s, %+v, %v", node, dir, err)
	}
	for name, forge := range map[string]func(*volume){
		"another's directory": func(v *volume) { v.Name = "pvc-11111111-0000-4000-8000-123456789abc" },
		"a prefix of it":      func(v *volume) { v.Name = "pvc" },
		"any folder":          func(v *volume) { v.Spec.Local.Path = "/etc" },
		"a way round":         func(v *volume) { v.Spec.Local.Path = "/srv/../etc/" + someName },
		"a relative path":     func(v *volume) { v.Spec.Local.Path = someName },
		"no node":             func(v *volume) { v.Spec.NodeAffinity.Required.Terms = nil },
	} {
		v := madeVolume(t, "Delete", "Released")
		forge(&v)
		if _, dir, err := v.place(); err == nil {
			t.Errorf("%s: got %+v", name, dir)
		}
	}
}

func TestAReservedVolumeIsFoundForItsClaimAlone(t *testing.T) {
	c := decode[claim](t, `{"metadata":{"namespace":"shop","name":"data","uid":"new"}}`)
	for ref, want := range map[kube.Reference]bool{
		{Namespace: "shop", Name: "data"}: true, {Namespace: "shop", Name: "data", UID: "new"}: true,
		{Namespace: "shop", Name: "data", UID: "old"}: false, {Namespace: "other", Name: "data"}: false, {}: false,
	} {
		v := madeVolume(t, "Delete", "Available")
		v.Spec.ClaimRef = ref
		if _, got := reservedFor(c, []volume{v}); got != want {
			t.Errorf("%+v: got %v", ref, got)
		}
	}
}
