#cloud-config
write_files:
  - path: /etc/provider.yaml
    content: |
      apiVersion: kubelet.config.k8s.io/v1
      kind: CredentialProviderConfig
      providers:
        - name: "true"
          apiVersion: credentialprovider.kubelet.k8s.io/v1
          matchImages: ["*.example.test"]
          defaultCacheDuration: 1h
