# The applications that migrations move. IMAGE, CERTIFICATE, KEY, NODE and STORAGE stand for those of the scenario.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: sales}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: widgets}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: shop}, imagePullSecrets: [{name: registry}]}

  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: operator, namespace: widgets}}
  - apiVersion: v1
    kind: Secret
    metadata: {name: operator-token, namespace: widgets, annotations: {kubernetes.io/service-account.name: operator}}
    type: kubernetes.io/service-account-token
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: operator}
    rules: [{apiGroups: ["", example.test], resources: [secrets, widgets, widgets/status], verbs: [list, create, patch]}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: operator}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator}
    subjects: [{kind: ServiceAccount, name: operator, namespace: widgets}]
  - {apiVersion: v1, kind: Secret, metadata: {name: operator, namespace: widgets}, data: {cert: CERTIFICATE, key: KEY}}
  - {apiVersion: v1, kind: Service, metadata: {name: operator, namespace: widgets}, spec: {selector: {app: operator}, ports: [{port: 443, targetPort: 8443}]}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: operator, namespace: widgets}
    spec:
      selector: {matchLabels: {app: operator}}
      template:
        metadata: {labels: {app: operator}}
        spec:
          serviceAccountName: operator
          containers:
            - {name: c, image: IMAGE, args: [operator, /tls/cert, /tls/key], volumeMounts: [{name: tls, mountPath: /tls}], readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}}
          volumes: [{name: tls, secret: {secretName: operator}}]
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: widgets.example.test}
    spec:
      group: example.test
      scope: Namespaced
      names: {kind: Widget, plural: widgets}
      conversion:
        strategy: Webhook
        webhook: {conversionReviewVersions: [v1], clientConfig: {caBundle: CERTIFICATE, service: {namespace: widgets, name: operator, path: /convert}}}
      versions:
        - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
        - {name: v2, served: true, storage: false, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingWebhookConfiguration
    metadata: {name: widgets}
    webhooks:
      - name: widgets.example.test
        admissionReviewVersions: [v1]
        sideEffects: None
        clientConfig: {caBundle: CERTIFICATE, service: {namespace: widgets, name: operator, path: /widgets}}
        rules: [{operations: [CREATE, UPDATE], apiGroups: [example.test], apiVersions: [v1], resources: [widgets]}]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: MutatingWebhookConfiguration
    metadata: {name: pods}
    webhooks:
      - name: pods.example.test
        admissionReviewVersions: [v1]
        sideEffects: None
        objectSelector: {matchLabels: {app: ledger}}
        clientConfig: {caBundle: CERTIFICATE, service: {namespace: widgets, name: operator, path: /pods}}
        rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
---
apiVersion: v1
kind: List
items:
  - apiVersion: example.test/v1
    kind: Widget
    metadata: {name: first, namespace: shop, finalizers: [example.test/keep]}
    spec: {size: 9007199254740993}

  # This is a volume as the local-path provisioner makes one.
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: pvc-6f1c0a52-3b0e-4d6c-9a41-0c7d5e2b8f13, annotations: {pv.kubernetes.io/provisioned-by: rancher.io/local-path}}
    spec:
      storageClassName: local-path
      capacity: {storage: 1Gi}
      accessModes: [ReadWriteOnce]
      persistentVolumeReclaimPolicy: Delete
      claimRef: {namespace: shop, name: data-ledger-0}
      hostPath: {path: STORAGE/pvc-6f1c0a52-3b0e-4d6c-9a41-0c7d5e2b8f13_shop_data-ledger-0, type: DirectoryOrCreate}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [NODE]}]}]}}
  - {apiVersion: v1, kind: Service, metadata: {name: ledger, namespace: shop}, spec: {type: NodePort, selector: {app: ledger}, ports: [{port: 8080, nodePort: 30090}]}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: ledger, namespace: shop}
    spec:
      selector: {matchLabels: {app: ledger}}
      template:
        metadata: {labels: {app: ledger}}
        spec:
          containers: [{name: c, image: IMAGE, args: [ledger, /data/ledger], volumeMounts: [{name: data, mountPath: /data}]}]
      volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: local-path, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: invoice, namespace: shop}
    spec:
      template:
        spec:
          restartPolicy: Never
          nodeSelector: {kubernetes.io/hostname: NODE}
          containers: [{name: c, image: IMAGE, command: [sh, -c, echo sent >>/invoices/log], volumeMounts: [{name: invoices, mountPath: /invoices}]}]
          volumes: [{name: invoices, hostPath: {path: /srv/invoices, type: DirectoryOrCreate}}]
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: doomed, namespace: shop}
    spec:
      backoffLimit: 0
      template: {spec: {restartPolicy: Never, containers: [{name: c, image: IMAGE, command: ["false"]}]}}
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: leap, namespace: shop}
    spec:
      schedule: 0 0 29 2 *
      jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: IMAGE, command: ["true"]}]}}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: loner, namespace: default, labels: {app: loner}}, spec: {containers: [{name: c, image: IMAGE}]}}
