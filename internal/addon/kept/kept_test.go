package kept

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/contract"
	"muster/internal/testkit"
)

func named(kind int, namespace, name string) contract.Object {
	o := Kinds[kind]
	o.Namespace, o.Name = namespace, name
	return o
}

func TestFindingGivesTheCommandsThatDelete(t *testing.T) {
	testkit.Equal(t, Finding("app.yaml", nil), nil)
	f := Finding("app.yaml", []contract.Object{named(2, "", "shop"), named(0, "shop", "data"), named(4, "kube-system", "db"), named(0, "shop", "a b;c")})
	testkit.Contains(t, f.Text(), "app.yaml", "4 objects", "PersistentVolumeClaim shop/data", "muster/keep=true")
	testkit.Equal(t, f.Commands(), []string{
		"muster kubectl delete -n shop persistentvolumeclaims/data 'persistentvolumeclaims/a b;c'",
		"muster kubectl delete -n kube-system helmcharts.helm.cattle.io/db",
		"muster kubectl delete namespaces/shop",
	})
}

func TestFindingDeletesOnlyWhatItShows(t *testing.T) {
	var many []contract.Object
	for i := range 2000 {
		many = append(many, named(2, "", fmt.Sprint("n", i)))
	}
	text := Finding("app.yaml", many).Text()
	testkit.Contains(t, text, "Namespace n5", "namespaces/n5", "1994 more")
	testkit.Omits(t, text, "n6")
}

func TestOnPurpose(t *testing.T) {
	for annotation, want := range map[[2]string]bool{
		{Annotation, "true"}: true, {Annotation, " True"}: true, {Annotation, "false"}: false, {"helm.sh/resource-policy", "keep"}: true, {"other", "true"}: false,
	} {
		testkit.Equal(t, OnPurpose(&metav1.ObjectMeta{Annotations: map[string]string{annotation[0]: annotation[1]}}), want)
	}
}
