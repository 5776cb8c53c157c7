use std::process::Command;

use kimg_tests::{Run, binaries, default_image, repository, scratch};

#[test]
fn the_outputs_do_not_depend_on_the_folder_the_time_or_the_number_of_cores() {
    let (first, second) = (default_image(), scratch());
    let mut build = Command::new("taskset");
    build.args(["--cpu-list", "0"]).arg(binaries().join("kimg")).env("TZ", "Asia/Tokyo");
    build.args(["build", "--locked", "--format", "raw,qcow2,oci"]).arg(repository().join("recipes/default.toml"));
    build.arg("--out").arg(second.path()).succeeds();
    let sums = [first, second.path()].map(|folder| std::fs::read_to_string(folder.join("SHA256SUMS")).unwrap());
    assert!(sums[0].contains("default.raw"));
    assert_eq!(sums[0], sums[1]);
}
