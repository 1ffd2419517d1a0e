package charts

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/contract"
)

const (
	defaultTimeout = 5 * time.Minute
	longestTimeout = time.Hour
	longestName    = 53
)

type helmChart struct {
	Metadata metav1.ObjectMeta
	Spec     spec
	Status   status
}

func (h *helmChart) String() string { return h.Metadata.Namespace + "/" + h.Metadata.Name }

// InstalledAnnotation is on a HelmChart that has come from another cluster together with its release. Helm is first run
// when it changes: a chart with no version would otherwise be upgraded, and its hooks run, in the middle of the move.
const InstalledAnnotation = "muster/release-installed"

// installedDigest is that of the request which the release is known to match.
func (h *helmChart) installedDigest(wanted string) string {
	if h.Metadata.Annotations[InstalledAnnotation] == "true" && h.Metadata.Generation == 1 && len(h.Status.Conditions) == 0 {
		return wanted
	}
	return h.Status.Digest
}

// helmChartConfig overrides the values of the HelmChart that has its name.
type helmChartConfig struct {
	Metadata metav1.ObjectMeta
	Spec     values
}

type values struct {
	ValuesContent string
	Values        map[string]any
	ValuesSecrets []struct {
		Name          string
		Keys          []string
		IgnoreUpdates bool
	}
	FailurePolicy string
	// ServerSide is text in k3s, and people write it without quotes.
	ServerSide     any
	ForceConflicts *bool
}

type spec struct {
	values
	Chart, Repo, Version, ChartContent string
	TargetNamespace, Timeout           string
	CreateNamespace, TakeOwnership     bool
	Set                                map[string]any
	Driver                             string
	HelmVersion                        string
	BackOffLimit                       *int

	RepoCA                                                string
	RepoCAConfigMap, AuthSecret, DockerRegistrySecret     struct{ Name string }
	AuthPassCredentials, InsecureSkipTLSVerify, PlainHTTP bool
}

// request is what Helm is to be asked, and what only the controller knows about that.
type request struct {
	contract.HelmRequest
	// stamps stand for the values' texts in the digest.
	stamps []string
	// doubt is added to the message of a failure.
	doubt string
}

// valuesFile is values, and what stands for them in the digest.
type valuesFile struct {
	contract.ValuesFile
	stamp string
}

// requestFor returns what the object itself asks for. An uninstall needs nothing of the spec, so no mistake in it stops one.
func requestFor(h *helmChart) (r request, err error) {
	r.HelmRequest = contract.HelmRequest{Release: h.Metadata.Name, Owner: h.Metadata.Namespace, Timeout: defaultTimeout, Uninstall: h.Metadata.DeletionTimestamp != nil}
	timeout, err := time.ParseDuration(cmp.Or(strings.TrimSpace(h.Spec.Timeout), defaultTimeout.String()))
	sound := err == nil && timeout > 0 && timeout <= longestTimeout
	if sound {
		r.Timeout = timeout
	}
	switch {
	case r.Uninstall:
		return r, nil
	case !sound:
		return r, errors.New("spec.timeout must be a duration of at most 1h, such as 300s or 10m")
	case len(r.Release) > longestName:
		return r, fmt.Errorf("its name is the release's, which Helm limits to %d characters", longestName)
	case !slices.Contains([]string{"", "v3", "v4"}, keyword(h.Spec.HelmVersion)):
		return r, errors.New("spec.helmVersion must be v3 or v4, or be left out")
	case !slices.Contains([]string{"", "secret", "configmap"}, keyword(h.Spec.Driver)):
		return r, errors.New("spec.driver must be secret or configmap")
	case h.Spec.BackOffLimit != nil && *h.Spec.BackOffLimit < 0:
		return r, errors.New("spec.backOffLimit cannot be below zero")
	}
	r.Namespace, r.CreateNamespace = cmp.Or(strings.TrimSpace(h.Spec.TargetNamespace), r.Owner), h.Spec.CreateNamespace
	r.TakeOwnership, r.Set, r.Driver = h.Spec.TakeOwnership, h.Spec.Set, cmp.Or(keyword(h.Spec.Driver), "secret")
	r.Source, err = sourceOf(h.Spec)
	return r, err
}

