package registries

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/testkit"
)

const sample = `# A comment
mirrors:
  docker.io:
    endpoint:
      - "https://mirror.test:5000"
      - http://[2001:db8::1]:5000/v2/hub/
    rewrite:
      "^library/(.*)": "hub/$1"
  "*":
    endpoint: [localhost:5000]
configs:
  "mirror.test:5000":
    auth:
      username: robot
      password: 0123
    tls:
      insecure_skip_verify: true
  registry-1.docker.io:
    auth:
      auth: bWU6aHVudGVyMg==
`

var sampleConfig = Config{
	Mirrors: map[string]Mirror{
		"docker.io": {
			Endpoints: []string{"https://mirror.test:5000/v2", "http://[2001:db8::1]:5000/v2/hub"},
			Rewrites:  []contract.Rewrite{{Pattern: "^library/(.*)", Replacement: "hub/$1"}},
		},
		"*": {Endpoints: []string{"http://localhost:5000/v2"}},
	},
	Hosts: map[string]Host{
		"mirror.test:5000": {Auth: contract.Auth{Username: "robot", Password: "0123"}, TLS: contract.TLS{InsecureSkipVerify: true}},
		"docker.io":        {Auth: contract.Auth{Username: "me", Password: "hunter2"}},
	},
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// folder holds ca.crt and a key that is not its own.
func folder(t *testing.T) string {
	dir := t.TempDir()
	write(t, dir+"/ca.crt", string(pki.CertificatePEM(pki.NewAuthority(pki.ServerCA, pki.NewID(), time.Now()).Certificate)))
	write(t, dir+"/other.key", string(pki.NewKey().PEM()))
	return dir
}

func mustLoad(t *testing.T, text string) Config {
	t.Helper()
	c, err := Load(write(t, folder(t)+"/registries.yaml", text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"clean":         sample,
		"CRLF":          strings.ReplaceAll(sample, "\n", "\r\n"),
		"BOM":           "\ufeff" + sample,
		"UTF-16":        utf16,
		"markers":       "%YAML 1.2\n---\n" + sample + "...\n",
		"two documents": strings.Replace(sample, "configs:", "---\nconfigs:", 1),
		"letter case":   strings.NewReplacer("mirrors", "Mirrors", "docker.io", "Docker.IO", "true", "True", "https://mirror", "HTTPS://Mirror").Replace(sample),
		"stray spaces":  strings.ReplaceAll(sample, "\n", "  \n\n"),
	} {
		t.Run(name, func(t *testing.T) { testkit.Equal(t, mustLoad(t, text), sampleConfig) })
	}
}

func TestNothingIsAnEmptyConfig(t *testing.T) {
	dir := t.TempDir()
	paths := []string{dir + "/absent.yaml", os.DevNull}
	for i, text := range []string{"", "\n", "# only this\n", "---\n", "mirrors:\nconfigs: {}\n"} {
		paths = append(paths, write(t, fmt.Sprint(dir, "/", i), text))
	}
	for _, path := range paths {
		if c, err := Load(path); err != nil || len(c.Mirrors)+len(c.Hosts) > 0 {
			t.Errorf("%s gives %+v, %v", path, c, err)
		}
	}
}

func TestMistakeNamesItsLineAndNoSecret(t *testing.T) {
	const auth, tls, mirror = "configs:\n  a.test:\n    auth:\n      ", "configs:\n  a.test:\n    tls:\n      ", "mirrors:\n  a.test:\n    "
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"mirror:\n  a.test:\n", 1, "did you mean mirrors?"},
		{"mirrors:\nmirrors:\n", 2, "mirrors is repeated from line 1"},
		{"mirrors:\na.test:\n  endpoint: b.test\n", 2, "directly under mirrors"},
		{"mirrors:\n  a.test:\n  endpoint: [b.test]\n", 3, "belongs under a host in mirrors"},
		{"mirrors:\n  - a.test\n", 2, "not of the form HOST:"},
		{"mirrors:\n  docker.io:\n  index.docker.io:\n", 3, "docker.io is repeated from line 2"},
		{"mirrors:\n  https://me:secretword@a.test:\n", 2, "no scheme"},
		{"mirrors:\n  ../etc:\n", 2, "not a registry's host"},
		{"mirrors:\n  a.test:99999:\n", 2, "not a registry's host"},
		{"mirrors:\n  *:\n    endpoint: b.test\n", 2, "quotes"},
		{"mirrors:\n\ta.test:\n", 2, "spaces"},
		{mirror + "endpoints: [b.test]", 3, "did you mean endpoint?"},
		{mirror + "endpoint:\n      - https://me:secretword@b.test", 4, "cannot hold a user"},
		{mirror + "endpoint: [ftp://b.test]", 3, "not the URL"},
		{mirror + "endpoint: ['2001:db8::1']", 3, "in brackets"},
		{mirror + "endpoint: [" + strings.Repeat("b.test, ", maxEndpoints) + "b.test]", 3, "more than 16"},
		{mirror + "rewrite: {a: b}", 3, "there is none"},
		{mirror + "endpoint: b.test\n    rewrite: {'(a': b}", 4, "not a regular expression"},
		{mirror + "endpoint: b.test\n    rewrite: {'(a)': '$1_b'}", 4, "${1}"},
		{mirror + "endpoint: b.test\n    rewrite: {'^a/.*': 'b/$1'}", 4, "in parentheses"},
		{mirror + "endpoint: b.test\n    rewrite:\n      a: b\n      a: c", 6, "repeated"},
		{"configs:\n  a.test:\n    password: secretword", 3, "belongs under auth"},
		{"configs:\n  '*':\n    auth: {username: me, password: secretword}", 3, "any registry"},
		{auth + "username: me\n      pasword: secretword", 5, "did you mean password?"},
		{auth + "username: me\n      secretword: x", 5, "not shown"},
		{auth + "password:secretword", 4, "space after the colon"},
		{auth + "username: me\n      password: #secretword", 3, "only one of"},
		{auth + "username: me\n      password: *secretword", 5, "single quotes"},
		{auth + "username: me\n      password: 'secretword", 5, "not valid YAML"},
		{auth + "username: me\n      password: [secretword]", 5, "one value"},
		{auth + "username: me\n      password: x\n      password: secretword", 6, "repeated"},
		{auth + "auth: me:secretword", 4, "base64"},
		{auth + "identity_token: &a [*a]", 4, "one value"},
		{tls + "ca_file: /absent.crt", 4, "/absent.crt cannot be read: no such file"},
		{tls + "ca_file: /dev/zero", 4, "not a regular file"},
		{tls + "ca_file: other.key", 4, "holds no certificate"},
		{tls + "cert_file: ca.crt", 3, "only one of"},
		{tls + "cert_file: ca.crt\n      key_file: other.key", 4, "not a certificate and its key"},
		{tls + "key_file: |\n        -----BEGIN\n        secretword", 4, "not shown"},
		{tls + "insecure_skip_verify: maybe", 4, "true or false"},
		{"mirrors: " + strings.Repeat("[", 100), 1, "too deeply"},
	} {
		path := write(t, folder(t)+"/registries.yaml", c.text)
		_, err := Load(path)
		all := finding.All(err)
		if len(all) == 0 {
			t.Errorf("%q is accepted", c.text)
			continue
		}
		if text := all[0].Text(); all[0].Code != finding.ConfigInvalid || !strings.Contains(text, fmt.Sprintf("%s:%d: ", path, c.line)) || !strings.Contains(text, c.want) {
			t.Errorf("%q: want line %d and %q in\n%s", c.text, c.line, c.want, text)
		}
		for _, f := range all {
			if strings.Contains(f.Text(), "secretword") {
				t.Errorf("%q: the secret is in\n%s", c.text, f.Text())
			}
		}
	}
}

