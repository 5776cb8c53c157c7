PATH=$PATH:/usr/sbin:/sbin
tar -xf out/test.update update.json
python3 -c 'import json; [print(it["hash"][7:], it["size"]) for it in json.load(open("update.json"))["volumes"]]' >volumes
offset=0
while read -r hash size; do
    tail -c +$((offset + 1)) root >volume-$offset
    veritysetup verify volume-$offset volume-$offset "$hash" --hash-offset="$size"
    mount --mkdir -o ro,loop volume-$offset mounts/$offset
    set -- "$@" mounts/$offset
    blocks=$((size / 4096)) offset=$((offset + size + 4096))
    while [ $blocks -gt 1 ]; do blocks=$(((blocks + 127) / 128)) && offset=$((offset + blocks * 4096)); done
done <volumes
test $# = 3 -a $offset = "$(stat -c %s root)"
layer=$(python3 -c 'import json, sys; print(*json.load(sys.stdin))' <"$2/usr/lib/kimg/containers/volumes.json")
mkdir -p upper/usr/lib/kimg/containers/layers work
chmod 700 upper/usr/lib/kimg/containers/layers
cp -a "$3/fs" "upper/usr/lib/kimg/containers/layers/$layer"
mount --mkdir -t overlay -o "lowerdir=$2:$1,upperdir=upper,workdir=work" overlay tree
rm tree/usr/lib/kimg/containers/volumes.json
