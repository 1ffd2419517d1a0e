// Package metadb checks containerd's databases, in a process of its own, since a damaged one can crash its reader.
package metadb

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"muster/contract"
)

// Main checks each file that its arguments name.
func Main() error {
	for _, path := range os.Args[1:] {
		fmt.Println(contract.CheckingMark + path)
		if err := check(path); err != nil {
			return err
		}
	}
	return nil
}

func check(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	// containerd would take it for a new one, which the other database then contradicts.
	if info.Size() == 0 {
		return errors.New("it is empty")
	}
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || errors.Is(err, bolterrors.ErrTimeout) {
		// Neither says anything of its content.
		return nil
	} else if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bolt.Tx) error {
		if tx.Size() > info.Size() {
			return fmt.Errorf("it is cut short, to %d of %d bytes", info.Size(), tx.Size())
		}
		// Reading a page that is not what it should be panics.
		return tx.ForEach(func(_ []byte, bucket *bolt.Bucket) error { return walk(bucket) })
	})
}

func walk(bucket *bolt.Bucket) error {
	return bucket.ForEachBucket(func(name []byte) error { return walk(bucket.Bucket(name)) })
}
