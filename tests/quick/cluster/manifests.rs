//! The cluster file's `manifests` and `load-balancer-addresses`, up to the seeds.

use std::fs;

use kimg_tests::{
    Run, assert_contains, assert_contains_all, assert_lacks,
    build::Project,
    clusters::{ALL_ROLES, node},
};

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: database}\nstringData:\n  password: hush\n";
/// `hush` in base64.
const ENCODED: &str = "aHVzaA==";

fn project(settings: &str) -> Project {
    let project = Project::bare();
    let nodes = node("cp1", 11, ALL_ROLES) + &node("w1", 21, "'worker'");
    project.write("cluster.toml", format!("name = 'prod'\n{settings}\n{nodes}"));
    project
}

#[test]
fn only_control_planes_get_the_objects_however_the_file_was_saved() {
    let project = project("manifests = ['secrets', 'secrets/a.YAML']\nload-balancer-addresses = ['10.77.0.240/28']");
    let seeds = |text: String| {
        project.write("secrets/a.YAML", text);
        project.kimg("cluster init cluster.toml").succeeds();
        ["cp1", "w1"].map(|name| fs::read_to_string(project.path(&format!(".kimg/seeds/{name}/user-data"))).unwrap())
    };
    project.write("secrets/.a.yaml", "not a manifest");
    let clean = seeds(SECRET.to_owned());
    assert_contains_all(&clean[0], &[ENCODED, "10.77.0.240-10.77.0.255", "format: 2"]);
    assert!(!clean[1].contains(ENCODED) && clean[1].contains("format: 1"));
    assert_eq!(seeds(format!("\u{feff}---\r\n\r\n{}", SECRET.replace('\n', "\r\n"))), clean);
    assert_contains(&seeds(SECRET.replace("hush", "other"))[0], "generation: 2");
}

#[test]
fn a_mistake_is_named_without_the_secret_and_nothing_is_written() {
    let large = format!("{SECRET}  more: {}\n", "x".repeat(300_000));
    for (text, said) in [
        (SECRET.replace("hush", "271828"), "a.yaml:1: `password` of the Secret database is not text"),
        (format!("{SECRET}---\n{SECRET}"), "a.yaml:7: the Secret database is also in"),
        ("password: hush\n".to_owned(), "a.yaml:1: this is not a Kubernetes object"),
        (SECRET.replace("hush", "\"hush"), "a.yaml line 5"),
        (SECRET.replace("Secret", "secret"), "a.yaml:1: Kubernetes has no kind \"secret\""),
        (String::new(), "a.yaml contains no object"),
        (large, "hold more than 256"),
    ] {
        let project = project("manifests = ['a.yaml']");
        project.write("a.yaml", text);
        let error = project.kimg("cluster init cluster.toml").fails();
        assert_contains(&error, said);
        assert_lacks(error.replace("271828", "hush"), "hush");
        assert!(!project.path(".kimg").exists());
    }
    let error = project("load-balancer-addresses = [\n'10.77.0.200',\n'10.77.0.16/28']")
        .kimg("cluster init cluster.toml")
        .fails();
    assert_contains_all(error, &["cluster.toml:4", "includes the address of w1"]);
}
