package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"muster/internal/finding"
	"muster/internal/identity"
	"muster/internal/offline"
	"muster/internal/roster"
	"muster/internal/service"
	"muster/internal/state"
)

// Undo stops the applications in the new cluster, and only then lets the old one run them. It returns sentences for a person.
func Undo(ctx context.Context, r Request) (said []string, _ error) {
	unlock, err := lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	j, err := readJournal()
	if err != nil || j == nil {
		return nil, cmp.Or(err, error(finding.New(finding.NotFound, "this machine has no migration to undo").WithFix("run the command where migrate run was run")))
	}
	m := newMigration(r, j)
	if r.From != "" {
		if j.Options.From, err = filepath.Abs(r.From); err != nil {
			return nil, err
		}
	}
	if err := cmp.Or(m.checkOldIsThere(), m.checkAlone(), m.checkNodesAreUp(ctx)); err != nil {
		return nil, err
	}
	if err := r.Consent(m.consequence()); err != nil {
		return nil, err
	}
	// Without the saved cluster all comes back but the pods that have no controller.
	if m.saved, err = readSaved(savedFile, keyFile); err == nil {
		m.Config.DataDir = last(m.Ground.Typed["data-dir"], m.Config.DataDir)
		m.replan()
	} else if !j.Follows && !j.before(stopping) {
		said = append(said, "The saved cluster cannot be read, so pods that have no controller are not made again.")
	}
	if err := m.backUp(ctx); err != nil {
		return nil, err
	}
	j.Undoing = true
	if err := j.save(); err != nil {
		return nil, err
	}
	undo := m.undoNewMachines
	if j.Node != "" {
		undo = m.undoInPlace
	}
	if err := undo(ctx); err != nil {
		return nil, err
	}
	return append(said, m.leftovers()...), removeFiles(append(j.Files, keyFile, savedFile, keptKubeletDir, Folder)...)
}

func (m *migration) consequence() string {
	const since = " What applications have written since the migration stays in Muster's copies of their volumes, and does not go back."
	switch {
	case m.before(stopping):
		return "This clears away a migration that has not stopped anything yet."
	case m.Node == "":
		return "This stops the applications in this cluster, starts them in the old one, and deletes here the objects and namespaces that were brought over." + since
	case m.before(retired):
		return "This lets the old cluster run its applications again."
	}
	return fmt.Sprintf("This stops Muster and its pods, deletes this node's state, and starts %s again.", m.Old.Service) + since
}

// checkOldIsThere keeps Muster from being given up for a cluster that has been uninstalled.
func (m *migration) checkOldIsThere() error {
	if m.Node == "" || m.before(retiring) || Detect().Name == m.Old.Name && (m.Follows || state.Exists(m.journal.Options.From)) {
		return nil
	}
	return finding.New(finding.MigrationBlocked, "%s, or its kubeconfig, is gone from this machine, so there is nothing to go back to", m.Old.Name).
		WithFix("keep Muster, and delete %s; or, if only the kubeconfig has moved, name it with --from", Folder)
}

// checkNodesAreUp is for new machines. Pods on one that is out of reach cannot be stopped, and the rest would be down in vain.
func (m *migration) checkNodesAreUp(ctx context.Context) error {
	if m.Node != "" || m.before(releasing) {
		return nil
	}
	if _, err := m.meetNewCluster(ctx); err != nil {
		return err
	}
	for _, member := range m.members {
		if !member.Online && slices.Contains(member.Duties, roster.WorkerDuty) {
			return finding.New(finding.NodeOffline, "%s is out of reach, and may go on running the applications", member.Name).AsError().
				WithFix("bring it back; or switch it off, and remove it with node remove")
		}
	}
	return nil
}

// checkAlone keeps the old cluster from starting pods while another machine runs them for the new.
func (m *migration) checkAlone() error {
	membership, _ := m.paths().LoadMembership()
	if m.Node == "" || m.Follows || membership == nil || m.before(retired) {
		return nil
	}
	var others []string
	for _, peer := range identity.SavedView(m.paths(), membership).Peers {
		if peer.ID != membership.Self.ID {
			others = append(others, peer.Name)
		}
	}
	if len(others) > 0 {
		return finding.New(finding.MigrationBlocked, "%s would go on running the applications", some(others)).
			WithFix("first undo the migration on each of those, or have it leave; switch off and remove one that cannot")
	}
	return nil
}

