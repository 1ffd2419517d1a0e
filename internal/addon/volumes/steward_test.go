package volumes

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestBackupsAreIncrementalAndFew(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		first := s.do(Request{Kind: Backup})
		s.write("second")
		second := s.do(Request{Kind: Backup})
		if testkit.Equal(t, second.Places, []string{"a"}); first.Sent < int64(len(bulk)) || second.Sent > 4096 {
			t.Errorf("the first has sent %d bytes, and the second %d", first.Sent, second.Sent)
		}
		s.write("third")
		s.do(Request{Kind: Backup})
		testkit.Equal(t, len(s.steward.Places.Find(t.Context(), "").Copies), 2)
		testkit.Code(t, testkit.Err(s.try(Request{Kind: Restore, At: first.Taken})), finding.NotFound)

		s.do(Request{Kind: Restore, At: second.Taken})
		testkit.Equal(t, s.read(someClaim), "b:second")
		testkit.Equal(t, s.setAside("b"), []string{"third"})
		testkit.Equal(t, testkit.Must(s.steward.List(t.Context())).Volumes[0].Places, []string{"a"})
	})
}

func TestListSaysWhichCopiesAreOutOfReach(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.do(Request{Kind: Backup})
		testkit.Equal(t, testkit.Must(s.steward.List(t.Context())).Volumes[0].PlacesOffline, []string{})
		s.off.Store("a", true)
		listed := testkit.Must(s.steward.List(t.Context())).Volumes[0]
		testkit.Equal(t, [][]string{listed.Places, listed.PlacesOffline}, [][]string{{"a"}, {"a"}})
	})
}

func TestHooksRunAroundTheFreeze(t *testing.T) {
	for annotations, want := range map[string]struct {
		events string
		code   finding.Code
	}{
		`"muster/backup-before": " sync\r\n", "muster/backup-after": "[\"a b\", \"c\"]"`: {"db[sh -c sync] frozen db[a b c]", ""},
		`"muster/backup-before": "false", "muster/backup-after": "[ -f x ]"`:             {"db[sh -c false] db[sh -c [ -f x ]]", finding.BackupFailed},
		`"muster/backup-before": "[\"a\""`:                                               {"", finding.ConfigInvalid},
		`"muster/backup-before": "sync", "muster/backup-container": "other"`:             {"", finding.ConfigInvalid},
	} {
		onSite(t, func(t *testing.T, s *site) {
			s.api.Write(podPath, `{"metadata": {"annotations": {`+annotations+`}}}`)
			testkit.Code(t, testkit.Err(s.try(Request{Kind: Backup})), want.code)
			testkit.Equal(t, strings.Join(s.events, " "), want.events)
		})
	}
}

func TestAVolumeOutlivesItsNode(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.do(Request{Kind: Backup})
		s.write("newer")
		s.off.Store("b", true)
		testkit.Code(t, testkit.Err(s.try(Request{Kind: Move, To: "c"})), finding.NodeOffline)
		s.do(Request{Kind: Restore, To: "c"})
		testkit.Equal(t, s.read(someClaim), "c:first")
		testkit.Equal(t, s.api.Get(podPath).Text("spec.nodeName"), "")

		s.off.Clear()
		testkit.OK(t, s.steward.Settle(t.Context()))
		s.nodes["b"].Disk.pass(t, 1000*time.Hour)
		testkit.Equal(t, s.setAside("b"), []string{"newer"})
		testkit.Equal(t, s.nodes["b"].Disk.Claims(), nil)
	})
}

func TestARestoreAsAnotherClaimLeavesTheFirstAlone(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.do(Request{Kind: Backup})
		s.write("newer")
		uid := s.api.Get(podPath).Text("metadata.uid")
		s.do(Request{Kind: Restore, As: "copy"})
		testkit.Equal(t, []string{s.read("shop/copy"), s.read(someClaim), s.api.Get(podPath).Text("metadata.uid")}, []string{"b:first", "b:newer", uid})
	})
}

func TestADamagedBackupReplacesNothing(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.do(Request{Kind: Backup})
		s.write("newer")
		pack := testkit.Must(filepath.Glob(string(s.nodes["a"].Store()) + "/*/packs/*"))[0]
		data := testkit.Must(os.ReadFile(pack))
		data[100]++
		must(t, os.WriteFile(pack, data, 0o600))
		_, err := s.try(Request{Kind: Restore})
		testkit.Code(t, err, finding.BackupDamaged)
		testkit.Contains(t, finding.From(err).Text(), "the chunk", "/bulk", filepath.Base(pack))
		testkit.Equal(t, s.read(someClaim), "b:newer")

		s.do(Request{Kind: Backup, Full: true})
		s.do(Request{Kind: Restore})
		testkit.Equal(t, s.read(someClaim), "b:newer")
	})
}

