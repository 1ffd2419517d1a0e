# What k3s adds to a cluster, by the names, labels, annotations and finalizers in its source. No controller of k3s runs behind them.
apiVersion: v1
kind: List
items:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: addons.k3s.cattle.io}
    spec: {group: k3s.cattle.io, scope: Namespaced, names: {kind: Addon, plural: addons}, versions: &free [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: etcdsnapshotfiles.k3s.cattle.io}
    spec: {group: k3s.cattle.io, scope: Cluster, names: {kind: ETCDSnapshotFile, plural: etcdsnapshotfiles}, versions: *free}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: helmcharts.helm.cattle.io}
    spec: {group: helm.cattle.io, scope: Namespaced, names: {kind: HelmChart, plural: helmcharts}, versions: *free}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata:
      name: middlewares.traefik.io
      labels: {app.kubernetes.io/managed-by: Helm}
      annotations: {meta.helm.sh/release-name: traefik-crd, meta.helm.sh/release-namespace: kube-system}
    spec:
      group: traefik.io
      scope: Namespaced
      names: {kind: Middleware, plural: middlewares}
      versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: v1
kind: List
items:
  - {apiVersion: k3s.cattle.io/v1, kind: Addon, metadata: {name: local-storage, namespace: kube-system}, spec: {source: /var/lib/rancher/k3s/server/manifests/local-storage.yaml}}
  - {apiVersion: k3s.cattle.io/v1, kind: ETCDSnapshotFile, metadata: {name: local-snapshot, finalizers: [wrangler.cattle.io/managed-etcd-snapshots-controller]}}
  - {apiVersion: v1, kind: Secret, metadata: {name: old1.node-password.k3s, namespace: kube-system}, stringData: {hash: none}}
  - {apiVersion: v1, kind: Secret, metadata: {name: k3s-serving, namespace: kube-system}, stringData: {tls.key: none}}
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata:
      name: local-path
      labels: &applied {objectset.rio.cattle.io/hash: 183f35c65ffbc3064603f43f1580d8c68a2dabd4}
      annotations: &storage {objectset.rio.cattle.io/owner-gvk: "k3s.cattle.io/v1, Kind=Addon", objectset.rio.cattle.io/owner-name: local-storage, objectset.rio.cattle.io/owner-namespace: kube-system}
    provisioner: rancher.io/local-path
    volumeBindingMode: WaitForFirstConsumer
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: local-path-provisioner, namespace: kube-system, labels: *applied, annotations: *storage}
    spec: {selector: {matchLabels: {app: local-path}}, template: {metadata: {labels: {app: local-path}}, spec: {containers: [{name: c, image: IMAGE}]}}}
  - apiVersion: apiregistration.k8s.io/v1
    kind: APIService
    metadata:
      name: v1beta1.metrics.k8s.io
      annotations: {objectset.rio.cattle.io/owner-gvk: "k3s.cattle.io/v1, Kind=Addon", objectset.rio.cattle.io/owner-name: metrics-apiservice}
    spec: {group: metrics.k8s.io, version: v1beta1, service: {namespace: kube-system, name: metrics-server}, insecureSkipTLSVerify: true, groupPriorityMinimum: 100, versionPriority: 100}

  - apiVersion: helm.cattle.io/v1
    kind: HelmChart
    metadata:
      name: traefik
      namespace: kube-system
      finalizers: [wrangler.cattle.io/on-helm-chart-remove]
      annotations: {objectset.rio.cattle.io/owner-gvk: "k3s.cattle.io/v1, Kind=Addon", objectset.rio.cattle.io/owner-name: traefik}
    spec: {chart: "https://%{KUBERNETES_API}%/static/charts/traefik-37.1.1.tgz"}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: traefik, namespace: kube-system, annotations: &traefik {meta.helm.sh/release-name: traefik, meta.helm.sh/release-namespace: kube-system}}
    spec: {replicas: 0, selector: {matchLabels: {app: traefik}}, template: {metadata: {labels: {app: traefik}}, spec: {containers: [{name: traefik, image: "rancher/mirrored-library-traefik:3.5.1"}]}}}
  - {apiVersion: v1, kind: Service, metadata: {name: traefik, namespace: kube-system, annotations: *traefik}, spec: {type: LoadBalancer, selector: {app: traefik}, ports: [{port: 80}]}}
  - {apiVersion: traefik.io/v1alpha1, kind: Middleware, metadata: {name: strip, namespace: shop}, spec: {stripPrefix: {prefixes: [/shop]}}}

  - apiVersion: v1
    kind: Service
    metadata: {name: front, namespace: default, finalizers: [service.kubernetes.io/load-balancer-cleanup]}
    spec: {type: LoadBalancer, selector: {app: loner}, ports: [{port: 8088, targetPort: 8080}]}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: svclb-front-1a2b3c4d
      namespace: kube-system
      labels: {svccontroller.k3s.cattle.io/svcname: front, svccontroller.k3s.cattle.io/svcnamespace: default}
      annotations: {objectset.rio.cattle.io/owner-gvk: "/v1, Kind=Service", objectset.rio.cattle.io/owner-name: front}
    spec: {selector: {matchLabels: {app: svclb}}, template: {metadata: {labels: {app: svclb}}, spec: {containers: [{name: lb, image: IMAGE, ports: [{containerPort: 8080, hostPort: 8088}]}]}}}

  # A user's HelmChart, whose release the helm command has installed.
  - apiVersion: helm.cattle.io/v1
    kind: HelmChart
    metadata:
      name: charted
      namespace: kube-system
      finalizers: [wrangler.cattle.io/on-helm-chart-remove]
      annotations: {helmcharts.cattle.io/managed-by: helm-controller}
    spec: {targetNamespace: default, chartContent: CHART, valuesContent: "greeting: ahoy"}
  - apiVersion: batch/v1
    kind: Job
    metadata:
      name: helm-install-charted
      namespace: kube-system
      labels: {helmcharts.helm.cattle.io/chart: charted}
      annotations: &chart {objectset.rio.cattle.io/owner-gvk: "helm.cattle.io/v1, Kind=HelmChart", objectset.rio.cattle.io/owner-name: charted}
    spec: {template: {spec: {restartPolicy: OnFailure, containers: [{name: helm, image: IMAGE, command: ["true"]}]}}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: helm-charted, namespace: kube-system, annotations: *chart}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: helm-kube-system-charted, annotations: *chart}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
    subjects: [{kind: ServiceAccount, name: helm-charted, namespace: kube-system}]

  # And what k3s has applied from a file of the user's.
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: mine
      namespace: default
      labels: *applied
      annotations: {objectset.rio.cattle.io/owner-gvk: "k3s.cattle.io/v1, Kind=Addon", objectset.rio.cattle.io/owner-name: mine}
    data: {greeting: hello}
