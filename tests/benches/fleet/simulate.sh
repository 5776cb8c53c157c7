# simulate.sh FIRST LAST: runs these workers of the pool, each from its own folder and address, and all at once.
cd /var/tmp
numbers=$(seq "$1" "$2")
for number in $numbers; do
    seed=$number/var/lib/cloud/seed/nocloud
    mkdir -p $seed $number/run/kimg
    ln -s /proc $number/proc
    cp /var/bench/user-data $seed
    printf 'instance-id: i-%s\nlocal-hostname: fleet-%s\n' $number $number >$seed/meta-data
done
for number in $numbers; do
    # An agent exits with success in order to restart.
    while kimg-firstboot simulate-worker "$PWD/$number" 10.78.$((number / 250)).$((number % 250 + 1)); do :; done 2>/var/bench/$number.log &
done
wait