func TestAMoveIsRefusedWhereItsPodCannotRun(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.api.Write("/api/v1/nodes/c", `{"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}`)
		for to, code := range map[string]finding.Code{"c": finding.NotAllowed, "nowhere": finding.NotFound, "": finding.ConfigInvalid, " B ": ""} {
			testkit.Code(t, testkit.Err(s.try(Request{Kind: Move, To: to})), code)
		}
		testkit.Equal(t, s.read(someClaim), "b:first")
	})
}

func TestALostClaimIsHandedBackToKubernetesOnceItsVolumeIsBound(t *testing.T) {
	for controllerRuns, want := range map[bool]string{true: "Pending", false: "Lost"} {
		onSite(t, func(t *testing.T, s *site) {
			s.api.Write(claimPath, `{"status": {"phase": "Lost"}}`)
			s.api.Intercept(func(request *http.Request) error {
				if controllerRuns && request.URL.Path == volumePath && request.Method == http.MethodGet && s.api.Get(volumePath) != nil {
					s.api.Write(volumePath, `{"status": {"phase": "Bound"}}`)
				}
				return nil
			})
			s.do(Request{Kind: Move, To: "c"})
			testkit.Equal(t, s.api.Get(claimPath).Text("status.phase"), want)
		})
	}
}

func TestALostClaimKeepsItsCapacityWhileAPodMayBeMountingIt(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.api.Write(podPath, `{"status": {"phase": "Pending"}}`)
		s.api.Write(claimPath, `{"status": {"phase": "Lost"}}`)
		s.interruptMove()
		testkit.Equal(t, s.api.Get(claimPath).Text("status.capacity.storage"), "1Gi")
	})
}

// interruptMove calls a move off while its pod takes its time to stop.
func (s *site) interruptMove() {
	s.api.Write(podPath, `{"metadata": {"finalizers": ["test/slow"], "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "db", "uid": "db", "controller": true}]}}`)
	job := testkit.Must(s.steward.Start(s.t.Context(), Request{Kind: Move, Claim: someClaim, To: "c"}))
	synctest.Wait()
	testkit.Equal(s.t, testkit.Must(s.steward.Follow(s.t.Context(), job.ID)).Stage, "stopping the pods")
	testkit.Code(s.t, testkit.Must(s.steward.Cancel(s.t.Context(), job.ID)).Failure, finding.NotAllowed)
}

func (s *site) wantHeld() {
	s.t.Helper()
	testkit.Code(s.t, s.steward.Settle(s.t.Context()), finding.VolumeStuck)
	testkit.Equal(s.t, s.api.Get(volumePath), nil)
}

func TestNoPodCanStartBesideOneThatAnInterruptedMoveIsStopping(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.do(Request{Kind: Backup})
		s.interruptMove()
		s.wantHeld()
		s.elect()
		for _, again := range []Request{{Kind: Move, To: "c"}, {Kind: Restore}} {
			testkit.Code(t, testkit.Err(s.try(again)), finding.ServerBusy)
		}
		s.wantHeld()

		woken := s.steward.Relocated.Changed()
		s.api.Write(podPath, `{"status": {"phase": "Succeeded"}}`)
		<-woken
		testkit.OK(t, s.steward.Settle(t.Context()))
		testkit.Equal(t, s.read(someClaim), "b:first")
	})
}

func TestNoRestoreIsPlannedWhileTheHoldsAreUnknown(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.do(Request{Kind: Backup})
		s.interruptMove()
		s.api.Intercept(func(request *http.Request) error {
			if strings.HasSuffix(request.URL.Path, "/configmaps") {
				return errors.New("no answer")
			}
			return nil
		})
		testkit.Code(t, testkit.Err(s.try(Request{Kind: Restore})), finding.APIFailing)
		testkit.Equal(t, s.api.Get(volumePath), nil)
	})
}

