package controllers

import (
	"context"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// A server that has no rival writes its lease this often, and for this long.
const soleRenewal, soleLease = 40 * time.Second, time.Minute

// sparingLock leaves most renewals out on a cluster's only server, where they would be most of all that is written.
// It skips one only while the lease that it last wrote still covers it, so a rival that turns up is safe from it.
type sparingLock struct {
	resourcelock.Interface
	isSole func() bool
	// covered is when the next renewal is due.
	covered time.Time
}

// Get takes another's lease for over on a sole server. Its holder is no member, and the API refuses it.
func (l *sparingLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != l.Identity() && l.isSole() {
		record.HolderIdentity = ""
	}
	return record, raw, err
}

func (l *sparingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	began, sole := time.Now(), l.isSole()
	if sole && began.Before(l.covered) {
		return nil
	}
	if l.covered = (time.Time{}); sole {
		record.LeaseDurationSeconds = int(soleLease.Seconds())
	}
	err := l.Interface.Update(ctx, record)
	if err == nil && sole {
		l.covered = began.Add(soleRenewal)
	}
	return err
}
