//! `kimg cluster init`, on good and bad cluster files.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use kimg_tests::{Run, assert_contains, clusters::node, kimg, scratch};

const GOOD: &str = r#"name = "prod"
vip = "10.77.0.10"
ssh-keys = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA $(id): \"x\" #y"]

[[node]]
name = "cp1"
address = "10.77.0.11"
roles = ["etcd", "control-plane"]

[[node]]
name = "w1"
address = "10.77.0.21"
roles = ["worker"]
mac = "52:54:00:ab:00:21"
network = { addresses = ["10.77.0.21/24"], gateway = "10.77.0.1" }

[[pool]]
name = "spot"
"#;

fn init(folder: &Path, text: &str) -> Command {
    fs::write(folder.join("cluster.toml"), text).unwrap();
    let mut command = kimg();
    command.current_dir(folder).args(["cluster", "init", "cluster.toml"]);
    command
}

#[test]
fn mistakes_are_shown_at_their_line() {
    let top = |line: &str| GOOD.replacen('\n', &format!("\n{line}\n"), 1);
    let cases = [
        (GOOD.replace("\"w1\"", "\"CP1\""), 11, "the name cp1 is also that of node number 1"),
        (GOOD.replace("10.77.0.21", "10.77.0.11"), 12, "the address 10.77.0.11 is also"),
        (GOOD.replace("[\"worker\"]", "[\"etcd\"]"), 13, "2 nodes have the role `etcd`"),
        (GOOD.replace("vip = \"10.77.0.10", "pod-subnet = \"10.96.0.0/16"), 2, "overlaps service-subnet"),
        (GOOD.replace("vip = \"10.77.0.10", "pod-subnet = \"10.244.0.0/24"), 2, "a /24 for 1 of the 2 nodes"),
        (GOOD.replace("10.77.0.10", "10.77.0.21"), 2, "the vip 10.77.0.21 is the address of w1"),
        (GOOD.replace("10.77.0.11", "127.0.0.1"), 7, "other nodes cannot reach 127.0.0.1"),
        (GOOD.replace("10.77.0.11", "10.0.2.15"), 7, "NAT address"),
        (GOOD.replace("10.77.0.11", "10.244.0.11"), 7, "is inside pod-subnet"),
        (GOOD.replace("10.77.0.11", "10.77.0.256"), 7, "neither an IP address nor a DNS name"),
        (GOOD.replace("\"w1\"", "\"spot-1\""), 18, "could be taken for spot-1"),
        (GOOD.replace("\"control-plane\"", "\"master\""), 8, "unknown role"),
        (GOOD.replace("mac =", "macs ="), 14, "did you mean `mac`?"),
        (format!("{GOOD}[components.kubelet]\nport = 10250\nmaxPod = 200"), 21, "did you mean `maxPods`?"),
        (format!("{GOOD}[components.api-server]\nanonymous-auth = false"), 20, "`authentication-config`"),
        (format!("{GOOD}components.scheduler.v = 2"), 19, "run no scheduler"),
        (top("components.kube-proxy.Mode = 'iptables'"), 2, "did you mean `mode`?"),
        (top("components.kube-proxy = 'false'"), 2, "without quotes"),
        (format!("{GOOD}components.kube-proxy = false"), 19, "`kube-proxy`"),
        (top("dns.upstreams = ['dns.example']"), 2, "give an IPv4 address"),
        (top("dns.upstreams = ['10.96.0.10']"), 2, "the cluster's DNS itself"),
        (top("dns.replicas = 0"), 2, "at least 1"),
        (top("dns.stub-domains.local = ['10.0.0.1']"), 2, "the cluster's own names"),
        (top("dns.stub-domains.corp.example = ['10.0.0.1']"), 2, "needs quotes"),
        (top("dns.stub-domains = { corp = ['10.0.0.1'], 'Corp.' = ['10.0.0.2'] }"), 2, "listed twice"),
        (GOOD.replace(".21/24", ".22/24"), 15, "must contain the node's address"),
    ];
    for (text, line, reason) in cases {
        let folder = scratch();
        let error = init(folder.path(), &text).fails();
        assert!(error.contains(&format!("cluster.toml:{line}:")) && error.contains(reason), "{reason}: {error}");
        assert!(!folder.path().join(".kimg").exists());
    }
}

#[test]
fn the_folder_is_private_and_a_second_run_changes_only_what_must_change() {
    let folder = scratch();
    let read = |file: &str| fs::read_to_string(folder.path().join(".kimg").join(file)).unwrap();
    let in_folder = |script| Command::new("sh").args(["-ec", script]).current_dir(&folder).succeeds();
    init(folder.path(), GOOD).succeeds();
    let (keys, seed) = (read("keys.json"), read("seeds/cp1/user-data"));
    assert!(seed.starts_with("#cloud-config\n") && seed.len() < 16 << 10);
    let private_keys = |name| read(&format!("seeds/{name}/user-data")).matches("BEGIN PRIVATE KEY").count();
    assert_eq!(["cp1", "w1", "spot"].map(private_keys), [5, 1, 1]);
    assert_contains(read("seeds/w1/network-config"), "52:54:00:ab:00:21");
    assert_eq!(fs::metadata(folder.path().join(".kimg")).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(in_folder("find .kimg -type f ! -perm 600"), ".kimg/.gitignore\n");
    assert_eq!(in_folder("git init --quiet; git status --porcelain"), "?? cluster.toml\n");
    in_folder(
        "xorriso -osirrox on -indev .kimg/seeds/w1.iso -extract / drive; diff -r drive .kimg/seeds/w1; chmod -R u+w drive",
    );

    let as_typed = format!(
        "\u{feff}\r\n{}",
        GOOD.replace('\n', "\r\n").replace("cp1", "CP1").replace("worker", "Worker").replace(":ab:", "-AB-")
    );
    init(folder.path(), &as_typed).succeeds();
    assert_eq!(read("seeds/cp1/user-data"), seed);

    init(folder.path(), &(GOOD.replace("spot", "gpu") + &node("w2", 22, "'worker'"))).succeeds();
    assert_eq!(read("keys.json"), keys);
    assert_contains(read("seeds/w2/user-data"), "generation: 2");
    assert_eq!(in_folder("ls .kimg/seeds | xargs"), "cp1 cp1.iso gpu gpu.iso w1 w1.iso w2 w2.iso\n");
    assert_contains(init(folder.path(), &GOOD.replace("prod", "other")).fails(), "holds the cluster prod");

    in_folder("mv .kimg/state.json .");
    assert_contains(init(folder.path(), GOOD).fails(), "no state.json");
    in_folder("mv state.json .kimg");

    fs::write(folder.path().join(".kimg/keys.json"), keys.replace("\"format\": 1", "\"format\": 99")).unwrap();
    assert_contains(init(folder.path(), GOOD).fails(), "use a newer kimg");
}

#[test]
fn firstboot_refuses_to_run_outside_an_image() {
    // An empty root, so that even a broken guard finds nothing to rewrite.
    let script = "mount -t tmpfs none \"$0\"; cp \"$1\" \"$0\"; \
        for library in $(ldd \"$1\" | grep -o '/[^ ]*'); do cp --parents -L $library \"$0\"; done; exec chroot \"$0\" /kimg-firstboot run";
    let root = scratch();
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "--net", "sh", "-ec", script])
        .arg(root.path())
        .arg(kimg_tests::binaries().join("kimg-firstboot"));
    assert_contains(command.fails(), "did not boot a kimg image");
}
