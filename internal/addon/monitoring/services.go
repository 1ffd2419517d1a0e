package monitoring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"muster/internal/kube"
	"muster/internal/roster"
)

type object = map[string]any

const (
	jobLabel = "jobLabel"
	portName = "http-metrics"
	// headlessLabel keeps endpoints from kube-proxy. Kubernetes sets it only on those that it makes itself.
	headlessLabel = "service.kubernetes.io/headless"
	// In a cluster of more than manyMembers, joins are taken up once in restAfter, since every node's DNS hears of each write.
	manyMembers = 100
	restAfter   = 50 * time.Second
	// rewriteAfter is how long an edit by somebody else lasts.
	rewriteAfter = 10 * time.Minute
)

var servicesResource = schema.GroupVersionResource{Version: "v1", Resource: "services"}

// Services keeps one for each component. kube-prometheus-stack makes its own, which select pods that are not there.
// Muster's take over their labels, and so are what the chart's ServiceMonitors find, whatever its release is called.
type Services struct {
	Client *kube.Client

	passed  time.Time
	written map[string]written
}

type written struct {
	body string
	at   time.Time
}

// Sync writes what has changed.
func (s *Services) Sync(ctx context.Context, members *roster.State) (err error) {
	if len(members.Members) > manyMembers && time.Since(s.passed) < restAfter {
		return nil
	}
	client := s.Client.Objects().Resource(servicesResource).Namespace(metav1.NamespaceSystem)
	listed, err := client.List(ctx, metav1.ListOptions{LabelSelector: jobLabel})
	if err != nil {
		return err
	}
	if s.written == nil {
		s.written = map[string]written{}
	}
	for _, c := range components {
		labels, exists := c.labels(listed.Items)
		service, endpoints := c.objects(members, labels)
		body, _ := json.Marshal([]object{service, endpoints})
		switch last := s.written[c.job]; {
		case !members.Cluster.Settings.Runs(roster.ComponentMetrics):
			// The controller manager deletes a Service's Endpoints with it.
			if exists {
				if deleteErr := client.Delete(ctx, c.serviceName(), metav1.DeleteOptions{}); !apierrors.IsNotFound(deleteErr) {
					err = errors.Join(err, deleteErr)
				}
			}
		case !exists || last.body != string(body) || time.Since(last.at) > rewriteAfter:
			if err := errors.Join(s.Client.Apply(ctx, "services", service), s.Client.Apply(ctx, "endpoints", endpoints)); err != nil {
				return fmt.Errorf("the Service for the metrics of %s: %w", c.job, err)
			}
			s.written[c.job] = written{string(body), time.Now()}
		}
	}
	s.passed = time.Now()
	return err
}

func (c component) serviceName() string { return "muster-" + c.job }

// labels leaves alone a chart's Service that has no selector: its user has listed the endpoints, and would get each twice.
func (c component) labels(services []unstructured.Unstructured) (labels object, exists bool) {
	labels = object{"app": "kube-prometheus-stack-" + c.job, jobLabel: c.job, "app.kubernetes.io/managed-by": "muster", headlessLabel: ""}
	for _, service := range services {
		theirs := service.GetLabels()
		if selector, _, _ := unstructured.NestedMap(service.Object, "spec", "selector"); service.GetName() == c.serviceName() {
			exists = true
		} else if theirs[jobLabel] == c.job && theirs["release"] != "" && len(selector) > 0 {
			labels["app"], labels["release"] = theirs["app"], theirs["release"]
		}
	}
	return labels, exists
}

// objects has Endpoints, since the chart's Prometheus reads no EndpointSlice. Kubernetes makes those from it.
func (c component) objects(members *roster.State, labels object) (service, endpoints object) {
	settings, metadata := members.Cluster.Settings, object{"name": c.serviceName(), "namespace": metav1.NamespaceSystem, "labels": labels}
	var addresses []object
	for _, member := range members.In(roster.Active) {
		if c.runsOn(member.Peer, settings) {
			addresses = append(addresses, object{"ip": addressOf(member.Peer, settings), "nodeName": member.Name})
		}
	}
	subsets := []object{}
	if len(addresses) > 0 {
		subsets = append(subsets, object{"addresses": addresses, "ports": []object{{"name": portName, "port": c.port, "protocol": "TCP"}}})
	}
	return object{
		"apiVersion": "v1", "kind": "Service", "metadata": metadata,
		"spec": object{"clusterIP": "None", "ports": []object{{"name": portName, "port": c.port, "protocol": "TCP"}}},
	}, object{"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets}
}
