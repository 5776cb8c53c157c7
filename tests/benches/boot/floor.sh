# The floor: etcd and the API server alone, as plain programs with ready-made keys.
cd /var/bench
etcd --data-dir=etcd >etcd.log 2>&1 &
"$(find /usr/lib/kimg/containers/layers -name kube-apiserver -type f)" --etcd-servers=http://127.0.0.1:2379 --authorization-mode=Node,RBAC \
    --advertise-address=10.77.0.11 --service-cluster-ip-range=10.96.0.0/12 --tls-cert-file=certificate --tls-private-key-file=key \
    --service-account-issuer=floor --service-account-key-file=key --service-account-signing-key-file=key >api-server.log 2>&1 &
until curl --silent --fail --insecure https://127.0.0.1:6443/readyz; do sleep 0.1; done
touch answers
sleep infinity
