# Traefik: serves every Ingress on ports 80 and 443 of each worker.
apiVersion: v1
kind: Namespace
metadata:
  name: traefik
  # Host ports need this.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
spec: {controller: traefik.io/ingress-controller}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: traefik}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kimg:traefik"}
rules:
- {apiGroups: [""], resources: [configmaps, namespaces, nodes, secrets, services], verbs: [get, list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingressclasses, ingresses], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kimg:traefik"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kimg:traefik"}
subjects: [{kind: ServiceAccount, name: traefik, namespace: traefik}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: traefik, namespace: traefik}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: traefik}
  template:
    metadata:
      labels: {app.kubernetes.io/name: traefik}
    spec:
      serviceAccountName: traefik
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: traefik
        image: docker.io/library/traefik:v3.7.11
        args:
        - --providers.kubernetesingress=true
        - --providers.kubernetesingress.ingressendpoint.publishedservice=traefik/traefik
        - --entrypoints.web.address=:8000
        - --entrypoints.web.asdefault=true
        - --entrypoints.websecure.address=:8443
        - --entrypoints.websecure.asdefault=true
        - --entrypoints.websecure.http.tls=true
        - --entrypoints.traefik.address=:8080
        - --ping=true
        - --global.checknewversion=false
        - --global.sendanonymoususage=false
        ports:
        - {name: web, containerPort: 8000, hostPort: 80}
        - {name: websecure, containerPort: 8443, hostPort: 443}
        readinessProbe:
          httpGet: {path: /ping, port: 8080}
          periodSeconds: 5
        resources:
          requests: {cpu: 50m, memory: 64Mi}
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
# With the add-on load-balancer, the build gives this the type LoadBalancer.
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: traefik}
spec:
  selector: {app.kubernetes.io/name: traefik}
  ports:
  - {name: web, port: 80, targetPort: web}
  - {name: websecure, port: 443, targetPort: websecure}
