package contract

// Snapshot is what etcd-inspect finds in a snapshot of etcd.
type Snapshot struct {
	Revision int64 `json:"revision"`
	// Objects counts those of Kubernetes.
	Objects int `json:"objects"`
	// Records are the live values under the prefix that was asked for, by the rest of their keys.
	Records map[string][]byte `json:"records"`
}
