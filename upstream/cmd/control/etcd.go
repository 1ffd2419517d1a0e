package main

import (
	"errors"
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/verify"
)

func runEtcd() error {
	etcdmain.Main(os.Args)
	return nil
}

// checkEtcd fails, or panics, if the data directory in its argument is damaged.
func checkEtcd() error {
	if len(os.Args) != 2 {
		return errors.New("usage: etcd-check DATA-DIR")
	}
	// Verify passes a directory that has no database at all.
	if _, err := os.Stat(datadir.ToBackendFileName(os.Args[1])); err != nil {
		return err
	}
	return verify.Verify(verify.Config{DataDir: os.Args[1]})
}