// undoInPlace takes the journal's steps back, so that it too may be repeated.
func (m *migration) undoInPlace(ctx context.Context) error {
	if !m.before(retired) {
		if err := m.removeMuster(ctx); err != nil {
			return err
		}
		if err := m.reach(keptAside); err != nil {
			return err
		}
	}
	if !m.before(keptAside) {
		if state.Exists(keptKubeletDir) {
			if _, err := copyTree(ctx, keptKubeletDir, state.KubeletDir, nil); err != nil {
				return err
			}
		}
		if err := m.reach(retiring); err != nil {
			return err
		}
	}
	if !m.before(retiring) {
		m.Progress("starting " + m.Old.Service)
		if err := m.Old.start(ctx); err != nil {
			return err
		}
	}
	halfCopies, _ := filepath.Glob(filepath.Join(m.volumesFolder(), arrivingPrefix+"*"))
	archives, _ := filepath.Glob(filepath.Join(m.paths().Images(), imagePrefix+"*.tar"))
	if err := removeFiles(append(halfCopies, archives...)...); err != nil || m.Follows {
		return err
	}
	return m.resumeOld(ctx)
}

func (m *migration) volumesFolder() string {
	if m.plan != nil {
		return m.plan.foldersOf(m.Node, m.Ground).Volumes
	}
	return m.paths().Volumes()
}

// backUp keeps the objects of a cluster that an undo is about to end.
func (m *migration) backUp(ctx context.Context) error {
	if m.Node == "" || m.before(retired) || offline.IsOneOfSeveralServers(m.Config) || !offline.HoldsData(m.Config) {
		return nil
	}
	path, err := offline.BackUp(ctx, m.Config)
	if err != nil && m.Force {
		m.Progress("the new cluster cannot be backed up, so its objects are lost: " + err.Error())
		return nil
	} else if err != nil {
		return finding.New(finding.MigrationBlocked, "the new cluster cannot be backed up, so it is left as it is").With("cause", "%.600v", err).
			WithFix("mend that, and run the command again; or give up the objects that were made since the migration, by adding --force")
	}
	m.Progress("the new cluster is backed up in " + path)
	return nil
}

func (m *migration) removeMuster(ctx context.Context) (err error) {
	m.Progress("stopping Muster and its pods")
	var departure *offline.Departure
	if offline.IsOneOfSeveralServers(m.Config) {
		if departure, err = offline.Leave(ctx, m.Config); err != nil {
			return err
		}
	}
	// Volumes outlive the node, so their pods get to close them. What this cannot stop, the wipe kills.
	_ = offline.Stop(ctx, m.Config, true)
	if departure == nil && offline.CanLeave(m.Config) {
		if _, err := offline.Leave(ctx, m.Config); err != nil {
			m.Progress("this node could not leave; on the first server, run: muster node remove " + m.Node)
		}
	}
	if err := service.Retire(ctx); err != nil {
		return err
	}
	if _, err := offline.Wipe(ctx, m.Config, false, departure); err != nil {
		return err
	}
	return service.ForgetSettings()
}

// resumeOld waits for the old cluster's API, and lifts the hold.
func (m *migration) resumeOld(ctx context.Context) error {
	var held []string
	m.Progress("letting the old cluster run its applications")
	_, err := await(ctx, m.Patience, func() (_ []string, err error) {
		// k3s writes its kubeconfig anew as it starts.
		if m.old, err = openCluster("the old cluster", m.journal.Options.From); err == nil {
			held, err = m.old.held(ctx)
		}
		return nil, err
	})
	if err != nil {
		return err
	}
	var bare []object
	if m.plan != nil && !m.before(stopping) {
		// An earlier undo may have lifted a hold, and not have woken its controllers.
		held = append(held, namespacesOf(only(m.plan.old.all, func(o object) bool { return o.podSpec() != nil && m.plan.judge.isApplication(o) }))...)
		bare = only(m.plan.old.byKind["Pod"], func(pod object) bool {
			f := m.plan.judge.fateOf(pod)
			return !pod.isFinished() && len(m.plan.old.lineage(pod)) == 1 && (f == moves || f == skipped) && !slices.Contains(m.Skip, pod.id())
		})
	}
	if err := m.old.lift(ctx, held); err != nil {
		return err
	}
	for _, was := range bare {
		pod := was.clone()
		for _, path := range [][]string{{"status"}, {"spec", "ephemeralContainers"}, {"metadata", "uid"}, {"metadata", "resourceVersion"}, {"metadata", "managedFields"}} {
			drop(pod.Object, path...)
		}
		// Its webhooks have yet to start, and admission has yet to hear that the hold is gone.
		if _, err := await(ctx, m.Patience, func() ([]string, error) {
			if _, err := m.old.create(ctx, pod, fieldManager); !apierrors.IsAlreadyExists(err) {
				return nil, err
			}
			there, err := m.old.get(ctx, pod)
			if err == nil && there.GetDeletionTimestamp() != nil {
				err = errors.New("the one that was stopped is still there")
			}
			return nil, err
		}); err != nil {
			return finding.New(finding.MigrationBlocked, "%s has no controller, and cannot be made again in the old cluster", pod.id()).With("error", "%.300v", err).
				WithFix("mend that, and run the command again; or give the pod up, by %s", skipping(pod.id()))
		}
	}
	if m.plan != nil && !m.before(stopping) {
		idle, err := m.old.keepWaking(ctx, m.plan.old, m.Patience)
		if err != nil {
			return err
		}
		if len(idle) > 0 {
			m.Progress("the old cluster has made no pod for " + some(idle) + "; kubectl describe says why")
		}
	}
	return m.old.remove(ctx, newObject(namespaces, "", helperNamespace))
}

