# Prometheus alert rules for a kimg cluster. `kimg cluster credential --role reader` writes a copy.
groups:
  - name: kimg
    rules:
      - alert: KimgNodeUnreachable
        expr: up{job="kimg"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer."
          description: Check the machine's console, and that the scraping credential is still valid.
      - alert: KimgComponentDown
        expr: up{job=~"etcd|kube-apiserver|kube-controller-manager|kube-scheduler"} == 0 and on (cluster, node) up{job="kimg"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.node }} does not answer."
          description: Read its log with `kimg cluster logs`.
      - alert: KimgNodeNotReady
        expr: kimg_stage{stage="ready"} == 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} has not finished its boot."
          description: Run `kimg cluster status` to see what it waits for.
      - alert: KimgNodeError
        expr: kimg_problem{severity="error", code!="etcd-full"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} has the error {{ $labels.code }}."
          description: Run `kimg cluster status` for the cause and the remedy.
      - alert: KimgEtcdFull
        expr: kimg_problem{code="etcd-full"} > 0
        labels: { severity: critical }
        annotations:
          summary: "etcd on {{ $labels.node }} is full, and refuses all writes."
          description: Delete objects and run `kimg cluster etcd defrag`, or raise `quota-backend-bytes`.
      - alert: KimgEtcdNearlyFull
        expr: kimg_etcd_size_bytes / kimg_etcd_quota_bytes > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "etcd on {{ $labels.node }} takes over 80% of its quota."
          description: Delete objects and run `kimg cluster etcd defrag`, or raise `quota-backend-bytes`.
      - alert: KimgEtcdNoQuorum
        expr: kimg_etcd_has_quorum == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "etcd on {{ $labels.node }} has no quorum."
          description: Run `kimg cluster etcd status`.
      - alert: KimgSnapshotFailed
        expr: kimg_problem{code=~"snapshot-failed|snapshot-upload-failed"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} cannot take or upload its scheduled snapshots."
          description: Run `kimg cluster status` for the cause.
      - alert: KimgSnapshotOverdue
        expr: kimg_snapshot_age_seconds > ignoring (place) group_left 2 * kimg_snapshot_interval_seconds
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The newest snapshot of {{ $labels.node }} ({{ $labels.place }}) is two intervals old."
          description: Run `kimg cluster snapshots` and `kimg cluster status`.
      - alert: KimgCertificateExpiring
        expr: kimg_problem{code=~"certificate-expiring|authority-expiring"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The certificate {{ $labels.subject }} of {{ $labels.node }} expires soon."
          description: Run `kimg cluster status` for the remedy.
      - alert: KimgCredentialExpiring
        expr: min by (cluster) (kimg_credential_expiry_timestamp_seconds) - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Prometheus' credential for {{ $labels.cluster }} expires within two weeks."
          description: Write a new one with `kimg cluster credential`.
      - alert: KimgDiskNearlyFull
        expr: kimg_disk_available_bytes / kimg_disk_size_bytes < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The state partition of {{ $labels.node }} is over 90% full."
          description: Delete images, logs or volumes, or give the machine a larger disk.
