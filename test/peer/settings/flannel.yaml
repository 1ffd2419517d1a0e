apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: flannel, namespace: kube-system}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: flannel}
    rules: [{apiGroups: [""], resources: [nodes, nodes/status], verbs: [get, list, watch, patch]}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: flannel}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flannel}
    subjects: [{kind: ServiceAccount, name: flannel, namespace: kube-system}]
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: flannel, namespace: kube-system}
    data: {net-conf.json: '{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}'}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: flannel, namespace: kube-system}
    spec:
      selector: {matchLabels: {app: flannel}}
      template:
        metadata: {labels: {app: flannel}}
        spec:
          hostNetwork: true
          serviceAccountName: flannel
          tolerations: [{operator: Exists}]
          containers:
            - name: flannel
              image: localhost/peer/flannel:1
              securityContext: {privileged: true}
              env:
                - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
                # By the Service, its first call would come before kube-proxy's rules, and wait out a timeout.
                - {name: KUBERNETES_SERVICE_HOST, value: ADDRESS}
                - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
              volumeMounts: [{name: settings, mountPath: /etc/flannel}, {name: cni, mountPath: /etc/cni/net.d}]
          volumes:
            - {name: settings, configMap: {name: flannel}}
            - {name: cni, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
