package image

// Object is a Kubernetes object, or a part of one, that is sent as JSON.
type Object = map[string]any

// Pod is a pod that runs the workload. Its zero fields mean the usual.
type Pod struct {
	Name string
	// Node bypasses the scheduler.
	Node string
	// ScheduledOn is the only node that the scheduler may choose.
	ScheduledOn string
	Image       string
	// Args default to "serve".
	Args []string
	// HostPort publishes the port of "serve" on the node.
	HostPort int
	// Secret is mounted at /secret.
	Secret         string
	ServiceAccount string
}

// Manifest returns the pod, labelled app=NAME.
func (p Pod) Manifest() Object {
	if p.Image == "" {
		p.Image = Name
	}
	container := Object{
		"name": "workload", "image": p.Image, "imagePullPolicy": "Never", "args": p.Args,
		"ports": []Object{{"containerPort": 8080, "hostPort": p.HostPort}},
	}
	spec := Object{"nodeName": p.Node, "serviceAccountName": p.ServiceAccount, "terminationGracePeriodSeconds": 1, "containers": []Object{container}}
	if p.ScheduledOn != "" {
		spec["nodeSelector"] = Object{"kubernetes.io/hostname": p.ScheduledOn}
	}
	if p.Secret != "" {
		container["volumeMounts"] = []Object{{"name": "secret", "mountPath": "/secret"}}
		spec["volumes"] = []Object{{"name": "secret", "secret": Object{"secretName": p.Secret}}}
	}
	return Object{"apiVersion": "v1", "kind": "Pod", "metadata": Object{"name": p.Name, "labels": Object{"app": p.Name}}, "spec": spec}
}
