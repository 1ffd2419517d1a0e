//go:build vm

package vm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/vm"
	"muster/test/workload/image"
)

// hostPolicy has one type, which may do anything. What it does not name, such as sockets, is allowed to all.
const hostPolicy = `(handleunknown allow) (mls true) (policycap nnp_nosuid_transition)
(class process (transition dyntransition)) (class file (read write entrypoint))
(class dir (ioctl)) (class lnk_file (ioctl)) (class chr_file (ioctl)) (classorder (process file dir lnk_file chr_file))
(sid kernel) (sid security) (sid unlabeled) (sid fs) (sid file) (sidorder (kernel security unlabeled fs file))
(sensitivity s0) (sensitivityorder (s0)) (sensitivitycategory s0 (all))
(user system_u) (role system_r) (role object_r) (userrole system_u system_r) (userrole system_u object_r)
(userlevel system_u (s0)) (userrange system_u ((s0) (s0 (all))))
(type host_t) (typeattribute everything) (typeattributeset everything (all)) (roletype system_r everything) (roletype object_r everything)
(context host (system_u system_r host_t ((s0) (s0 (all))))) (context thing (system_u object_r host_t ((s0) (s0))))
(sidcontext kernel host) (sidcontext security thing) (sidcontext unlabeled thing) (sidcontext fs thing) (sidcontext file thing)
(fsuse xattr ext4 thing) (fsuse xattr overlay thing) (fsuse trans tmpfs thing) (fsuse trans mqueue thing) (fsuse trans devpts thing) (fsuse task pipefs thing)
(allow host_t everything (file (all)))
(allow everything everything (dir (all))) (allow everything everything (lnk_file (all))) (allow everything everything (chr_file (all)))
(mlsconstrain (file (read write)) (dom h1 h2))
`

// containerPolicy has container-selinux's names. Only the runtime may start a container, which may touch only its own files.
const containerPolicy = `(type container_runtime_t) (type container_runtime_exec_t) (type container_t) (type container_file_t) (type container_ro_file_t)
(typetransition host_t container_runtime_exec_t process container_runtime_t) (allow host_t container_runtime_t (process (transition)))
(allow container_runtime_t everything (file (all))) (allow container_runtime_t container_t (process (transition)))
(allow container_t container_file_t (file (all))) (allow container_t self (file (all)))
`

const containerContexts = `process = "system_u:system_r:container_t:s0"
file = "system_u:object_r:container_file_t:s0"
ro_file = "system_u:object_r:container_ro_file_t:s0"
`

func compilePolicy(t *testing.T, text string) string {
	var categories []string
	for i := range 1024 {
		categories = append(categories, fmt.Sprint("c", i))
		text += fmt.Sprintf("(category c%d)\n", i)
	}
	source := filepath.Join(t.TempDir(), "policy.cil")
	testkit.OK(t, os.WriteFile(source, []byte(text+"(categoryorder ("+strings.Join(categories, " ")+"))\n"), 0o600))
	testkit.OK(t, harness.Outside(t, "secilc", "--output", source+".bin", "--filecontext", os.DevNull, source).Err())
	return source + ".bin"
}

// pryingPod has a claim, and is given a folder of the host that it should not be able to read.
const pryingPod = `{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "prying"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}}
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "prying"}, "spec": {
	"volumes": [{"name": "host", "hostPath": {"path": "/root"}}, {"name": "data", "persistentVolumeClaim": {"claimName": "prying"}}],
	"containers": [{"name": "c", "image": "` + image.Name + `", "volumeMounts": [{"name": "host", "mountPath": "/host"}, {"name": "data", "mountPath": "/data"}]}]}}`

func TestSELinuxConfinesPods(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	c.Server("s1", harness.NoPods)
	m := newAgent(t, c, "v1")
	m.Copy(compilePolicy(t, hostPolicy), "/root/host.policy")
	m.Copy(compilePolicy(t, hostPolicy+containerPolicy), "/root/container.policy")
	m.WriteFile("/usr/share/containers/selinux/contexts", containerContexts, 0o644)
	m.KernelArguments = "security=selinux"
	m.Boot()
	const load = `dd bs=1M if="$1" of=/sys/fs/selinux/load`
	m.Shell("mountpoint -q /sys/fs/selinux || mount -t selinuxfs none /sys/fs/selinux; "+load+"; echo 1 >/sys/fs/selinux/enforce; systemctl start muster", "/root/host.policy")

	eventually(c, m, "the node says that its pods are not confined", "muster status | grep "+string(finding.PodsUnconfined))
	runPod(c, m)
	m.Shell(load, "/root/container.policy")
	eventually(c, m, "the node takes the policy up", "muster crictl info | grep -i 'enableSelinux.: true'; ! muster status | grep "+string(finding.PodsUnconfined))
	wantConfined(t, c)
}

func wantConfined(t *testing.T, c *harness.Cluster) {
	c.Apply(pryingPod)
	c.Within(vm.Patience, "the pod runs", func() error {
		return c.AnyServer().Muster("kubectl", "wait", "--for=condition=Ready", "--timeout=60s", "pod/prying").Err()
	})
	testkit.Contains(t, c.Kubectl("exec", "prying", "--", "sh", "-ec", `
		cat /proc/self/attr/current /etc/hosts /etc/hostname /etc/resolv.conf /var/run/secrets/kubernetes.io/serviceaccount/namespace
		echo kept | tee /data/file /tmp/file /dev/shm/file
		workload api /version
		cat /host/container.policy 2>&1 || true`), ":container_t:s0:c", "kept", "gitVersion", "Permission denied")
}
