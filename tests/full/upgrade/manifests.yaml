# The only template of a chart. Its version is also that of the application's container image.
{{- $version := .Values.version }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      terminationGracePeriodSeconds: 0
      nodeSelector: {kubernetes.io/hostname: cp1}
      containers:
      - name: app
        image: "shop.test/app:{{ $version }}"
        envFrom: [{secretRef: {name: password}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-upgrade}
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {kubernetes.io/hostname: cp1}
      containers:
      - {name: migrate, image: "shop.test/app:{{ $version }}", command: [sh, -c, cat /version >>/log/migrations], volumeMounts: [{name: log, mountPath: /log}]}
      volumes: [{name: log, hostPath: {path: /var/lib/shop, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: "only-in-{{ $version }}"}
data: {colour: blue}
---
apiVersion: v1
kind: Service
metadata: {name: app}
spec: {ports: [{port: {{ .Values.port }}}]}
{{- if eq (toString $version) "1" }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
# This adds to an object that kimg did not create.
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeadm-config, namespace: kube-system, labels: {seen: "yes"}}
{{- end }}
