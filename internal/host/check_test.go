package host

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"muster/internal/finding"
)

func files(pairs ...string) fstest.MapFS {
	root := fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		root[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1])}
	}
	return root
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantFindings checks that there is one finding for each phrase, and that it
// has the phrase in its text.
func wantFindings(t *testing.T, found []*finding.Finding, phrases ...string) {
	t.Helper()
	var texts []string
	for _, f := range found {
		if f != nil {
			texts = append(texts, f.Text())
		}
	}
	if len(texts) != len(phrases) {
		t.Fatalf("got %q, want findings with %q", texts, phrases)
	}
	for i, phrase := range phrases {
		if !strings.Contains(texts[i], phrase) {
			t.Errorf("no %q in\n%s", phrase, texts[i])
		}
	}
}

func TestKernelFeaturesAreMissingOnlyWithProof(t *testing.T) {
	const (
		allButVXLAN = "CONFIG_NF_TABLES=y\nCONFIG_OVERLAY_FS=y\nCONFIG_VETH=y\nCONFIG_BRIDGE=y\nCONFIG_BRIDGE_NETFILTER=y\nCONFIG_SECCOMP_FILTER=y\n" +
			"CONFIG_NF_CONNTRACK=y\nCONFIG_NF_CT_NETLINK=y\nCONFIG_NFT_CT=y\nCONFIG_NFT_NAT=y\nCONFIG_NFT_MASQ=y\nCONFIG_NFT_NUMGEN=y\nCONFIG_NFT_REJECT=y\nCONFIG_NFT_FIB=y\n"
		builtIn   = "kernel/fs/overlayfs/overlay.ko\nkernel/drivers/net/veth.ko\n"
		installed = "kernel/nf_tables.ko.zst: kernel/vxlan.ko.zst\nkernel/bridge.ko.xz:\nkernel/br-netfilter.ko:\n" +
			"nf_conntrack.ko:\nnf_conntrack_netlink.ko:\nnft_ct.ko:\nnft_nat.ko:\nnft_masq.ko:\nnft_numgen.ko:\nnft_reject.ko:\nnft_fib.ko:\n"
		config      = "boot/config-6.1"
		builtInFile = "lib/modules/6.1/modules.builtin"
		depFile     = "lib/modules/6.1/modules.dep"
	)
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err := zipper.Write([]byte(allButVXLAN + "# CONFIG_VXLAN is not set\n"))
	must(t, err)
	must(t, zipper.Close())
	for name, test := range map[string]struct{ files, want []string }{
		"nothing to go by":        {},
		"an empty config":         {files: []string{config, ""}},
		"built in":                {files: []string{config, allButVXLAN + "CONFIG_VXLAN=y"}},
		"left out of the build":   {[]string{"proc/config.gz", zipped.String()}, []string{"without CONFIG_VXLAN"}},
		"loaded all the same":     {files: []string{config, allButVXLAN, "sys/module/vxlan/refcnt", "0"}},
		"modules out of sight":    {files: []string{config, allButVXLAN + "CONFIG_VXLAN=m"}},
		"loadable":                {files: []string{builtInFile, builtIn, depFile, installed + "kernel/vxlan.ko.zst:"}},
		"module not installed":    {[]string{config, allButVXLAN + "CONFIG_VXLAN=m", builtInFile, builtIn, depFile, installed}, []string{"linux-modules-extra"}},
		"no nft_numgen":           {[]string{config, strings.ReplaceAll(allButVXLAN, "NUMGEN=y", "NUMGEN=n") + "CONFIG_VXLAN=y"}, []string{"without CONFIG_NFT_NUMGEN"}},
		"no list of the built-in": {files: []string{depFile, installed}},
		"no seccomp":              {[]string{"proc/self/status", "Name:\tmuster\nPid:\t7"}, []string{"seccomp"}},
		"seccomp":                 {files: []string{"proc/self/status", "Name:\tmuster\nSeccomp:\t0"}},
	} {
		t.Run(name, func(t *testing.T) {
			wantFindings(t, checkKernel(files(append(test.files, "proc/sys/kernel/osrelease", "6.1\n")...), true), test.want...)
		})
	}
}

