package config

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSystemDirs(t *testing.T) {
	for _, dir := range words("/ /etc /etc/muster /usr /usr/local /var/lib /home/pi /root /dev/shm /proc/1 /run/muster /var/lib/kubelet/x") {
		if !isSystemDir(dir) {
			t.Errorf("%s may be emptied", dir)
		}
	}
	for _, dir := range words("/var/lib/muster /data /etcd /home/pi/muster /mnt/disk /usr/local/muster /dev/shm/muster /tmp/a") {
		if isSystemDir(dir) {
			t.Errorf("%s is refused", dir)
		}
	}
}

func TestDataDirBehindALink(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink("/usr", link); err != nil {
		t.Fatal(err)
	}
	if dir, err := parseDataDir(link); err == nil {
		t.Errorf("%s leads to /usr, and was accepted", dir)
	}
}