func keyword(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// setPolicies takes those of a HelmChartConfig, or else of its HelmChart.
func (r *request) setPolicies(own, override values) error {
	r.FailurePolicy = cmp.Or(keyword(override.FailurePolicy), keyword(own.FailurePolicy), "retry")
	r.ServerSide, r.ForceConflicts = "true", *cmp.Or(override.ForceConflicts, own.ForceConflicts, new(true))
	for _, given := range []any{own.ServerSide, override.ServerSide} {
		if given != nil {
			r.ServerSide = keyword(fmt.Sprint(given))
		}
	}
	if !slices.Contains([]string{"retry", "abort", "reinstall"}, r.FailurePolicy) {
		return errors.New("spec.failurePolicy must be retry, abort or reinstall")
	}
	if !slices.Contains([]string{"true", "false", "auto"}, r.ServerSide) {
		return errors.New("spec.serverSide must be true, false or auto")
	}
	return nil
}

// givesUp reports whether the retries that backOffLimit allows are used up. An uninstall never gives up.
func (h *helmChart) givesUp(failures int) bool {
	return h.Metadata.DeletionTimestamp == nil && h.Spec.BackOffLimit != nil && failures > *h.Spec.BackOffLimit
}

// sourceOf lets nothing through but inline content and addresses on the network.
func sourceOf(s spec) (contract.ChartSource, error) {
	if encoded := strings.Join(strings.Fields(s.ChartContent), ""); encoded != "" {
		content, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return contract.ChartSource{}, errors.New("spec.chartContent must be a packaged chart in base64")
		}
		return contract.ChartSource{Content: content}, nil
	}
	chart, repo, version := strings.TrimSpace(s.Chart), strings.TrimSpace(s.Repo), strings.TrimSpace(s.Version)
	switch {
	case chart == "":
		return contract.ChartSource{}, errors.New("it needs spec.chart or spec.chartContent")
	case strings.Contains(chart, "%{KUBERNETES_API}%"):
		return contract.ChartSource{}, errors.New("servers do not serve charts from their disks: put the archive into spec.chartContent")
	case isRemote(chart):
		return contract.ChartSource{Chart: chart, Version: version}, nil
	case repo == "" || strings.Contains(chart, "://"):
		return contract.ChartSource{}, errors.New("spec.chart must be a name in spec.repo, or an https://, http:// or oci:// address; it cannot be a file")
	case !isRemote(repo):
		return contract.ChartSource{}, errors.New("spec.repo must be an https://, http:// or oci:// address")
	case strings.HasPrefix(repo, "oci://"):
		return contract.ChartSource{Chart: strings.TrimRight(repo, "/") + "/" + chart, Version: version}, nil
	default:
		// Instructions for the helm command put a local alias before the name.
		return contract.ChartSource{Chart: path.Base(chart), Repo: repo, Version: version}, nil
	}
}

func isRemote(location string) bool {
	address, err := url.Parse(location)
	return err == nil && address.Host != "" && (address.Scheme == "https" || address.Scheme == "http" || strings.HasPrefix(location, "oci://"))
}

// digest covers all that decides what a release holds, and not how its chart is
// reached. It is stored, so a change to its form would upgrade every release.
func (r request) digest() string {
	var set any
	if len(r.Set) > 0 {
		set = r.Set
	}
	return "1-" + hash(r.Namespace, r.Source.Chart, r.Source.Repo, r.Source.Version, r.Source.Content, r.stamps, set)
}

func hash(parts ...any) string {
	encoded, _ := json.Marshal(parts) // all of it came from JSON
	return fmt.Sprintf("%.20x", sha256.Sum256(encoded))
}
