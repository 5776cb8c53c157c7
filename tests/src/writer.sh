# Writes numbered Secrets to the API at $0 with the folder's latest kubeconfig, and logs each that is acknowledged.
number=0
while sleep 0.5; do
    number=$((number + 1))
    for field in certificate-authority client-certificate client-key; do
        sed -n "/ $field-data:/ { n; s/ //g; p }" .kimg/kubeconfig | base64 --decode >$field.pem
    done
    curl --silent --fail --max-time 2 --noproxy '*' --output /dev/null \
        --cacert certificate-authority.pem --cert client-certificate.pem --key client-key.pem \
        --json "{\"metadata\": {\"name\": \"write-$number\"}, \"stringData\": {\"number\": \"$number\"}}" \
        "$0/api/v1/namespaces/default/secrets" &&
        echo "$(date +%s%3N) write-$number" >>acknowledged
done
