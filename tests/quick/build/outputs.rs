//! Other programs accept what `kimg build` writes.

use kimg_tests::{
    default_image,
    disk::{Built, shell},
    scratch,
};
use serde_json::Value;

#[test]
fn the_disk_passes_every_checker() {
    let (built, folder) = (Built::open(default_image()), scratch());
    let run = |script: &str| shell(folder.path(), script);
    let (raw, qcow2) = (built.file("raw"), built.file("qcow2"));

    assert!(run(&format!("sgdisk -v {raw}")).contains("No problems found"));
    let slot = run(&format!("sgdisk -i 3 {raw}"));
    for fact in [
        format!("First sector: {} ", built.root_offset / 512),
        format!("Partition size: {} sectors", built.slot_size / 512),
        format!("unique GUID: {}", built.slot_uuid().to_uppercase()),
    ] {
        assert!(slot.contains(&fact), "{fact} is not in {slot}");
    }
    run(&format!("dd if={raw} of=esp bs=1M skip=2 count=510 conv=sparse status=none; fsck.vfat -n esp"));

    run(&built.copy_root("root", 0));
    let verify = format!("veritysetup verify root root {} --hash-offset={}", built.root_hash, built.hash_offset);
    run(&format!("fsck.erofs root; {verify}"));
    assert!(run(&format!("printf x | dd of=root conv=notrunc status=none; ! {verify} 2>&1")).contains("position 0"));

    run(&format!("qemu-img check {qcow2}; qemu-img compare {raw} {qcow2}"));
    let info: Value = serde_json::from_str(&run(&format!("qemu-img info --output=json {qcow2}"))).unwrap();
    // It must fit a flavour of 20 GB, which may be counted in thousands.
    assert_eq!(info["virtual-size"], 18_u64 << 30);
}

#[test]
fn the_checksums_cover_every_file_and_kubectl_runs() {
    let built = Built::open(default_image());
    let listed = shell(&built.dir, "cut -c67- SHA256SUMS | sort");
    assert_eq!(
        listed,
        shell(
            &built.dir,
            "find . -name earlier -prune -o -type f ! -name SHA256SUMS ! -name .gitignore -printf '%P\\n' | sort"
        )
    );
    // OpenSSL uses the processor's SHA instructions, which sha256sum may not.
    let found = shell(&built.dir, "cut -c67- SHA256SUMS | xargs openssl dgst -sha256 -r | tr '*' ' '");
    assert_eq!(found, std::fs::read_to_string(built.dir.join("SHA256SUMS")).unwrap());
    assert!(shell(&built.dir, "./kubectl version --client").contains("v1.34.3"));
}

#[test]
fn the_oci_image_and_the_disk_contain_the_same_tree_with_no_key_or_identity() {
    let (built, folder) = (Built::open(default_image()), scratch());
    let run = |script: &str| shell(folder.path(), script);
    let oci = built.file("oci");

    let seen: Value = serde_json::from_str(&run(&format!("skopeo inspect oci:{oci}:latest"))).unwrap();
    assert_eq!((seen["Architecture"].as_str(), seen["Layers"].as_array().unwrap().len()), (Some("amd64"), 5));
    run(&format!("umoci unpack --rootless --image {oci}:latest bundle"));
    run(&format!("{}; fsck.erofs --extract=tree root", built.copy_root("root", 0)));
    run("chmod -R u+rwX bundle tree; diff -r --no-dereference bundle/rootfs tree");

    assert_eq!(run("cat tree/etc/machine-id"), "");
    let identities = "-name 'ssh_host_*' -o -name random-seed -o -name credential.secret -o -name hostnqn \
        -o -path tree/etc/hostid -o -path tree/etc/hostname -o -name machine-id -size +0";
    assert_eq!(run(&format!("find tree -type f \\( {identities} \\)")), "");
    assert_eq!(run("awk -F: '$2 !~ /^[*!]+$/' tree/etc/shadow"), "");
    // The planted key shows that the search works.
    run("openssl genpkey -algorithm ed25519 -out tree/planted");
    assert_eq!(run("LC_ALL=C grep -rlIE '^-----BEGIN [A-Z ]*PRIVATE KEY' tree"), "tree/planted\n");
}