// broughtOver reports whether the migration has made an object, its owner or its namespace.
func (m *migration) broughtOver(x *index, o object) bool {
	namespace, _ := x.get("Namespace", "", o.GetNamespace())
	return slices.ContainsFunc(append(x.lineage(o), namespace), func(one object) bool { return one.note(movedNote) == m.ID })
}

func (m *migration) undoNewMachines(ctx context.Context) error {
	if m.before(loading) {
		if to, err := m.openNew(ctx); err == nil {
			_ = to.remove(ctx, newObject(namespaces, "", helperNamespace))
		}
		return m.resumeOld(ctx)
	}
	// With the old cluster out of reach, stopping the new one would leave the applications nowhere.
	if err := m.openOld(); err != nil {
		return err
	}
	if err := m.old.checkRights(ctx); err != nil {
		return err
	}
	to, x, err := m.readNew(ctx)
	if err != nil {
		return err
	}
	isOurs := func(o object) bool { return m.broughtOver(x, o) }
	ours := only(x.all, isOurs)
	// Its webhooks go first, since they would refuse all that follows once their pods have stopped.
	if err := inParallel(ctx, only(ours, func(o object) bool { return tierOf(o) == tierWebhooks }), to.remove); err != nil {
		return err
	}
	m.Progress("stopping the applications in the new cluster")
	names := namespacesOf(only(ours, func(o object) bool {
		namespace, _ := x.get("Namespace", "", o.GetNamespace())
		return o.podSpec() != nil && namespace.GetDeletionTimestamp() == nil
	}))
	if err := to.stop(ctx, names, x, isOurs, m.Patience); err != nil {
		return err
	}
	if err := m.resumeOld(ctx); err != nil {
		return err
	}
	m.Progress("deleting what was brought over")
	return m.unload(ctx, to, x, ours)
}

// unload deletes with no controller at work and no finalizer, so that nothing outside the cluster, which the old one has again, goes too.
func (m *migration) unload(ctx context.Context, to *cluster, x *index, ours []object) error {
	for _, pv := range x.byKind["PersistentVolume"] {
		claim, _ := x.get("PersistentVolumeClaim", text(pv.Object, "spec", "claimRef", "namespace"), text(pv.Object, "spec", "claimRef", "name"))
		if m.broughtOver(x, pv) || m.broughtOver(x, claim) {
			if err := to.patch(ctx, pv, fields{"spec": fields{"persistentVolumeReclaimPolicy": "Retain"}}); err != nil {
				return to.explain("keep the data of "+pv.id(), err)
			}
		}
	}
	for t := tierPods; t >= tierNamespaces; t-- {
		if err := inParallel(ctx, only(ours, func(o object) bool { return tierOf(o) == t && o.GetName() != holdName }), func(ctx context.Context, o object) error {
			if len(o.GetFinalizers()) > 0 && !o.is("CustomResourceDefinition") {
				if err := to.patch(ctx, o, fields{"metadata": fields{"finalizers": nil}}); err != nil {
					return to.explain("release "+o.id(), err)
				}
			}
			return to.remove(ctx, o)
		}); err != nil {
			return err
		}
	}
	held, err := to.held(ctx)
	if err != nil {
		return err
	}
	return to.lift(ctx, held)
}

func (m *migration) leftovers() (said []string) {
	if m.Follows {
		return []string{"This node is the old cluster's again. Its applications start once the migration is undone on the first server too.", "Copies of its volumes stay in " + m.volumesFolder() + "."}
	}
	said = []string{"The old cluster runs its applications again."}
	if m.plan != nil && !m.before(stopped) {
		var copies []string
		for _, v := range m.carrier.copied() {
			copies = append(copies, "  "+v.To+":"+v.Destination)
		}
		if len(copies) > 0 {
			said = slices.Concat(said, []string{"Muster's copies of the volumes stay, with what has been written to them:"}, copies)
		}
	}
	return said
}
