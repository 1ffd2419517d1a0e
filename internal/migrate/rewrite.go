package migrate

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/contract"
	"muster/internal/addon/charts"
	"muster/internal/addon/volumes"
)

// movedNote has the ID of the migration that has made an object. It tells a rerun's own from one that was there before.
const movedNote = "muster/migration"

// arrival is an object as the new cluster is to get it, with what can only be written once it and its owners exist.
type arrival struct {
	object
	was      object
	owners   []metav1.OwnerReference
	managers []any
	status   fields
}

// droppedFinalizers are those of controllers that stay behind. One that comes along sets its own again.
var droppedFinalizers = []string{"wrangler.cattle.io/", "svccontroller.k3s.cattle.io/", "service.kubernetes.io/load-balancer-cleanup", "batch.kubernetes.io/job-tracking"}

func (p *Plan) rewrite(was object) arrival {
	a := arrival{object: was.clone(), was: was, owners: was.GetOwnerReferences()}
	a.Object["metadata"] = fields{"name": was.GetName()}
	a.SetNamespace(was.GetNamespace())
	labels, notes := was.GetLabels(), was.GetAnnotations()
	if was.addon() != "" {
		isApplied := func(key, _ string) bool { return strings.HasPrefix(key, appliedPrefix) }
		maps.DeleteFunc(labels, isApplied)
		maps.DeleteFunc(notes, isApplied)
	}
	a.SetLabels(labels)
	a.SetAnnotations(notes)
	a.setNote(movedNote, p.id)
	a.SetFinalizers(only(was.GetFinalizers(), func(name string) bool {
		return !slices.ContainsFunc(droppedFinalizers, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}))
	for _, entry := range parts(was.Object, "metadata", "managedFields") {
		// An entry in another version would need a conversion webhook, which is not up yet.
		if entry["subresource"] != "status" && entry["manager"] != fieldManager && (!was.Custom || entry["apiVersion"] == was.GetAPIVersion()) {
			a.managers = append(a.managers, entry)
		}
	}
	if was.HasStatus {
		a.status = part(a.Object, "status")
	}
	if !was.Custom || was.HasStatus {
		delete(a.Object, "status")
	}
	if spec := a.podSpec(); spec != nil {
		p.place(a, spec)
	}
	p.rewriteKind(&a)
	return a
}

func (p *Plan) rewriteKind(a *arrival) {
	switch spec := part(a.Object, "spec"); a.kind() {
	case "Service":
		if p.options.NewServiceAddresses && spec["clusterIP"] != "None" {
			delete(spec, "clusterIP")
			delete(spec, "clusterIPs")
		}
	case "Secret", "ConfigMap":
		p.rewriteRecord(a)
	case "PersistentVolume":
		p.rewriteVolume(a)
	case "PersistentVolumeClaim":
		p.rewriteClaim(a)
	case "StorageClass":
		if isLocalPath(text(a.Object, "provisioner")) {
			a.Object["provisioner"] = volumes.ProvisionerName
		}
	case "Job":
		rewriteJob(a)
	case "CronJob":
		if a.status = maps.Clone(part(a.was.Object, "status")); a.status != nil {
			delete(a.status, "active")
		}
	case "Pod":
		// Admission fills these in again, and refuses a pod that has them otherwise.
		for _, name := range []string{"ephemeralContainers", "priority", "preemptionPolicy", "overhead"} {
			delete(spec, name)
		}
	case "CustomResourceDefinition":
		if namespace, release := a.release(); p.enablesTraefik() && namespace == system && release == "traefik-crd" && spec["group"] == "traefik.io" {
			// Muster's chart has them in one release with the rest.
			a.setNote("meta.helm.sh/release-name", "traefik")
			a.managers = nil
		}
	case helmChart:
		a.status = nil
		if p.isInstalled(a.was) {
			a.setNote(charts.InstalledAnnotation, "true")
		}
	}
}

func isLocalPath(provisioner string) bool { return strings.Contains(provisioner, "local-path") }

func releaseOf(chart object) string {
	namespace := text(chart.Object, "spec", "targetNamespace")
	if namespace == "" {
		namespace = chart.GetNamespace()
	}
	return namespace + "/" + chart.GetName()
}

func (p *Plan) isInstalled(chart object) bool {
	return slices.ContainsFunc(slices.Concat(p.old.byKind["Secret"], p.old.byKind["ConfigMap"]), func(record object) bool {
		return record.label("status") == "deployed" && record.label("owner") == "helm" && record.GetNamespace()+"/"+record.label("name") == releaseOf(chart)
	})
}

func (p *Plan) rewriteRecord(a *arrival) {
	if a.Object["type"] == "kubernetes.io/service-account-token" {
		// The new cluster issues it anew.
		delete(a.Object, "data")
		drop(a.Object, "metadata", "annotations", "kubernetes.io/service-account.uid")
	}
	if a.label("owner") != "helm" {
		return
	}
	for _, chart := range p.old.byKind[helmChart] {
		if releaseOf(chart) == a.GetNamespace()+"/"+a.label("name") && p.judge.fateOf(chart) == moves {
			set(a.Object, chart.GetNamespace(), "metadata", "labels", contract.HelmOwnerLabel)
		}
	}
}

// rewriteJob has one that is finished made suspended, so that it never has a pod. It is let go once its status says that it is finished.
func rewriteJob(a *arrival) {
	spec := part(a.Object, "spec")
	if spec["manualSelector"] != true {
		delete(spec, "selector")
		for _, label := range []string{"controller-uid", "batch.kubernetes.io/controller-uid"} {
			drop(a.Object, "metadata", "labels", label)
			drop(spec, "template", "metadata", "labels", label)
		}
	}
	if !a.was.isFinished() {
		return
	}
	spec["suspend"], a.status = true, part(a.was.clone().Object, "status")
	for _, name := range []string{"active", "ready", "terminating", "uncountedTerminatedPods"} {
		a.status[name] = nil
	}
	// Newer versions want each outcome to come with the condition that leads up to it.
	for outcome, leadUp := range map[string]string{"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"} {
		if a.was.has(outcome) && !a.was.has(leadUp) {
			a.status["conditions"] = append([]any{fields{"type": leadUp, "status": "True"}}, listOf[any](a.status, "conditions")...)
		}
	}
}

// place has pods go to the nodes that take the place of those that they name.
func (p *Plan) place(a arrival, spec fields) {
	if node := text(spec, "nodeName"); node != "" && a.is("Pod") {
		// Pods that name a node which is not there are deleted, and one of the old ones may not have followed.
		delete(spec, "nodeName")
		set(spec, p.nodeFor(node), "nodeSelector", hostnameLabel)
		return
	} else if node != "" {
		spec["nodeName"] = p.nodeFor(node)
	}
	if node := text(spec, "nodeSelector", hostnameLabel); node != "" {
		set(spec, p.nodeFor(node), "nodeSelector", hostnameLabel)
	} else if node := p.pinned[a.was.GetUID()]; node != "" {
		set(spec, p.nodeFor(node), "nodeSelector", hostnameLabel)
	}
	p.renameNodes(field(spec, "affinity", "nodeAffinity"))
}

// renameNodes goes through the terms of a node affinity.
func (p *Plan) renameNodes(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			p.renameNodes(item)
		}
	case fields:
		if names, _ := value["values"].([]any); value["key"] == hostnameLabel || value["key"] == "metadata.name" {
			for i, name := range texts(value, "values") {
				names[i] = p.nodeFor(name)
			}
			return
		}
		for _, item := range value {
			p.renameNodes(item)
		}
	}
}