func TestCgroupControllers(t *testing.T) {
	for name, test := range map[string]struct {
		root fstest.MapFS
		v1   string
		want []string
	}{
		"v2":              {root: files(controllersFile, "cpuset cpu io memory pids\n")},
		"v1":              {v1: "rw cpu cpuacct cpuset devices memory pids"},
		"v1 without pids": {v1: "cpu cpuacct cpuset devices memory", want: []string{"off: pids"}},
		"none":            {want: []string{"no cgroup file system"}},
		"memory off":      {root: files(controllersFile, "cpuset cpu pids"), want: []string{"cgroup_enable=memory to the kernel's"}},
		"Raspberry Pi": {
			root: files(controllersFile, "cpuset cpu pids", "boot/cmdline.txt", "", "boot/firmware/cmdline.txt", ""),
			want: []string{`cgroup_enable=memory" to the end of the one line in /boot/firmware/cmdline.txt`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			wantFindings(t, []*finding.Finding{judgeCgroups(test.root, strings.Fields(test.v1))}, test.want...)
		})
	}
}

func TestSystemdCgroups(t *testing.T) {
	for name, test := range map[string]struct {
		root fstest.MapFS
		want bool
	}{
		"systemd on v2":  {files("proc/1/comm", "systemd\n", "run/systemd/system/x", "", controllersFile, ""), true},
		"systemd on v1":  {files("proc/1/comm", "systemd\n", "run/systemd/system/x", ""), false},
		"another init":   {files("proc/1/comm", "init\n", controllersFile, ""), false},
		"the host's run": {files("proc/1/comm", "sh\n", "run/systemd/system/x", "", controllersFile, ""), false},
	} {
		if got := systemdCgroups(test.root); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestJudgeDisk(t *testing.T) {
	for name, test := range map[string]struct {
		disk disk
		want []string
	}{
		"roomy":             {disk: disk{totalBytes: 9 << 30, freeBytes: 1 << 30, totalInodes: 5000, freeInodes: 4000}},
		"keeps no counts":   {},
		"low":               {disk{totalBytes: 9 << 30, freeBytes: 500 << 20}, []string{"! disk-full"}},
		"no inodes":         {disk{totalBytes: 9 << 30, freeBytes: 5 << 30, totalInodes: 5000}, []string{"0 inodes"}},
		"noexec and full":   {disk{noExec: true, totalBytes: 9 << 30}, []string{"noexec mount /var", "✗ disk-full"}},
		"read-only is full": {disk{readOnly: true, totalBytes: 9 << 30}, []string{"read-only mount /var"}},
	} {
		t.Run(name, func(t *testing.T) {
			test.disk.mount = "/var"
			wantFindings(t, judgeDisk("/var/lib/muster", test.disk), test.want...)
		})
	}
}

func TestDataDirUnderAFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	wantFindings(t, checkDataDir(file+"/data"), "file is not a directory")
}

func FuzzParsers(f *testing.F) {
	f.Add("0: 0100007F:192B 00000000:0000 0A 0:0 0:0 0 0 0 4242 1")
	f.Add("7 (a) b) S 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0")
	f.Add("CONFIG_VETH=m\nkernel/a-b.ko.xz: kernel/c.ko")
	f.Fuzz(func(t *testing.T, text string) {
		for _, s := range parseSockets(text) {
			if !s.local.IsValid() || s.inode == "" {
				t.Errorf("incomplete socket %+v", s)
			}
		}
		// Zero and negative PIDs would signal whole groups.
		if p, ok := parseProcess(text); ok && p.pid <= 0 {
			t.Errorf("PID %d", p.pid)
		}
		for name := range parseKernelOptions(text) {
			if !strings.Contains(text, name+"=") {
				t.Errorf("invented option %q", name)
			}
		}
		for name := range parseModuleNames(text) {
			if strings.ContainsAny(name, "/-:") {
				t.Errorf("module name %q", name)
			}
		}
	})
}

func TestPodsNeedAHostsFile(t *testing.T) {
	if checkHostsFile(fstest.MapFS{}) == nil || checkHostsFile(fstest.MapFS{"etc/hosts": {}}) != nil {
		t.Error("the file's absence, and that alone, must be a finding")
	}
}
