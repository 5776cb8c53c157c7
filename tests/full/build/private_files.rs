//! Private files and baked Secrets, from a bundle to a running node.

use kimg_tests::{Lab, Run, build::Project};

#[test]
fn a_private_file_stays_private_and_a_baked_secret_does_not_overwrite_an_edit() {
    let project = Project::warm();
    let secret = |name| {
        format!("---\n{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, stringData: {{word: baked}}}}\n")
    };
    project.write("secrets.yaml", secret("changed") + &secret("untouched"));
    project.recipe(
        "manifests = ['secrets.yaml']\npublic-secrets = ['default/changed', 'default/untouched']\n\
        [[files]]\nfrom = 'mine'\nto = '/etc/mine'",
    );
    let script = "mkdir -p mine/closed; cd mine; touch open key group; echo '#!/bin/sh' >tool
        chmod 664 open; chmod 600 key; chmod 640 group; chmod 700 tool closed; cd ..
        $KIMG bundle recipe.toml --locked; umask 077; $KIMG build recipe.bundle --format raw --out out";
    project.sh(script).succeeds();

    let lab = Lab::up(&project.path("out"), "");
    let modes = lab.sh("cp1", "cd /etc/mine; stat --format='%n %a' . * | xargs").succeeds();
    assert_eq!(modes, ". 755 closed 700 group 600 key 600 open 644 tool 700\n");

    let words = || {
        lab.kubectl("get secrets").arg("-o=go-template={{range .items}}{{.data.word|base64decode}} {{end}}").succeeds()
    };
    lab.assert_manifests_work(90);
    assert_eq!(words(), "baked baked ");
    lab.kubectl(r#"patch secret changed --patch={"stringData":{"word":"own"}}"#).succeeds();
    // Sets the Secret as an earlier image would have.
    lab.write("earlier.yaml", secret("untouched").replace("baked", "earlier"));
    lab.kubectl("apply --server-side --field-manager=kimg -f earlier.yaml").succeeds();
    assert_eq!(lab.kimg("cluster manifests apply").succeeds(), "change the Secret untouched\n  data.word\n");
    assert_eq!(words(), "own baked ");
}
