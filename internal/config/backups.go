package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/finding"

	"github.com/robfig/cron/v3"
)

// Backups are a server's settings for taking and keeping backups. They have k3s's names.
type Backups struct {
	DisableSnapshots  bool
	SnapshotSchedule  string // a cron expression that cron.ParseStandard accepts
	SnapshotRetention int
	// S3Retention is zero if S3 keeps as many as the servers do.
	S3Retention int
	SnapshotDir string // empty means the data directory's own folder

	S3, S3Insecure, S3SkipVerify                           bool
	S3Endpoint, S3EndpointCA, S3Bucket, S3Region, S3Folder string
	S3AccessKey, S3SecretKey, S3SessionToken               Secret
}

const mostRetention = 10000

var backupSettings = []*setting{
	serverToggle("etcd-disable-snapshots", "take no scheduled backups", func(c *Config) *bool { return &c.DisableSnapshots }),
	{
		key: "etcd-snapshot-schedule-cron", placeholder: "CRON", byDefault: "0 */12 * * *", serverOnly: true,
		help:  "when to take a backup: five cron fields, or such as @daily or @every 6h",
		apply: store(parseSchedule, func(c *Config) *string { return &c.SnapshotSchedule }),
	},
	{
		key: "etcd-snapshot-retention", placeholder: "COUNT", byDefault: "5", serverOnly: true,
		help:  "keep this many scheduled backups in each place",
		apply: store(parseRetention, func(c *Config) *int { return &c.SnapshotRetention }),
	},
	ofStores(&setting{
		key: "etcd-snapshot-dir", placeholder: "DIR", help: "keep backups in this directory, rather than in the data directory",
		apply: store(parsePath, func(c *Config) *string { return &c.SnapshotDir }),
	}),
	{
		key: "etcd-s3-retention", placeholder: "COUNT", serverOnly: true,
		help:  "keep this many scheduled backups in S3, rather than as many as elsewhere",
		apply: store(parseRetention, func(c *Config) *int { return &c.S3Retention }),
	},
	ofStores(serverToggle("etcd-s3", "also keep backups in S3", func(c *Config) *bool { return &c.S3 })),
	ofStores(&setting{
		key: "etcd-s3-endpoint", placeholder: "HOST[:PORT]", byDefault: "s3.amazonaws.com", private: true, help: "the S3 server",
		apply: store(asTyped, func(c *Config) *string { return &c.S3Endpoint }),
	}),
	ofStores(&setting{
		key: "etcd-s3-endpoint-ca", placeholder: "FILE", help: "trust the authorities in this file for the S3 server",
		apply: store(parsePath, func(c *Config) *string { return &c.S3EndpointCA }),
	}),
	ofStores(serverToggle("etcd-s3-insecure", "talk to the S3 server in plain HTTP", func(c *Config) *bool { return &c.S3Insecure })),
	ofStores(serverToggle("etcd-s3-skip-ssl-verify", "accept any certificate from the S3 server", func(c *Config) *bool { return &c.S3SkipVerify })),
	ofStores(&setting{key: "etcd-s3-bucket", placeholder: "NAME", help: "the bucket", apply: store(asTyped, func(c *Config) *string { return &c.S3Bucket })}),
	ofStores(&setting{key: "etcd-s3-region", placeholder: "NAME", help: "the bucket's region, if its server is not to be asked", apply: store(asTyped, func(c *Config) *string { return &c.S3Region })}),
	ofStores(&setting{key: "etcd-s3-folder", placeholder: "PATH", help: "the folder in the bucket", apply: store(asTyped, func(c *Config) *string { return &c.S3Folder })}),
	s3Credential("etcd-s3-access-key", "AWS_ACCESS_KEY_ID", "the access key", func(c *Config) *Secret { return &c.S3AccessKey }),
	s3Credential("etcd-s3-secret-key", "AWS_SECRET_ACCESS_KEY", "the secret key", func(c *Config) *Secret { return &c.S3SecretKey }),
	s3Credential("etcd-s3-session-token", "AWS_SESSION_TOKEN", "the session token", func(c *Config) *Secret { return &c.S3SessionToken }),
}

// ofStores marks a setting that says where backups are, which the commands that read one need too.
func ofStores(s *setting) *setting {
	s.serverOnly, s.alsoFlagOf = true, []Scope{Backup, Restore}
	return s
}

func s3Credential(key, variable, what string, field func(*Config) *Secret) *setting {
	return ofStores(&setting{key: key, placeholder: "SECRET", private: true, k3sVariable: variable, help: what + " for S3", apply: store(parseSecret, field)})
}

func parseSchedule(text string) (string, error) {
	// The library panics on a time zone that no schedule follows.
	if strings.Contains(text, "TZ=") && !strings.Contains(text, " ") {
		return "", errors.New("must have a schedule after the time zone")
	}
	schedule, err := cron.ParseStandard(text)
	if err != nil {
		return "", errors.New("must be five cron fields such as \"0 */12 * * *\", or such as @daily or @every 6h")
	}
	if schedule.Next(time.Now()).IsZero() {
		return "", errors.New("must name a day that exists")
	}
	return text, nil
}

func parseRetention(text string) (int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 || count > mostRetention {
		return 0, errors.New("must be a number from 1 to " + strconv.Itoa(mostRetention))
	}
	return count, nil
}

// BackupTexts returns, by key, those of the cluster's backup settings that were given here. It holds secrets.
func (c *Config) BackupTexts() map[string]string {
	texts := map[string]string{}
	for _, s := range backupSettings {
		// The AWS variables may be there for another program.
		ambient := s.k3sVariable != "" && c.Origin(s.key) == s.k3sVariable && !c.S3
		if c.Given(s.key) && s.lasts() != unlessWritten && !ambient {
			texts[s.key] = s.portable((*c.texts)[s.key][0])
		}
	}
	return texts
}

// BackupsFrom is the counterpart of BackupTexts. It overlooks keys that it does not know, which a newer Muster may have stored.
func BackupsFrom(texts map[string]string) (Backups, error) {
	var assignments []assignment
	for _, s := range backupSettings {
		if text, given := texts[s.key]; given {
			assignments = append(assignments, assignment{setting: s, values: []value{{text, "cluster"}}, origin: "cluster"})
		}
	}
	c, problems := build(assignments, Server, false)
	return c.Backups, finding.Join(problems)
}

// ShowBackups is Show for the settings that the cluster has stored.
func ShowBackups(texts map[string]string) (shown []Shown) {
	for _, s := range backupSettings {
		if text, given := texts[s.key]; given {
			shown = append(shown, Shown{s.key, s.printable([]string{text}), "cluster"})
		}
	}
	return shown
}

// withoutBackupMistakes takes out the backup settings that cannot be used, since those must keep neither a server down, nor
// the commands that mend one from running. A flag of such a command is refused as usual.
func withoutBackupMistakes(assignments []assignment, scope Scope) (usable []assignment, mistakes []*finding.Finding) {
	for _, a := range assignments {
		var wrong []*finding.Finding
		if slices.Contains(backupSettings, a.setting) && scope != Agent && (scope == Server || a.level < k3sVariableLevel) {
			_, wrong = build([]assignment{a}, Server, false)
		}
		if mistakes = append(mistakes, wrong...); len(wrong) == 0 {
			usable = append(usable, a)
		}
	}
	return usable, mistakes
}
