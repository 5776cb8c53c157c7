# MetalLB: gives each Service of the type LoadBalancer one of the cluster file's `load-balancer-addresses`, and
# answers ARP for it. Its webhook is off, because kimg checks the addresses itself.
apiVersion: v1
kind: Namespace
metadata:
  name: metallb-system
  # The speaker needs the host's network and raw sockets.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
# MetalLB watches all these kinds, even if nothing uses BGP.
apiVersion: v1
kind: List
items:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: ipaddresspools.metallb.io}
  spec: &crd
    group: metallb.io
    scope: Namespaced
    names: {kind: IPAddressPool, plural: ipaddresspools}
    versions:
    - &version
      name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: l2advertisements.metallb.io}
  spec: {<<: *crd, names: {kind: L2Advertisement, plural: l2advertisements}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: servicel2statuses.metallb.io}
  spec: {<<: *crd, names: {kind: ServiceL2Status, plural: servicel2statuses}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: configurationstates.metallb.io}
  spec: {<<: *crd, names: {kind: ConfigurationState, plural: configurationstates}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: bgpadvertisements.metallb.io}
  spec: {<<: *crd, names: {kind: BGPAdvertisement, plural: bgpadvertisements}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: servicebgpstatuses.metallb.io}
  spec: {<<: *crd, names: {kind: ServiceBGPStatus, plural: servicebgpstatuses}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: bfdprofiles.metallb.io}
  spec: {<<: *crd, names: {kind: BFDProfile, plural: bfdprofiles}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: communities.metallb.io}
  spec: {<<: *crd, names: {kind: Community, plural: communities}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: bgppeers.metallb.io}
  spec:
    <<: *crd
    names: {kind: BGPPeer, plural: bgppeers}
    versions: [{<<: *version, storage: false}, {<<: *version, name: v1beta2}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: metallb-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: speaker, namespace: metallb-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kimg:metallb"}
rules:
- {apiGroups: [""], resources: [namespaces, nodes, services], verbs: [get, list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [metallb.io], resources: ["*"], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kimg:metallb"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kimg:metallb"}
subjects:
- {kind: ServiceAccount, name: controller, namespace: metallb-system}
- {kind: ServiceAccount, name: speaker, namespace: metallb-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: metallb, namespace: metallb-system}
rules:
- {apiGroups: [""], resources: [configmaps, pods, secrets], verbs: [get, list, watch]}
- apiGroups: [metallb.io]
  resources: [configurationstates, configurationstates/status, servicebgpstatuses, servicebgpstatuses/status, servicel2statuses, servicel2statuses/status]
  verbs: [create, delete, get, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: metallb, namespace: metallb-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: metallb}
subjects:
- {kind: ServiceAccount, name: controller, namespace: metallb-system}
- {kind: ServiceAccount, name: speaker, namespace: metallb-system}
---
# Only the controller gives out addresses.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kimg:metallb-controller"}
rules:
- {apiGroups: [""], resources: [services/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kimg:metallb-controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kimg:metallb-controller"}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: controller, namespace: metallb-system}
rules:
- {apiGroups: [metallb.io], resources: [ipaddresspools/status], verbs: [update]}
# It makes the key with which the speakers talk to each other.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [apps], resources: [deployments], resourceNames: [controller], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: controller, namespace: metallb-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: controller}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: metallb-system}
spec:
  selector:
    matchLabels: {app: metallb, component: controller}
  template:
    metadata:
      labels: {app: metallb, component: controller}
    spec:
      serviceAccountName: controller
      priorityClassName: system-cluster-critical
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: controller
        image: quay.io/metallb/controller:v0.15.3
        args: [--port=7472, --webhook-mode=disabled, --deployment=controller, --ml-secret-name=memberlist]
        env: [{name: METALLB_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
        readinessProbe:
          tcpSocket: {port: 7472}
          periodSeconds: 5
        resources:
          requests: {cpu: 20m, memory: 48Mi}
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: speaker, namespace: metallb-system}
data:
  # No client is behind these links.
  excludel2.yaml: |
    announcedInterfacesToExclude: ["^lo$", "^kimg-", "^cni", "^veth", "^cali", "^lxc"]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: speaker, namespace: metallb-system}
spec:
  selector:
    matchLabels: {app: metallb, component: speaker}
  template:
    metadata:
      labels: {app: metallb, component: speaker}
    spec:
      serviceAccountName: speaker
      hostNetwork: true
      terminationGracePeriodSeconds: 2
      containers:
      - name: speaker
        image: quay.io/metallb/speaker:v0.15.3
        args: [--port=7472, "--ml-labels=app=metallb,component=speaker", --ml-secret-key-path=/etc/ml_secret_key]
        env:
        - {name: METALLB_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: METALLB_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: METALLB_HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        - {name: METALLB_ML_BIND_ADDR, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        readinessProbe:
          tcpSocket: {port: 7472}
          periodSeconds: 5
        resources:
          requests: {cpu: 20m, memory: 48Mi}
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL], add: [NET_RAW]}}
        volumeMounts:
        - {name: key, mountPath: /etc/ml_secret_key, readOnly: true}
        - {name: settings, mountPath: /etc/metallb, readOnly: true}
      volumes:
      - {name: key, secret: {secretName: memberlist}}
      - {name: settings, configMap: {name: speaker}}