func TestAVolumeThatIsHeldForANodeThatIsAwayCanBeRestored(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.do(Request{Kind: Backup})
		s.interruptMove()
		s.off.Store("b", true)
		for range 2 {
			testkit.OK(t, s.steward.KeepSchedule(t.Context()))
			time.Sleep(2 * orphanGrace)
		}
		testkit.Contains(t, finding.From(testkit.Err(s.try(Request{Kind: Move, To: "c"}))).Fix, "restore")
		s.wantHeld()

		time.AfterFunc(time.Minute, func() { s.api.Write(podPath, `{"metadata": {"finalizers": null}}`) })
		s.api.Intercept(func(request *http.Request) error {
			if request.Method == http.MethodPost && s.api.Get(volumePath) == nil {
				time.AfterFunc(podPoll/10, func() { s.where(someClaim) })
			}
			return nil
		})
		s.do(Request{Kind: Restore, To: "c"})
		testkit.Equal(t, s.read(someClaim), "c:first")
	})
}

// A fault is set to strike at some step. It returns what ends it.
var faults = map[string]func(s *site, step int) (mend func()){
	"the link is cut": func(s *site, step int) func() {
		s.budget.Store(int64(step))
		return func() { s.budget.Store(1 << 40) }
	},
	"the server dies": func(s *site, step int) func() {
		s.api.Intercept(func(request *http.Request) error {
			if request.Method != http.MethodGet {
				step--
			}
			if step < 0 {
				s.budget.Store(0)
				return errors.New("connection refused")
			}
			return nil
		})
		return func() { s.api.Intercept(nil); s.budget.Store(1 << 40) }
	},
}

func TestOneWholeCopyOutlastsAFaultAtEachStep(t *testing.T) {
	for name, c := range map[string]struct {
		request Request
		outcome string
	}{
		"move":              {Request{Kind: Move, To: "c"}, "c:newer"},
		"restore":           {Request{Kind: Restore}, "b:first"},
		"restore elsewhere": {Request{Kind: Restore, To: "c"}, "c:first"},
		"backup":            {Request{Kind: Backup, Full: true}, "b:newer"},
	} {
		for kind, fault := range faults {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				for step, struck := 0, true; struck && !t.Failed(); step++ {
					onSite(t, func(t *testing.T, s *site) {
						s.do(Request{Kind: Backup})
						s.write("newer")
						mend := fault(s, step)
						_, err := s.try(c.request)
						struck = err != nil
						mend()
						s.elect()
						testkit.OK(t, s.steward.Settle(t.Context()))
						if now := s.read(someClaim); now != "b:newer" && now != c.outcome || s.api.Get(podPath) == nil {
							t.Fatalf("after step %d the volume is %s, and the pod %v", step, now, s.api.Get(podPath))
						}
						s.do(c.request)
						testkit.OK(t, s.steward.Settle(t.Context()))
						testkit.Equal(t, s.read(someClaim), c.outcome)
						testkit.Equal(t, len(slices.Concat(s.nodes["b"].Disk.Claims(), s.nodes["c"].Disk.Claims())), 1)
						if c.request.Kind != Backup && !slices.Contains(s.setAside("b"), "newer") {
							t.Fatalf("after step %d the former content is lost", step)
						}
					})
				}
			})
		}
	}
}

func TestTheScheduleBacksUpAndSaysWhatItCannot(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		round := func() (places []string, _ error) {
			err := s.steward.KeepSchedule(t.Context())
			for _, c := range s.steward.Places.Find(t.Context(), "").Copies {
				places = append(places, c.Place)
			}
			time.Sleep(firstBackupAfter)
			return places, err
		}
		testkit.Equal(t, testkit.Must(round()), nil)
		s.off.Store("a", true)
		s.off.Store("c", true)
		places, err := round()
		testkit.Code(t, err, finding.VolumeUnprotected)
		testkit.Equal(t, places, []string{"b"})

		s.off.Delete("c")
		testkit.Equal(t, testkit.Must(round()), []string{"c", "b"})
		testkit.Equal(t, testkit.Must(round()), []string{"c", "b"})

		s.members.Cluster.Backups.Slot = time.Now()
		s.api.Write(claimPath, `{"metadata": {"annotations": {"muster/backup": " False "}}}`)
		testkit.Equal(t, testkit.Must(round()), []string{"c", "b"})
		s.api.Write(claimPath, `{"metadata": {"annotations": {"muster/backup": "flase"}}}`)
		places, err = round()
		testkit.Code(t, err, finding.ConfigInvalid)
		testkit.Equal(t, places, []string{"c", "c"})
	})
}
