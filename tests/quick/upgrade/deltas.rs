//! `kimg diff --out`, and what a change leaves of an update.

use kimg_tests::{
    Run, assert_contains,
    build::{Shop, Version},
};

#[test]
fn a_delta_is_as_small_as_the_change_and_a_manifest_leaves_the_os_alone() {
    let (shop, version) = (Shop::open(), Version::default());
    shop.build("old", version, "update");
    shop.build("new", Version { greeting: "good morning", ..version }, "update");
    let project = &shop.0;
    let [old, new] = ["old", "new"].map(|name| project.json(&format!("{name}/image.json")));
    assert!(old["id"] != new["id"] && old["os"] == new["os"] && old["disk"]["root-hash"] == new["disk"]["root-hash"]);

    project.kimg("diff old new/test.update --out small.update").succeeds();
    let size = |script: &str| project.sh(script).succeeds().trim().parse::<u64>().unwrap();
    let objects = size("tar -xOf new/test.update objects.json.gz | wc -c");
    assert!(size("wc -c <small.update") < objects + 20_000);

    assert_contains(project.kimg("diff old new --out recipe.toml").fails(), "is not a delta, and was left as it is");
    assert_contains(project.kimg("diff small.update new --out other.update").fails(), "is a delta itself");
    project.sh("head -c -9 small.update >cut.update").succeeds();
    assert_contains(project.kimg("diff old cut.update --out other.update").fails(), "cut.update: ");
}