func (p *Plan) rewriteVolume(a *arrival) {
	spec := part(a.Object, "spec")
	if text(a.was.Object, "status", "phase") != "Released" {
		drop(spec, "claimRef", "uid")
	}
	drop(spec, "claimRef", "resourceVersion")
	p.renameNodes(spec["nodeAffinity"])
	v := p.byVolume[a.GetName()]
	if v == nil {
		return
	}
	if spec["nodeAffinity"] == nil {
		term := fields{"matchExpressions": []any{fields{"key": hostnameLabel, "operator": "In", "values": []any{v.To}}}}
		spec["nodeAffinity"] = fields{"required": fields{"nodeSelectorTerms": []any{term}}}
	}
	switch {
	case v.newName != "":
		// It becomes one of Muster's own, with backups and a way back from deletion.
		a.SetName(v.newName)
		a.SetFinalizers([]string{volumes.Finalizer})
		a.setNote(provisionedBy, volumes.ProvisionerName)
		if p.InPlace && v.To != p.Self {
			a.setNote(volumes.AwaitedAnnotation, "true")
		}
		delete(spec, "hostPath")
		spec["local"], a.managers = fields{"path": v.Destination}, nil
	case spec["local"] != nil:
		set(spec, v.Destination, "local", "path")
	default:
		set(spec, v.Destination, "hostPath", "path")
	}
}

func (p *Plan) rewriteClaim(a *arrival) {
	spec := part(a.Object, "spec")
	for _, name := range []string{"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node"} {
		drop(a.Object, "metadata", "annotations", name)
	}
	if v := p.byVolume[text(spec, "volumeName")]; v != nil && v.newName != "" {
		spec["volumeName"] = v.newName
	}
	if spec["storageClassName"] == nil && text(spec, "volumeName") != "" && a.note("volume.beta.kubernetes.io/storage-class") == "" {
		// It would be given the default class, and no longer fit its volume.
		spec["storageClassName"] = ""
	}
}