func TestUnreadableFileSaysWhy(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/misnamed.yml", sample)
	write(t, dir+"/large.yaml", strings.Repeat("#\n", 40<<10))
	if err := syscall.Mkfifo(dir+"/pipe.yaml", 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"misnamed.yaml": "rename it", "large.yaml": "larger than 64 KiB", "pipe.yaml": "not a regular file"} {
		if _, err := Load(filepath.Join(dir, name)); !finding.Is(err, finding.ConfigInvalid) || !strings.Contains(finding.From(err).Text(), want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
}

func TestAccess(t *testing.T) {
	c := mustLoad(t, `
mirrors:
  docker.io: {endpoint: ["http://plain.test:5000", "http://both.test", "https://both.test"]}
configs:
  docker.io: {auth: &login {username: me, password: p}}
  a.test:443: {auth: *login, tls: {ca_file: ca.crt}}
  b.test: {auth: {identity_token: t}}
  "*": {tls: {insecure_skip_verify: true}}
`)
	for host, want := range map[string]Access{
		"registry-1.docker.io": {Username: "me", Password: "p", InsecureSkipVerify: true},
		"A.test":               {Username: "me", Password: "p", CAFile: c.Hosts["a.test"].TLS.CA.Path},
		"a.test:5000":          {InsecureSkipVerify: true},
		"b.test:443":           {IdentityToken: "t", InsecureSkipVerify: true},
		"plain.test:5000":      {PlainHTTP: true, InsecureSkipVerify: true},
		"both.test":            {InsecureSkipVerify: true},
		"[::1]:5000":           {PlainHTTP: true, InsecureSkipVerify: true},
	} {
		if got := c.Access(host); got != want {
			t.Errorf("%s has %+v, want %+v", host, got, want)
		}
	}
	if path := c.Access("a.test").CAFile; !filepath.IsAbs(path) {
		t.Errorf("the CA's file is %q", path)
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{sample, "a: &a [*a]", "mirrors: &m\n  a: *m", "configs: {a: {auth: !!str x}}", "? mirrors\n: a", "mirrors: {a: {endpoint: 'b/%22 \\ é'}}"} {
		f.Add(seed)
	}
	path := f.TempDir() + "/registries.yaml"
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), "_file") {
			return // it would name files of the machine
		}
		c, err := Load(write(t, path, text))
		for _, mistake := range finding.All(err) {
			if mistake.Code != finding.ConfigInvalid || !strings.HasPrefix(mistake.Summary, path) {
				t.Errorf("the finding is %v", mistake)
			}
		}
		wantSoundFiles(t, c)
	})
}
