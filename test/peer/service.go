package peer

import (
	"errors"
	"fmt"
	"strings"

	"muster/internal/lab"
)

const initScript = `#!/bin/sh
case $1 in
start) %s
	pgrep -f '^kubelet ' >/dev/null || setsid sh /etc/kubelet.sh >>/var/log/kubelet.log 2>&1 & ;;
stop) while pkill -f '^(%s)( |$)'; do sleep 0.05; done ;;
esac
`

const startContainerd = `pgrep -x containerd >/dev/null || setsid containerd >>/var/log/containerd.log 2>&1 &
	until k3s ctr version >/dev/null 2>&1; do sleep 0.05; done`

// AddService gives a host, which has no systemd, a script in /etc/init.d that stops and starts its kubelet. That of k3s does so to containerd too.
func AddService(host *lab.Host, name string) error {
	script := fmt.Sprintf(initScript, ":", "kubelet")
	if name == "k3s" {
		script = fmt.Sprintf(initScript, startContainerd, "kubelet|containerd")
	}
	return errors.Join(host.WriteFile("/etc/kubelet.sh", strings.NewReader(kubeletUnit), 0o644), host.WriteFile("/etc/init.d/"+name, strings.NewReader(script), 0o755))
}
