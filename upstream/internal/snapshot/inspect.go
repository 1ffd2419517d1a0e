// Package snapshot opens, restores and salvages etcd's database, which the supervisor cannot: it links no bbolt.
package snapshot

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"strings"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"muster/contract"
)

const kubernetesPrefix = "/registry/"

// Inspect checks a snapshot's hash and structure, and reads every key in it.
func Inspect(path, prefix string) (summary contract.Snapshot, err error) {
	if err := checkHash(path); err != nil {
		return summary, err
	}
	db, err := bolt.Open(path, 0o400, &bolt.Options{ReadOnly: true})
	if err != nil {
		return summary, err
	}
	defer db.Close()
	summary.Records = map[string][]byte{}
	objects := map[string]bool{}
	err = db.View(func(tx *bolt.Tx) (damage error) {
		// The check reads from the transaction until its channel closes.
		for fault := range tx.Check() {
			damage = cmp.Or(damage, fault)
		}
		history := tx.Bucket(schema.Key.Name())
		if damage != nil || history == nil {
			return cmp.Or(damage, errors.New("the database is not etcd's"))
		}
		return history.ForEach(func(revision, encoded []byte) error {
			var pair mvccpb.KeyValue
			if err := proto.Unmarshal(encoded, &pair); err != nil {
				return err
			}
			summary.Revision = mvcc.BytesToRev(revision).Main
			record, isRecord := strings.CutPrefix(string(pair.Key), prefix)
			switch deleted := mvcc.IsTombstone(revision); {
			case isRecord && deleted:
				delete(summary.Records, record)
			case isRecord:
				summary.Records[record] = pair.Value
			case deleted:
				delete(objects, string(pair.Key))
			case bytes.HasPrefix(pair.Key, []byte(kubernetesPrefix)):
				objects[string(pair.Key)] = true
			}
			return nil
		})
	})
	summary.Objects = len(objects)
	return summary, err
}

// checkHash compares the database with the SHA-256 that follows it.
func checkHash(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	hash := sha256.New()
	if _, err := io.CopyN(hash, file, max(0, info.Size()-sha256.Size)); err != nil {
		return err
	}
	stated, err := io.ReadAll(file)
	if err == nil && !bytes.Equal(stated, hash.Sum(nil)) {
		err = errors.New("the database does not match its hash")
	}
	return err
}
