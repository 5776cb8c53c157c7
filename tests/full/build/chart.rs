//! A chart with a sub-chart, a CRD, a namespace and hooks, on a running node.

use kimg_tests::{Lab, Run, assert_contains, build::Project, containing, eventually};

#[test]
fn a_charts_hooks_run_in_order_around_its_objects() {
    let project = Project::with_charts();
    project.recipe(
        "[[charts]]\nname = 'web'\nchart = 'shop'\nnamespace = 'store'\nvalues.colour = 'blue'
        [[charts]]\nname = 'other'\nchart = 'database'",
    );
    project.kimg("build recipe.toml --format raw --out out").succeeds();
    let cluster =
        "name = 'lab'\n[[node]]\nname = 'cp1'\naddress = '10.77.0.11'\nroles = ['etcd', 'control-plane', 'worker']";
    let lab = Lab::up_cluster(&project.path("out"), cluster, "");
    let ran = || lab.sh("cp1", "xargs </var/lib/shop/hooks").succeeds();
    let listed = |kinds: &str| lab.kubectl(&format!("get {kinds} -n store -o name")).succeeds().replace('\n', " ");

    // The first hook waits, which holds back its own chart and no other.
    eventually(30, || containing(lab.status("cp1").to_string(), "the hook Job store/gate to finish"));
    lab.kubectl("wait deployment/other-database --for condition=Available --timeout 60s").succeeds();
    eventually(60, || lab.sh("cp1", "echo 1 >/var/lib/shop/status").attempt());
    assert_contains(lab.problem("cp1", "manifest-refused", 60).to_string(), "the hook Job store/gate has failed");
    assert_eq!(listed("jobs,deployments,gadgets"), "job.batch/gate ");

    lab.sh("cp1", "echo 0 >/var/lib/shop/status").succeeds();
    lab.kubectl("delete job -n store gate").succeeds();
    eventually(60, || containing(ran(), "fill"));
    lab.sh("cp1", "systemctl restart kimg-firstboot").succeeds();
    lab.assert_manifests_work(120);
    assert_eq!(ran(), "gate gate fill create announce\n");
    assert_eq!(
        listed("jobs,serviceaccounts"),
        "job.batch/announce job.batch/fill job.batch/gate serviceaccount/default "
    );
    assert_eq!(lab.kubectl("get gadget -n store web -o jsonpath={.spec.colour}").succeeds(), "blue");
    lab.kubectl("wait -n store deployment/web-database --for condition=Available --timeout 60s").succeeds();

    // Mending the cluster brings an object back, and runs no hook.
    lab.kubectl("delete gadget -n store web").succeeds();
    assert_eq!(lab.kimg("cluster manifests apply").succeeds(), "create the Gadget store/web\n");
    assert_eq!(
        (listed("gadgets"), ran()),
        ("gadget.test.example/web ".into(), "gate gate fill create announce\n".into())
    );
}
