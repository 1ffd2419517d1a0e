package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"

	"helm.sh/helm/v4/pkg/action"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"muster/contract"
)

// digestLabel is on a release's records, beside the owner's.
const digestLabel = "muster-helmchart-digest"

const mostRevisions = 10

// job is one request being served.
type job struct {
	contract.HelmRequest
	reply   contract.HelmReply
	secrets secrets
}

func (j *job) run(ctx context.Context) error {
	// Helm's own logs repeat its errors, with no secret struck out.
	slog.SetDefault(slog.New(slog.DiscardHandler))
	klog.LogToStderr(false)
	klog.SetOutput(io.Discard)
	// What the helm command goes by, so that it can take a release over without conflicts.
	kube.ManagedFieldsManager = "helm"
	j.secrets.add(j.Source.Password, j.Source.IdentityToken)

	wanted := j.Driver
	namespace, err := j.findOwn()
	switch {
	case err != nil:
		return err
	case j.Uninstall && namespace == "":
		return nil
	case j.Uninstall:
		j.reply.Action = "uninstall"
		return j.uninstall(namespace)
	case namespace != "" && j.Driver != wanted:
		return fmt.Errorf("the release is recorded with the driver %s, which cannot change: set driver back", j.Driver)
	case namespace != "" && namespace != j.Namespace:
		return fmt.Errorf("the release is in the namespace %s and cannot move to %s: set targetNamespace back, or delete the HelmChart and make it again", namespace, j.Namespace)
	}
	return j.deploy(ctx)
}

// findOwn returns the namespace of the HelmChart's release, if it has one, and then leaves j.Driver at the one that records it.
func (j *job) findOwn() (namespace string, err error) {
	wanted := j.Driver
	for _, j.Driver = range []string{"secret", "configmap"} {
		everywhere, err := j.connect("")
		if err != nil {
			return "", err
		}
		namesakes, err := revisions(everywhere, j.Release)
		if namespace = ownedIn(namesakes, j.Owner); err != nil || namespace != "" {
			return namespace, err
		}
	}
	j.Driver = wanted
	return "", nil
}

// connect gives access to the releases of a namespace, or with none to those of all.
func (j *job) connect(namespace string) (*action.Configuration, error) {
	flags := genericclioptions.NewConfigFlags(true).WithWrapConfigFn(func(config *rest.Config) *rest.Config {
		config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
		return config
	})
	flags.KubeConfig, flags.Namespace, flags.CacheDir = &j.Kubeconfig, &namespace, &j.Scratch
	cluster := action.NewConfiguration()
	if err := cluster.Init(flags, namespace, j.Driver); err != nil {
		return nil, err
	}
	cluster.Releases.MaxHistory = mostRevisions
	return cluster, nil
}

// revisions returns the records of the releases that have the name, the newest first.
func revisions(cluster *action.Configuration, name string) (history []*release.Release, err error) {
	records, err := cluster.Releases.Query(map[string]string{"owner": "helm", "name": name})
	if errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, nil
	}
	for _, record := range records {
		if known, ok := record.(*release.Release); ok && known.Info != nil {
			history = append(history, known)
		}
	}
	slices.SortFunc(history, func(a, b *release.Release) int { return b.Version - a.Version })
	return history, err
}

// ownedIn returns the namespace of the owner's release, if it has one. Only a release's newest
// record counts: one that has since been installed or rolled back by hand is its user's again.
func ownedIn(namesakes []*release.Release, owner string) string {
	seen := map[string]bool{}
	for _, r := range namesakes {
		if !seen[r.Namespace] && r.Labels[contract.HelmOwnerLabel] == owner {
			return r.Namespace
		}
		seen[r.Namespace] = true
	}
	return ""
}

type step int

const (
	nothing step = iota
	install
	upgrade
	reinstall
	// The others are refusals.
	anothers
	unowned
	aborted
)

// nextStep decides by a release's history, the newest first.
func nextStep(history []*release.Release, r contract.HelmRequest) step {
	if len(history) == 0 {
		return install
	}
	hasRun := func(r *release.Release) bool {
		return r.Info.Status == common.StatusDeployed || r.Info.Status == common.StatusSuperseded
	}
	last := history[0]
	owner, status, tried := last.Labels[contract.HelmOwnerLabel], last.Info.Status, last.Labels[digestLabel] == r.Digest
	switch {
	case owner == "" && !r.TakeOwnership:
		return unowned
	case owner != "" && owner != r.Owner:
		return anothers
	case status == common.StatusDeployed && tried:
		return nothing
	case status == common.StatusUninstalling || status == common.StatusUninstalled:
		// The release is wanted again, so what is left of it is taken up, and not deleted.
		return install
	case tried && r.FailurePolicy == "abort" && (status == common.StatusFailed || status.IsPending()):
		return aborted
	case tried && r.FailurePolicy == "reinstall" && status == common.StatusFailed && atStake(last) == "":
		return reinstall
	case slices.ContainsFunc(history, hasRun):
		return upgrade
	default:
		// An upgrade would skip the install hooks, which have never passed.
		return install
	}
}

