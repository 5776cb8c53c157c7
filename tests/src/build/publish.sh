#!/bin/sh
# Lays the files of programs/ out under mirror/ as each project releases them. The arguments are an architecture,
# and then pairs of a site and a version.
from=$PWD/programs/usr arch=$1
shift
pack() { tar --create --sort=name --mtime=@0 "$@" | gzip -1n; }

while [ $# -gt 0 ]; do
    site=$1 version=$2
    shift 2
    mkdir -p "mirror/$site/v$version"
    (
        cd "mirror/$site/v$version"
        case $site in
        kubernetes)
            mkdir -p "../release/v$version/bin/linux/$arch"
            printf 'v%s' "$version" >"../release/stable-${version%.*}.txt"
            cd "../release/v$version/bin/linux/$arch"
            for name in kubeadm kubectl kubelet; do
                ln -f "$from/bin/$name" .
                sha256sum <$name | head -c 64 >$name.sha256
            done
            ;;
        etcd)
            name=etcd-v$version-linux-$arch
            (cd "$from/bin" && pack --transform "s,^,$name/," etcd*) >"$name.tar.gz"
            printf '%064d  etcd-v%s-darwin-amd64.zip\n' 0 "$version" >SHA256SUMS
            sha256sum -- *.gz >>SHA256SUMS
            ;;
        containerd)
            file=containerd-$version-linux-$arch.tar.gz
            pack -C "$from" bin/containerd bin/containerd-shim-runc-v2 bin/ctr >"$file"
            sha256sum "$file" >"$file.sha256sum"
            ;;
        runc)
            ln -f "$from/sbin/runc" runc.$arch
            printf -- '-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n%064d  runc.s390x\n' 0 >runc.sha256sum
            sha256sum runc.$arch >>runc.sha256sum
            ;;
        cni_plugins)
            file=cni-plugins-linux-$arch-v$version.tgz
            pack -C "$from/lib/cni" . >"$file"
            sha256sum "$file" >"$file.sha256"
            ;;
        helm)
            file=helm-v$version-linux-$arch.tar.gz
            echo "v$version" >../helm4-latest-version
            pack -C "$from/bin" --transform s,^,linux-$arch/, helm >"../$file"
            sha256sum <"../$file" | head -c 64 >"../$file.sha256"
            ;;
        crictl)
            # No package has it, so another program stands in.
            file=crictl-v$version-linux-$arch.tar.gz
            pack -C "$from/bin" --transform s,ctr,crictl, ctr >"$file"
            sha256sum <"$file" | head -c 64 >"$file.sha256"
            ;;
        esac
    )
done
