package harness

import (
	"slices"

	"muster/internal/lab/cluster"
)

// Kind is a way in which real hosts differ from the lab's usual one.
type Kind struct {
	Name string
	// setUp is a script that makes a new host so, and caller one that runs in the shell from which Muster is installed.
	setUp, caller string
	// Refuses is set if its firewall has to be opened.
	Refuses bool
}

// disk mounts a new file system of the type $1 on the folder $2. Its loop device goes with the host.
const disk = `disk() { image=$(mktemp /root/disk.XXXXXX); truncate -s 4G "$image"; "mkfs.$1" -q "$image"; mkdir -p "$2"; mount -o loop "$image" "$2"; }; `

// Kinds are those on which the first day is tried.
var Kinds = []Kind{
	{Name: "btrfs", setUp: disk + "disk btrfs /var/lib"},
	{Name: "separate mounts", setUp: disk + `disk xfs /var/lib/muster; disk ext4 /var/lib/kubelet; mkdir /var/log/pods; mount -t tmpfs none /var/log/pods`},
	{Name: "symlinked folders", setUp: `for folder in /var/lib/muster /var/lib/kubelet /var/log/pods /etc/muster; do
		target=/opt/$(echo "$folder" | tr / -)-elsewhere; mkdir "$target"; ln -sr "$target" "$folder"; done`},
	{Name: "a strict shell", caller: `umask 077; ulimit -S -n 512; ulimit -S -f 4000000; trap '' HUP INT TSTP TTOU; set -- nice taskset -c 0 "$@"`},
	{Name: "a cloud image's firewall", Refuses: true, setUp: `for tables in iptables-nft ip6tables-nft; do
		$tables -A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT; $tables -A INPUT -i lo -j ACCEPT; $tables -A INPUT -p ipv6-icmp -j ACCEPT
		$tables -A INPUT -j REJECT; $tables -A FORWARD -j REJECT; done`},
	{Name: "an empty hosts file, and a resolv.conf that leads nowhere", setUp: `: >/etc/hosts; ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf`},
	{Name: "its name on loopback, and localhost elsewhere", setUp: `printf '127.0.1.1 %s\r\n203.0.113.9 localhost\r\n' "$(uname -n)" >/etc/hosts`},
}

// HostOf adds a host of the kind, with the workload's image.
func (c *Cluster) HostOf(name string, kind Kind) *Host {
	c.t.Helper()
	h := c.Host(name)
	h.Shell(kind.setUp)
	h.must(h.Lab.CopyIn(Workload(c.t), "/root/workload.tar"))
	h.Shell("mkdir -p /var/lib/muster/images; mv /root/workload.tar /var/lib/muster/images/")
	return h
}

// InstallAs runs `muster install` as a user of that kind of host would.
func (h *Host) InstallAs(kind Kind, role cluster.Role, flags ...string) {
	h.c.t.Helper()
	h.Shell(kind.caller+"\n"+`exec "$@"`, slices.Concat([]string{"muster", "install", string(role)}, flags)...)
	h.Installed(role)
}
