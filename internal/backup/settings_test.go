package backup

import (
	"encoding/pem"
	"strings"
	"testing"

	"muster/internal/testkit"
)

func setting(given Settings) func(Settings) (Settings, error) {
	return func(now Settings) (Settings, error) { return now.With(given), nil }
}

func TestKeysToS3AreStoredEncrypted(t *testing.T) {
	first, second := testkit.Must(NewKey()), testkit.Must(NewKey())
	plain := Settings{bucketKey: "backups", accessKey: "access-id", secretKey: "hush-hush"}
	stored := testkit.Must(Settings{}.Edit(first, setting(plain)))
	testkit.Omits(t, testkit.JSON(stored), "access-id", "hush-hush")
	testkit.Equal(t, testkit.Must(stored.Edit(first, setting(plain))), stored)

	opened, whole := stored.Unseal(second.Merge(first))
	testkit.Equal(t, opened, plain)
	testkit.Equal(t, whole, true)
	opened, whole = stored.Unseal(second)
	testkit.Equal(t, opened, Settings{bucketKey: "backups"})
	testkit.Equal(t, whole, false)

	// A server that cannot open them changes the rest, and loses neither.
	opened, _ = testkit.Must(stored.Edit(nil, setting(Settings{bucketKey: "other"}))).Unseal(first)
	testkit.Equal(t, opened, plain.With(Settings{bucketKey: "other"}))
	testkit.Equal(t, testkit.Must(stored.Edit(nil, setting(Settings{accessKey: "none", secretKey: "None"}))), Settings{bucketKey: "backups"})
}

func TestStartKeepsWhatItDoesNotGive(t *testing.T) {
	stored := Settings{"etcd-snapshot-retention": "50", "etcd-s3": "true", bucketKey: "backups", "etcd-s3-insecure": "true", secretKey: "hush"}
	testkit.Equal(t, stored.Started(nil), stored)
	plan := testkit.Must(stored.Started(Settings{"etcd-snapshot-schedule-cron": "@hourly"}).Plan())
	testkit.Equal(t, []any{plan.Retention, plan.Schedule, plan.UseS3, plan.S3.Insecure}, []any{50, "@hourly", true, true})
	// Whoever names the bucket describes the whole place, so plain HTTP ends with its line.
	plan = testkit.Must(stored.Started(Settings{bucketKey: "backups"}).Plan())
	testkit.Equal(t, []any{plan.Retention, plan.UseS3, plan.S3.Insecure, plan.S3.SecretKey}, []any{50, true, false, "hush"})
}

func TestWhichChangesOutlastAStart(t *testing.T) {
	for _, c := range []struct {
		changed, own Settings
		want         bool
	}{
		{Settings{"etcd-snapshot-retention": "9"}, nil, true},
		{Settings{"etcd-snapshot-retention": "9"}, Settings{"etcd-snapshot-retention": "9"}, true},
		{Settings{"etcd-snapshot-retention": "9"}, Settings{"etcd-snapshot-retention": "5"}, false},
		{Settings{"etcd-snapshot-retention": "9"}, Settings{bucketKey: "backups"}, true},
		{Settings{"etcd-s3-folder": "a"}, Settings{bucketKey: "backups"}, false},
		{Settings{"etcd-s3-folder": "none"}, Settings{"etcd-s3-folder": "a"}, false},
	} {
		if got := (Settings{}).With(c.changed).Outlasts(c.changed, c.own); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestOnlyTheCertificatesOfAFileAreStored(t *testing.T) {
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("public")}))
	file := "\ufeff" + certificate + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("private")}))
	testkit.Equal(t, certificatesIn([]byte(strings.ReplaceAll(file, "\n", "\r\n"))), certificate)
}
