// Package sshlab gives a lab a laptop, and hosts that it can reach by Debian's sshd.
package sshlab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"muster/internal/lab"
	"muster/internal/latest"
)

// User is an account on each host that may use sudo.
const User = "operator"

// Fleet is the laptop, and where sshd comes from.
type Fleet struct {
	Laptop *lab.Host
	// SSHD is the folder that scripts/debian-program.sh has filled.
	SSHD string
}

// New gives the laptop a key.
func New(ctx context.Context, laptop *lab.Host, sshd string) (Fleet, error) {
	_, err := laptop.Output(ctx, "sh", "-ec", "mkdir -m 700 /root/.ssh; ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519")
	return Fleet{laptop, sshd}, err
}

// setUp leaves sudo as cloud images and RHEL have it: it warns that it cannot resolve the host, and has no /usr/local in its path.
const setUp = `mkdir -p /run/sshd /opt/sshd /etc/sudoers.d
id sshd >/dev/null 2>&1 || useradd --system --no-create-home sshd
id "$1" >/dev/null 2>&1 || useradd --no-user-group --create-home --home-dir "/var/lib/$1" --shell /bin/bash --password '*' "$1"
echo "$1 ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/lab
echo "Defaults fqdn, secure_path=/sbin:/bin:/usr/sbin:/usr/bin" >>/etc/sudoers.d/lab
rm -f /opt/sshd/key /opt/sshd/key.pub
ssh-keygen -q -t ed25519 -N '' -f /opt/sshd/key
cat /opt/sshd/key.pub`

// Serve starts sshd on a host, with a new host key. If known is set, the laptop has that on record.
func (f Fleet) Serve(ctx context.Context, host *lab.Host, known bool) error {
	programs, _ := filepath.Glob(filepath.Join(f.SSHD, "usr/lib/openssh/sshd-*"))
	for _, program := range append(programs, filepath.Join(f.SSHD, "usr/sbin/sshd")) {
		if err := host.CopyIn(program, strings.TrimPrefix(program, filepath.Clean(f.SSHD))); errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%w: run make test-inputs", err)
		} else if err != nil {
			return err
		}
	}
	hostKey, err := host.Output(ctx, "sh", "-ec", setUp, "sh", User)
	userKey, keyErr := f.Laptop.ReadFile("/root/.ssh/id_ed25519.pub")
	status, statusErr := host.Status()
	if err := errors.Join(err, keyErr, statusErr, host.WriteFile("/opt/sshd/authorized", strings.NewReader(string(userKey)), 0o644), host.Service("sshd").Start([]string{
		"/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", "-h", "/opt/sshd/key", "-o", "AuthorizedKeysFile=/opt/sshd/authorized", "-o", "StrictModes=no",
	})); err != nil {
		return err
	}
	if known {
		if _, err := f.Laptop.Output(ctx, "sh", "-c", `echo "$1 $2" >>/root/.ssh/known_hosts`, "sh", status.Addresses[0].String(), strings.TrimSpace(hostKey)); err != nil {
			return err
		}
	}
	for {
		conn, err := host.Dial(ctx, "tcp", netip.AddrPortFrom(status.Addresses[0], 22).String())
		if err == nil {
			return conn.Close()
		}
		if !host.Service("sshd").Running() || !latest.Sleep(ctx, 20*time.Millisecond) {
			log, _ := host.Service("sshd").Log()
			return fmt.Errorf("sshd does not listen: %w: %s", err, log)
		}
	}
}
