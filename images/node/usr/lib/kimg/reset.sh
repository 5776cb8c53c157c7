# The part of early-boot that runs `kimg-firstboot reset`. The request is deleted last, so a power cut only delays it.

say "resetting this node to its first boot"
# Keep a seed folder, as a seed drive is kept. A file that cannot be deleted is reported, but does not stop the boot.
try find /var /var/lib -mindepth 1 -maxdepth 1 \
    ! -path /var/lib ! -path /var/lost+found ! -path /var/lib/cloud ! -path /var/lib/kimg ! -path /var/lib/kimg-reset \
    -exec rm -rf {} +
# Keep the records of which other disks were set up: without them, `overwrite: true` would erase those disks again.
# Keep the workloads too, which are part of the running image: those in the slot may be much older.
[ ! -d /var/lib/kimg ] || try find /var/lib/kimg -mindepth 1 ! -path /var/lib/kimg/applied \
    ! -path /var/lib/kimg/images ! -path "$own" ! -path "$own/workloads.json" ! -path "$own/volumes*" \
    ! -regex '/var/lib/kimg/applied/\(table\|format\|made\)-.*' -prune -exec rm -rf {} +
[ ! -d /var/lib/cloud ] || try find /var/lib/cloud -mindepth 1 -maxdepth 1 ! -name seed -exec rm -rf {} +
must sync -f /var
must rm /var/lib/kimg-reset
must sync /var/lib