// refusal says why a step is not taken.
func (j *job) refusal(next step, history []*release.Release) error {
	switch next {
	case anothers:
		return fmt.Errorf("the release %s in %s belongs to the HelmChart of that name in %s", j.Release, j.Namespace, history[0].Labels[contract.HelmOwnerLabel])
	case unowned:
		return fmt.Errorf("the release %s in %s was not installed by a HelmChart of Muster's, and is left as it is: rename the HelmChart; or copy the release's values into it, "+
			"since it replaces them, and set takeOwnership: true", j.Release, j.Namespace)
	case aborted:
		j.addSecretsOf(history[0])
		return fmt.Errorf("failurePolicy is abort, so revision %d is not tried again until the chart, its values or that policy change: %s", history[0].Version, history[0].Info.Description)
	default:
		return nil
	}
}

func (j *job) deploy(ctx context.Context) error {
	cluster, err := j.connect(j.Namespace)
	if err != nil {
		return err
	}
	history, err := revisions(cluster, j.Release)
	if err != nil {
		return err
	}
	next := nextStep(history, j.HelmRequest)
	switch next {
	case nothing:
		j.note(history[0])
		return nil
	case upgrade:
		j.reply.Action = "upgrade"
	default:
		j.reply.Action = "install"
	}
	values, err := j.values()
	if err = cmp.Or(err, j.refusal(next, history)); err != nil {
		return err
	}
	loaded, err := source(j.Source).load(ctx, j.Scratch)
	if err != nil {
		return err
	}
	switch {
	case next == reinstall:
		err = j.uninstall(j.Namespace)
	case len(history) > 0 && (history[0].Info.Status.IsPending() || history[0].Info.Status == common.StatusUninstalling):
		// Only one Helm at a time works on a HelmChart, so the one that left this is dead.
		history[0].SetStatus(common.StatusFailed, "Interrupted")
		err = cluster.Releases.Update(history[0])
	}
	if err != nil {
		return err
	}
	keeper := &keeper{Interface: cluster.KubeClient, kinds: j.Keep}
	cluster.KubeClient = keeper
	result, err := j.apply(ctx, cluster, next, serverSide(j.ServerSide, history), loaded, values)
	j.reply.Spared, j.reply.Held = keeper.outcome()
	made, _ := result.(*release.Release)
	if made == nil {
		return err
	}
	j.note(made)
	j.addSecretsOf(made)
	if stake := atStake(made); err != nil && j.FailurePolicy == "reinstall" && stake != "" {
		return fmt.Errorf("%w; it is tried again and not reinstalled, since its %s may hold or delete data", err, stake)
	}
	return err
}

func (j *job) addSecretsOf(made *release.Release) {
	j.secrets.addManifest(made.Manifest)
	for _, hook := range made.Hooks {
		j.secrets.addManifest(hook.Manifest)
	}
}

func (j *job) note(made *release.Release) {
	j.reply.Revision = made.Version
	if made.Chart != nil && made.Chart.Metadata != nil {
		j.reply.Version = made.Chart.Metadata.Version
	}
}

func serverSide(asked string, history []*release.Release) bool {
	if asked == "auto" && len(history) > 0 {
		return history[0].ApplyMethod == string(release.ApplyMethodServerSideApply)
	}
	return asked != "false"
}

// apply waits for the chart's hooks, but not for its workloads to be ready.
func (j *job) apply(ctx context.Context, cluster *action.Configuration, next step, serverSide bool, loaded *chart.Chart, values map[string]any) (any, error) {
	labels := map[string]string{contract.HelmOwnerLabel: j.Owner, digestLabel: j.Digest}
	// Helm refuses to force what it merges itself.
	force := j.ForceConflicts && serverSide
	if next == upgrade {
		u := action.NewUpgrade(cluster)
		u.Namespace, u.Labels, u.Timeout, u.WaitStrategy = j.Namespace, labels, j.Timeout, kube.HookOnlyStrategy
		u.ServerSideApply, u.ForceConflicts, u.TakeOwnership = strconv.FormatBool(serverSide), force, j.TakeOwnership
		// With no values given, Helm would keep those of the last revision.
		u.ResetValues, u.MaxHistory = true, mostRevisions
		return u.RunWithContext(ctx, j.Release, loaded, values)
	}
	i := action.NewInstall(cluster)
	i.ReleaseName, i.Namespace, i.Labels, i.Timeout, i.WaitStrategy = j.Release, j.Namespace, labels, j.Timeout, kube.HookOnlyStrategy
	i.CreateNamespace, i.Replace, i.ForceConflicts, i.TakeOwnership = j.CreateNamespace, true, force, j.TakeOwnership
	i.ServerSideApply = serverSide
	return i.RunWithContext(ctx, loaded, values)
}

func (j *job) uninstall(namespace string) error {
	cluster, err := j.connect(namespace)
	if err != nil {
		return err
	}
	u := action.NewUninstall(cluster)
	u.Timeout, u.WaitStrategy, u.DeletionPropagation = j.Timeout, kube.HookOnlyStrategy, "background"
	_, err = u.Run(j.Release)
	return err
}
