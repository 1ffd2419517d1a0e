package migrate

import (
	"testing"

	"muster/internal/testkit"
)

func TestOnlyThoseAreWokenAgainThatHadPodsAndHaveNone(t *testing.T) {
	const makers = `StatefulSet shop/refused {spec: {replicas: 3}, status: {replicas: 0}}
		ReplicaSet shop/new {spec: {replicas: 1}}
		StatefulSet shop/begun {spec: {replicas: 3}, status: {replicas: 1}}
		ReplicaSet shop/scaled-down {spec: {replicas: 0}, status: {replicas: 0}}
		ReplicaSet shop/never {spec: {replicas: 1}, status: {replicas: 0}}
		DaemonSet shop/everywhere {status: {desiredNumberScheduled: 2, currentNumberScheduled: 0}}
		DaemonSet shop/nowhere {status: {desiredNumberScheduled: 0, currentNumberScheduled: 0}}`
	before := makers
	for _, name := range []string{"refused", "new", "begun", "scaled-down", "everywhere", "nowhere"} {
		before += "\nPod shop/" + name + "-0 {" + ownedBy(name) + "}"
	}
	testkit.Equal(t, ids(idleMakers(sketched(makers).index().all, sketched(before).index())),
		[]string{"statefulset/shop/refused", "replicaset/shop/new", "daemonset/shop/everywhere"})
}
