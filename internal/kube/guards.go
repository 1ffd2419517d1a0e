package kube

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

// guardFlags returns the API server's flags for audit, OIDC and Pod Security, and the files that they name.
func (c ControlPlane) guardFlags(guards roster.Guards) (flags map[string]string, files map[string]any) {
	paths := c.Cache.Paths
	flags, files = map[string]string{}, map[string]any{}
	if level, on := map[string]string{roster.AuditMetadata: "Metadata", roster.AuditRequest: "Request"}[guards.Audit]; on {
		policy := paths.InRun("audit-policy.json")
		files[policy], flags["audit-policy-file"], flags["audit-log-path"] = auditPolicy(level), policy, filepath.Join(paths.Logs(), "audit.log")
		flags["audit-log-maxsize"], flags["audit-log-maxbackup"] = "50", "4"
	}
	if guards.EnforcesPodSecurity() {
		admission := paths.InRun("admission.json")
		files[admission], flags["admission-control-config-file"] = podSecurity(guards.PodSecurity), admission
	}
	if _, structured := supervise.Value(c.APIServerArgs, "authentication-config"); guards.HasOIDC() && !structured {
		// Without these, whoever names a group at the provider could name one of the cluster's.
		flags["oidc-username-prefix"], flags["oidc-groups-prefix"], flags["oidc-groups-claim"] = "oidc:", "oidc:", "groups"
		for pair := range strings.SplitSeq(guards.OIDC, ",") {
			name, value, _ := strings.Cut(pair, "=")
			flags["oidc-"+name] = value
		}
		if guards.OIDCAuthority != "" {
			flags["oidc-ca-file"] = paths.InRun("oidc-ca.crt")
			files[flags["oidc-ca-file"]] = guards.OIDCAuthority
		}
	}
	return flags, files
}

func writeFiles(files map[string]any) (err error) {
	for path, content := range files {
		if text, isText := content.(string); isText {
			err = errors.Join(err, state.WriteFile(path, []byte(text)))
		} else {
			err = errors.Join(err, state.WriteJSON(path, content))
		}
	}
	return err
}

// auditPolicy leaves out the components' own chatter, which would wear a disk out and bury what people have done.
func auditPolicy(level string) object {
	of := func(group string, resources ...string) object { return object{"group": group, "resources": resources} }
	reads, secrets := []string{"get", "list", "watch"}, of("", "secrets")
	components := []string{"system:apiserver", "system:kube-controller-manager", "system:kube-scheduler", "system:kube-proxy", dnsUser, MetricsUser, frontProxyUser}
	machinery := []string{"system:nodes", supervisorsGroup}
	return object{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": []string{"RequestReceived"}, "rules": []object{
		{"level": "None", "users": components, "verbs": reads},
		{"level": "Metadata", "resources": []object{secrets}},
		{"level": "None", "userGroups": machinery, "verbs": reads},
		{"level": "None", "nonResourceURLs": []string{"/healthz*", "/livez*", "/readyz*", "/version", "/api", "/apis", "/openapi/*"}},
		{"level": "None", "resources": []object{of("coordination.k8s.io", "leases"), of("", "events", "nodes/status"), of("events.k8s.io", "events")}, "verbs": []string{"get", "create", "update", "patch"}},
		// Their bodies hold credentials.
		{"level": "Metadata", "resources": []object{of("", "configmaps", "serviceaccounts/token"), of("authentication.k8s.io", "tokenreviews"), of("helm.cattle.io", "helmcharts", "helmchartconfigs")}},
		{"level": level},
	}}
}

// podSecurity exempts kube-system, where CNIs and storage drivers go.
func podSecurity(level string) object {
	return object{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": []object{{"name": "PodSecurity", "configuration": object{
		"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
		"defaults":   object{"enforce": level, "warn": level, "audit": level},
		"exemptions": object{"namespaces": []string{"kube-system"}},
	}}}}
}

// Overridden reports the guards that an argument of this server's takes the place of.
func (c ControlPlane) Overridden(guards roster.Guards) (err error) {
	for _, guard := range []struct {
		on                bool
		setting, argument string
	}{
		{slices.Contains([]string{roster.AuditMetadata, roster.AuditRequest}, guards.Audit), "audit", "audit-policy-file"},
		{guards.HasOIDC(), "oidc", "authentication-config"},
		{guards.EnforcesPodSecurity(), "pod-security", "admission-control-config-file"},
	} {
		if _, given := supervise.Value(c.APIServerArgs, guard.argument); given && guard.on {
			err = errors.Join(err, finding.New(finding.SettingConflict, "the cluster's %s is not in force on this server, whose API server has the argument %s", guard.setting, guard.argument).
				WithFix("take that argument out; or, if its file does the job, set %s to none", guard.setting))
		}
	}
	return err
}
