//! A real S3 server on a lab's network.

use std::{fs, path::PathBuf, process::Command};

use kimg_tests::{Background, Lab, Run, eventually, images};
use serde_json::json;

pub const ENDPOINT: &str = "http://10.77.0.254:8333";
pub const ACCESS_KEY: &str = "nodes";
pub const SECRET_KEY: &str = "s3/secret+of-the-nodes";

/// Debian has no S3 server, so this one comes from conda-forge.
fn program() -> PathBuf {
    let installed = images().join("seaweedfs");
    if !installed.join("bin/weed").exists() {
        Command::new("micromamba")
            .args(["create", "--yes", "--channel", "conda-forge", "seaweedfs", "--prefix"])
            .arg(&installed)
            .succeeds();
    }
    installed.join("bin/weed")
}

/// Starts the server with the bucket `backups`. Its data stays in the lab's folder.
pub fn start(lab: &Lab) -> Background {
    let credentials = json!([{ "accessKey": ACCESS_KEY, "secretKey": SECRET_KEY }]);
    lab.write(
        "s3/identities.json",
        json!({ "identities": [{ "name": "nodes", "credentials": credentials, "actions": ["Admin"] }] }).to_string(),
    );
    let mut weed = lab.on_network(program().to_str().unwrap());
    weed.args(
        "server -s3 -s3.config=s3/identities.json -dir=s3 -ip=10.77.0.254 -volume.max=40 -master.volumeSizeLimitMB=256"
            .split(' '),
    );
    let server = Background::start(weed.stderr(fs::File::create(lab.path("s3/log")).unwrap()));
    eventually(90, || {
        curl(lab, "").args(["--request", "PUT"]).outcome();
        curl(lab, "/other").args(["--request", "PUT", "--data", "not a snapshot"]).attempt()
    });
    server
}

/// Returns a signed request for a path in the bucket.
pub fn curl(lab: &Lab, path: &str) -> Command {
    let mut curl = lab.on_network("curl");
    curl.args("--silent --fail-with-body --max-time 20 --noproxy * --aws-sigv4 aws:amz:us-east-1:s3".split(' '));
    curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--user", &format!("{ACCESS_KEY}:{SECRET_KEY}")]);
    curl.arg(format!("{ENDPOINT}/backups{path}"));
    curl
}
