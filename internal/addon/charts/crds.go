// Package charts keeps Helm releases in step with HelmChart objects. Helm itself
// runs as a child, for one action at a time, so an idle server does not hold it.
package charts

import (
	"context"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"muster/internal/kube"
)

type object = map[string]any

// The group is k3s's, so that its users' files apply unchanged.
var (
	groupVersion    = schema.GroupVersion{Group: "helm.cattle.io", Version: "v1"}
	chartsResource  = groupVersion.WithResource("helmcharts")
	configsResource = groupVersion.WithResource("helmchartconfigs")
)

func define(ctx context.Context, client *kube.Client) error {
	typed := func(name string) func(string) object {
		return func(description string) object { return object{"type": name, "description": description} }
	}
	text, toggle, number := typed("string"), typed("boolean"), typed("integer")
	fields := func(description string, properties object) object {
		return object{"type": "object", "description": description, "properties": properties}
	}
	free := func(description string) object {
		return object{"type": "object", "description": description, "x-kubernetes-preserve-unknown-fields": true}
	}
	named := func(description string) object { return fields(description, object{"name": text("")}) }
	const podless = "For the pod in which k3s runs Helm. Muster needs no such pod."

	values := func(more object) object {
		more["valuesContent"], more["values"] = text("Values, as YAML."), free("Values, which override valuesContent.")
		more["valuesSecrets"] = object{"type": "array", "description": "Secrets in this namespace whose keys hold more values.", "items": fields("", object{
			"name": text(""), "keys": object{"type": "array", "items": text("")}, "ignoreUpdates": toggle("A change to the Secret causes no upgrade."),
		})}
		more["failurePolicy"] = text("What follows a failed revision: retry, the default; abort; or reinstall, if the release can hold no data.")
		more["serverSide"] = object{"description": "Whether the API server merges objects: true, the default; false; or auto, for as the last revision did.", "x-kubernetes-preserve-unknown-fields": true}
		more["forceConflicts"] = toggle("Take back fields that others have changed. The default is true.")
		return fields("", more)
	}
	chart := definition("HelmChart", object{
		"spec": values(object{
			"chart":                 text("A chart's name in repo, or an https://, http:// or oci:// address."),
			"repo":                  text("The address of a chart repository."),
			"version":               text("A version or a range. The default is the newest."),
			"chartContent":          text("A packaged chart in base64, which overrides chart."),
			"targetNamespace":       text("Where to install. The default is this object's namespace."),
			"createNamespace":       toggle("Make targetNamespace if it is missing."),
			"set":                   free("Single values by their path, which override all others."),
			"timeout":               text("How long a hook may take, such as 300s."),
			"takeOwnership":         toggle("Take over a release, and objects, that exist already."),
			"repoCA":                text("Further authorities to trust, in PEM."),
			"repoCAConfigMap":       named("A ConfigMap whose values are further authorities."),
			"authSecret":            named("A Secret with the keys username and password."),
			"authPassCredentials":   toggle("Send the credentials to any host that the repository's index names."),
			"dockerRegistrySecret":  named("A Secret with the key .dockerconfigjson, for an OCI registry."),
			"insecureSkipTLSVerify": toggle("Do not verify the repository's certificate."),
			"plainHTTP":             toggle("Reach an OCI registry without TLS."),
			"backOffLimit":          number("How often a failure is tried again. The default is without end."),
			"driver":                text("Where the release is recorded: secret, the default, or configmap. It cannot change."),
			"helmVersion":           text("v3 or v4, whose charts and releases are the same."),

			"bootstrap": toggle(podless), "jobImage": text(podless), "podSecurityContext": free(podless), "securityContext": free(podless),
		}),
		"status": free("The release's revision and version, and the condition Ready."),
	}, object{"subresources": object{"status": object{}}, "additionalPrinterColumns": []object{
		{"name": "Status", "type": "string", "jsonPath": ".status.conditions[0].reason"},
		{"name": "Version", "type": "string", "jsonPath": ".status.version"},
		{"name": "Revision", "type": "integer", "jsonPath": ".status.revision"},
		{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
	}})
	config := definition("HelmChartConfig", object{"spec": values(object{})}, object{})
	return errors.Join(client.Apply(ctx, "customresourcedefinitions", config), client.Apply(ctx, "customresourcedefinitions", chart))
}

func definition(kind string, properties, version object) object {
	plural := strings.ToLower(kind) + "s"
	version["name"], version["served"], version["storage"] = groupVersion.Version, true, true
	version["schema"] = object{"openAPIV3Schema": object{"type": "object", "properties": properties}}
	return object{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": object{"name": plural + "." + groupVersion.Group},
		"spec": object{"group": groupVersion.Group, "scope": "Namespaced", "names": object{"kind": kind, "plural": plural}, "versions": []object{version}},
	}
}
