package roster

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"muster/internal/finding"
)

// A name is also the value of the hostname label, and so shorter than Kubernetes would allow a Node's.
const maxNameLength = validation.LabelValueMaxLength

const (
	maxLabels = 64
	maxTaints = 32
)

var notNameCharacters = regexp.MustCompile(`[^a-z0-9]+`)

// CheckName returns a name-invalid finding, with a name that would do.
func CheckName(name string) error {
	_, notAnAddress := netip.ParseAddr(name)
	if finding.WithoutTokens(name) != name {
		return finding.New(finding.NameInvalid, "the node's name looks like a token").WithFix("give the token to --token, and a name to --node-name")
	}
	if len(name) <= maxNameLength && len(validation.IsDNS1123Subdomain(name)) == 0 && notAnAddress != nil {
		return nil
	}
	suggestion := strings.Trim(notNameCharacters.ReplaceAllString(strings.ToLower(name), "-"), "-")
	suggestion = strings.TrimRight(suggestion[:min(len(suggestion), maxNameLength)], "-")
	if suggestion == "" {
		suggestion = "node-1"
	}
	return finding.New(finding.NameInvalid, "%.80q cannot be a node's name", name).
		With("rule", "at most %d lower-case letters, digits, hyphens and dots, and not an IP address", maxNameLength).
		WithFix("add --node-name %s", suggestion)
}

// WithID appends the start of a member's ID to a name, which it shortens if need be.
func WithID(name, memberID string) string {
	suffix := "-" + memberID[:6]
	return strings.TrimRight(name[:min(len(name), maxNameLength-len(suffix))], "-.") + suffix
}

// RoleLabelPrefix starts the labels that `kubectl get nodes` shows as roles.
const RoleLabelPrefix = "node-role.kubernetes.io/"

var (
	serverRoles = []string{"control-plane", "master", "etcd"}
	// descriptiveLabels are the ones in Kubernetes' own namespaces that a kubelet may set too.
	descriptiveLabels = []string{"topology.kubernetes.io/zone", "topology.kubernetes.io/region"}
)

// Privileged reports whether a label would give an agent trust that it must not
// grant itself: a server's role, or a name that Kubernetes reserves for administrators.
func Privileged(label string) bool {
	if role, isRole := strings.CutPrefix(label, RoleLabelPrefix); isRole {
		return slices.Contains(serverRoles, strings.ToLower(role))
	}
	namespace, _, qualified := strings.Cut(label, "/")
	under := func(domain string) bool { return namespace == domain || strings.HasSuffix(namespace, "."+domain) }
	reserved := qualified && (under("kubernetes.io") || under("k8s.io"))
	return reserved && !under("node.kubernetes.io") && !under("kubelet.kubernetes.io") && !slices.Contains(descriptiveLabels, label)
}

// CheckLabels refuses labels and taints that are ill-formed, too many, or not the role's to ask for.
func CheckLabels(role Role, labels map[string]string, taints []string) error {
	if len(labels) > maxLabels || len(taints) > maxTaints {
		return finding.New(finding.ConfigInvalid, "a node may ask for at most %d labels and %d taints", maxLabels, maxTaints)
	}
	for key, value := range labels {
		if !validLabel(key, value) {
			return finding.New(finding.ConfigInvalid, "%.80q is not a valid label", key+"="+value)
		}
		if role == Agent && Privileged(key) {
			return finding.New(finding.NotAllowed, "an agent may not give itself the label %s", key).
				WithFix("drop that --node-label; an administrator can set it with kubectl once the node has joined")
		}
	}
	for _, text := range taints {
		if _, ok := ParseTaint(text); !ok {
			return finding.New(finding.ConfigInvalid, "%.80q is not a valid taint", text)
		}
	}
	return nil
}

func validLabel(key, value string) bool {
	return len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) == 0
}

// Taint is a Node's taint, in Kubernetes' own JSON form.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// ParseTaint reads key[=value]:Effect.
func ParseTaint(text string) (Taint, bool) {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	known := slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect)
	return Taint{key, value, effect}, known && validLabel(key, value)
}
