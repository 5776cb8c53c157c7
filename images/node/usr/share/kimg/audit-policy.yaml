# The API server's audit policy under `profile = "cis"`. The first rule that matches a request decides.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Health checks, heartbeats and events would push everything else out of the log.
  - level: None
    nonResourceURLs: [/healthz*, /livez*, /readyz*, /version]
  - level: None
    verbs: [get, update]
    resources: [{ group: coordination.k8s.io, resources: [leases] }]
  - level: None
    verbs: [create, patch]
    resources: [{ group: "", resources: [events] }, { group: events.k8s.io, resources: [events] }]
  # A change of rights is logged with its content.
  - level: Request
    verbs: [create, update, patch, delete, deletecollection]
    resources: [{ group: rbac.authorization.k8s.io }]
  # Any other object may contain a secret, so only who did what to it is logged.
  - level: Metadata
