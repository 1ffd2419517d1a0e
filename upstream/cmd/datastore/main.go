// Command datastore is the multi-call program that holds etcd and the tools for its data. It is apart
// from control because etcd links text/template, which keeps the linker from dropping unused methods.
package main

import (
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"strconv"

	"go.etcd.io/etcd/server/v3/etcdmain"

	"muster/upstream/internal/multicall"
	"muster/upstream/internal/snapshot"
)

func main() {
	multicall.Main(map[string]func() error{
		"etcd":         runEtcd,
		"etcd-check":   checkEtcd,
		"etcd-inspect": inspectSnapshot,
		"etcd-restore": restoreSnapshot,
		"etcd-salvage": salvageEtcd,
	})
}

func runEtcd() error {
	// etcd runs on 32-bit ARM only if it is asked to. It does not read this elsewhere, and would warn of it.
	if runtime.GOARCH == "arm" {
		if err := os.Setenv("ETCD_UNSUPPORTED_ARCH", runtime.GOARCH); err != nil {
			return err
		}
	}
	etcdmain.Main(os.Args)
	return nil
}

// checkEtcd fails, or panics, if the data directory in its argument is damaged.
func checkEtcd() error {
	if len(os.Args) != 2 {
		return errors.New("usage: etcd-check DATA-DIR")
	}
	return snapshot.Check(os.Args[1])
}

func inspectSnapshot() error {
	if len(os.Args) != 3 {
		return errors.New("usage: etcd-inspect SNAPSHOT PREFIX")
	}
	summary, err := snapshot.Inspect(os.Args[1], os.Args[2])
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(summary)
}

func restoreSnapshot() error {
	if len(os.Args) != 7 {
		return errors.New("usage: etcd-restore SNAPSHOT DATA-DIR NAME PEER-URL CLUSTER-TOKEN BUMP")
	}
	bump, err := strconv.ParseUint(os.Args[6], 10, 63)
	if err != nil {
		return err
	}
	return snapshot.Restore(os.Args[1], os.Args[2], snapshot.Member{Name: os.Args[3], PeerURL: os.Args[4], ClusterToken: os.Args[5]}, bump)
}

func salvageEtcd() error {
	if len(os.Args) != 4 {
		return errors.New("usage: etcd-salvage DATA-DIR SCRATCH-DIR SNAPSHOT")
	}
	return snapshot.Salvage(os.Args[1], os.Args[2], os.Args[3])
}
