package contract

import (
	"path"
	"time"
)

// HelmProgram is the argv[0] with which the packed kubectl reads a HelmRequest, and writes a HelmReply.
const HelmProgram = "helm-action"

// HelmOwnerLabel is on a release's records, and has the namespace of the HelmChart that owns it.
const HelmOwnerLabel = "muster-helmchart-namespace"

// HelmRequest asks for one install, upgrade or uninstall.
type HelmRequest struct {
	Kubeconfig string
	// Scratch is an empty folder that the supervisor removes afterwards.
	Scratch string

	Release, Namespace string
	// Owner is the HelmChart's namespace, and Digest stands for all that it asks for.
	Owner, Digest                             string
	Uninstall, CreateNamespace, TakeOwnership bool
	Timeout                                   time.Duration
	// FailurePolicy is retry, abort or reinstall.
	FailurePolicy string
	// Driver is secret or configmap, and ServerSide is true, false or auto.
	Driver, ServerSide string
	ForceConflicts     bool
	// Keep are the kinds that an upgrade never deletes.
	Keep []Object

	Source ChartSource
	// Values are laid over one another in order, and Set over them all.
	Values []ValuesFile
	Set    map[string]any
}

// ChartSource is a packaged chart, or else where one is and how to get it.
type ChartSource struct {
	Chart, Repo, Version string
	Content              []byte

	Username, Password, IdentityToken              string
	PassCredentials, InsecureSkipVerify, PlainHTTP bool
	// All three are PEM.
	Authorities, Certificate, Key string
}

// ValuesFile is values in YAML. Messages call it by its name, and never quote a secret one.
type ValuesFile struct {
	Name, Text string
	Secret     bool
}

// HelmReply is the outcome of a HelmRequest.
type HelmReply struct {
	// Action is what was done or tried: install, upgrade or uninstall. It is empty if there was nothing to do.
	Action   string
	Revision int
	Version  string
	Error    string
	// Spared are the objects of the kinds to keep that the release has lost, and Held those that it has.
	Spared, Held []Object
}

// Object is one object in the cluster, or with no name a kind of them. It is stored, in the status of HelmCharts.
type Object struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Resource  string `json:"resource"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (o Object) String() string { return o.Kind + " " + path.Join(o.Namespace, o.Name) }
