all:
  vars:
    kube_version: v1.33.4
    kube_service_addresses: 10.233.0.0/18
    kube_kubeadm_apiserver_extra_args: {v: "{{ 2 }}"}
    kube_feature_gates: [A=true]
    upstream_dns_servers: [192.0.2.53]
    password: !vault x
  children:
    etcd: &servers
      hosts:
        n1: {ip: 192.0.2.1, kube_override_hostname: "{{ inventory_hostname }}"}
    kube_control_plane: *servers
