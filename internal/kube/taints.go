package kube

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Taint is one of a Node's.
type Taint struct {
	Key       string       `json:"key"`
	Value     string       `json:"value,omitempty"`
	Effect    string       `json:"effect"`
	TimeAdded *metav1.Time `json:"timeAdded,omitempty"`
}

// Toleration is one of a pod's.
type Toleration struct {
	Key      string `json:"key"`
	Operator string `json:"operator"`
	Value    string `json:"value"`
	Effect   string `json:"effect"`
	Seconds  *int64 `json:"tolerationSeconds"`
}

// IsToleratedBy follows Kubernetes' rule.
func (t Taint) IsToleratedBy(by Toleration) bool {
	return (by.Effect == "" || by.Effect == t.Effect) && (by.Key == "" || by.Key == t.Key) && (by.Operator == "Exists" || by.Value == t.Value)
}
