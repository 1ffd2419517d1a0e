package backup

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"filippo.io/age"

	"muster/internal/config"
	"muster/internal/finding"
)

// Settings are the cluster's schedule, retention and S3, as text by key. Every
// node sees the stored form, in which the keys to S3 are encrypted to the recovery key.
type Settings map[string]string

const (
	bucketKey, accessKey, secretKey, sessionKey = "etcd-s3-bucket", "etcd-s3-access-key", "etcd-s3-secret-key", "etcd-s3-session-token"
	// authoritiesKey holds the content of the file that authorityFileKey names.
	authorityFileKey, authoritiesKey = "etcd-s3-endpoint-ca", "etcd-s3-endpoint-ca-pem"
	// largestAuthorities keeps a whole system bundle out of a record that every node is sent.
	largestAuthorities = 16 << 10
)

var secretKeys = []string{accessKey, secretKey, sessionKey}

// SettingsIn returns those that a server, or a command, was given.
func SettingsIn(cfg *config.Config) Settings {
	given := Settings(cfg.BackupTexts())
	if _, named := given[authorityFileKey]; named {
		given[authoritiesKey] = config.None
		if file, err := os.ReadFile(cfg.S3EndpointCA); err == nil && len(file) <= largestAuthorities {
			given[authoritiesKey] = certificatesIn(file)
		}
	}
	return given
}

// With returns s, changed by what `config set` was given.
func (s Settings) With(given Settings) Settings {
	next := Settings{}
	maps.Copy(next, s)
	if _, replaced := given[accessKey]; replaced {
		// A session belongs to its key.
		delete(next, sessionKey)
	}
	maps.Copy(next, given)
	maps.DeleteFunc(next, func(_, text string) bool { return strings.EqualFold(text, config.None) })
	return next
}

// Started is With for a server's own settings. If they name a bucket they describe the
// whole place, so that a line such as etcd-s3-insecure ends when it is taken out of them.
func (s Settings) Started(given Settings) Settings {
	rest := s.With(nil)
	if _, named := given[bucketKey]; named {
		maps.DeleteFunc(rest, func(key, _ string) bool {
			return strings.HasPrefix(key, "etcd-s3-") && key != "etcd-s3-retention" && !slices.Contains(secretKeys, key)
		})
	}
	return rest.With(given)
}

// HasSecrets reports whether any of the settings is stored encrypted.
func (s Settings) HasSecrets() bool { return len(s.WithoutSecrets()) < len(s) }

// WithoutSecrets returns the rest.
func (s Settings) WithoutSecrets() Settings {
	rest := maps.Clone(s)
	maps.DeleteFunc(rest, func(key, _ string) bool { return slices.Contains(secretKeys, key) })
	return rest
}

// ConcernS3 reports whether any of the settings does.
func (s Settings) ConcernS3() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(s)), func(key string) bool { return strings.HasPrefix(key, "etcd-s3") })
}

// unopened stands, during an Edit, for a secret that none of the keys opens.
const unopened = "(encrypted)"

// Edit changes stored settings. change sees the secrets in the clear, and those that it sets are encrypted to the first of the keys.
func (s Settings) Edit(keys Keys, change func(Settings) (Settings, error)) (Settings, error) {
	before, _ := s.Unseal(keys)
	for _, key := range secretKeys {
		if s[key] != "" && before[key] == "" {
			before[key] = unopened
		}
	}
	after, err := change(before.With(nil))
	for _, key := range secretKeys {
		switch {
		case err != nil || after[key] == "":
		case after[key] == before[key]:
			// The same secret would encrypt differently, and be written again at every start.
			after[key] = s[key]
		default:
			after[key], err = sealText(after[key], keys)
		}
	}
	return after, err
}

func sealText(secret string, keys Keys) (string, error) {
	if len(keys) == 0 {
		return "", errors.New("there is no recovery key")
	}
	var out bytes.Buffer
	encrypted, err := age.Encrypt(&out, keys[0].Recipient())
	if err == nil {
		_, err = io.WriteString(encrypted, secret)
	}
	if err == nil {
		err = encrypted.Close()
	}
	return base64.StdEncoding.EncodeToString(out.Bytes()), err
}

// Unseal returns stored settings in the clear. It leaves out the secrets that none of the keys opens, and then reports false.
func (s Settings) Unseal(keys Keys) (plain Settings, whole bool) {
	plain, whole = s.With(nil), true
	for _, key := range secretKeys {
		if s[key] == "" {
			continue
		}
		var err error
		if plain[key], err = unsealText(s[key], keys); err != nil {
			delete(plain, key)
			whole = false
		}
	}
	return plain, whole
}

func unsealText(text string, keys Keys) (string, error) {
	decrypted, err := age.Decrypt(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)), &opener{keys: keys})
	if err != nil {
		return "", err
	}
	secret, err := io.ReadAll(decrypted)
	return string(secret), err
}

// Plan is what Settings come to, with the defaults filled in.
type Plan struct {
	Off       bool   `json:"off"`
	Schedule  string `json:"schedule"`
	Retention int    `json:"retention"`
	// S3Retention is zero if it is the same.
	S3Retention int       `json:"s3Retention,omitempty"`
	UseS3       bool      `json:"useS3"`
	S3          S3Options `json:"s3"`
}

// Plan reads settings that are not sealed.
func (s Settings) Plan() (Plan, error) {
	b, err := config.BackupsFrom(s)
	return Plan{b.DisableSnapshots, b.SnapshotSchedule, b.SnapshotRetention, b.S3Retention, b.S3, S3Options{
		Endpoint: b.S3Endpoint, EndpointCA: b.S3EndpointCA, Authorities: s[authoritiesKey], Insecure: b.S3Insecure, SkipVerify: b.S3SkipVerify,
		Bucket: b.S3Bucket, Region: b.S3Region, Folder: b.S3Folder,
		AccessKey: b.S3AccessKey.Reveal(), SecretKey: b.S3SecretKey.Reveal(), SessionToken: b.S3SessionToken.Reveal(),
	}}, err
}

// Check refuses settings with which no backup would reach S3. Keys are set one at a time, so it wants both only if paired.
func (s Settings) Check(paired bool) error {
	plan, err := s.Plan()
	if err != nil || !plan.UseS3 {
		return err
	}
	if !paired {
		plan.S3.AccessKey, plan.S3.SecretKey = "", ""
	}
	_, err = NewS3(plan.S3)
	return err
}

// CheckSwitch refuses a bucket that is named, and neither turned on nor off.
func (s Settings) CheckSwitch() error {
	if s[bucketKey] == "" || s["etcd-s3"] != "" {
		return nil
	}
	return finding.New(finding.ConfigInvalid, "etcd-s3-bucket is set and etcd-s3 is not, so no backup would reach the bucket").
		WithFix("set etcd-s3 to true, or to false if that is meant")
}

// Outlasts reports whether a change to s would survive the start of a server with settings of its own.
func (s Settings) Outlasts(changed, own Settings) bool {
	restarted := s.Started(own)
	return maps.Equal(restarted, restarted.With(changed))
}

// ErrSealed is what a server reports that has the cluster's S3 keys, and cannot open them.
var ErrSealed = finding.New(finding.S3Unavailable, "the keys to S3 are encrypted to a recovery key that this server does not have").
	WithFix("start a server that has it; or set etcd-s3-access-key and etcd-s3-secret-key again")

// certificatesIn leaves out all else in a PEM file, which may have a private key in it too.
func certificatesIn(file []byte) string {
	var certificates []byte
	for block, rest := pem.Decode(bytes.TrimPrefix(file, []byte("\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return string(certificates)
}
