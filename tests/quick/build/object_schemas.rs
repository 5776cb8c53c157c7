//! Objects are checked against the schemas of the locked Kubernetes.

use kimg_tests::{Run, assert_contains, assert_contains_all, assert_lacks, build::Project};
use serde_json::json;

const VALID: &str = "
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: a, creationTimestamp: null, labels: {number: '1'}}
spec:
  replicas: 1e+03
  updateStrategy: {rollingUpdate: {maxUnavailable: 25%}}
  template:
    spec:
      containers:
      - resources: {limits: {cpu: 0.5, memory: 1Gi}}
        readinessProbe: {httpGet: {port: 80}}
      volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: b, defaultMode: 0644}}]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, binaryData: {a: eA==}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: a}, anything: 1}
---
{apiVersion: networking.k8s.io/v1beta1, kind: ServiceCIDR, metadata: {name: a}}
";

#[test]
fn a_wrong_field_value_or_kind_fails_the_build() {
    let project = Project::warm();
    // The types must be read again, by the code under test.
    project.sh("rm -f cache/made/schemas-*").succeeds();
    project.recipe("manifests = ['*.yaml']");
    project.write("valid.yaml", VALID);
    let passed = project.kimg("check recipe.toml").outcome();
    assert_eq!(passed.code, Some(0), "{passed:?}");
    assert_contains(passed.stderr, "ServiceCIDR a: the API server serves networking.k8s.io/v1beta1 only if");

    let wrong = [
        (
            "v1, kind: Service, spec: {ports: [{targetport: 80}]}",
            "no field `spec.ports[0].targetport`; did you mean `targetPort`?",
        ),
        (
            "v1, kind: Pod, spec: {containers: [{env: [{value: 4711}]}]}",
            "`spec.containers[0].env[0].value` must be text",
        ),
        ("apps/v1, kind: Deployment, spec: {replicas: '2'}", "`spec.replicas` must be a whole number"),
        ("rbac.authorization.k8s.io/v1, kind: Role, rules: {}", "`rules` must be a list"),
        // Kubernetes 1.35 added this field.
        ("v1, kind: Pod, spec: {workloadRef: {}}", "no field `spec.workloadRef`"),
        ("policy/v1beta1, kind: PodDisruptionBudget", "has no PodDisruptionBudget in policy/v1beta1; use policy/v1"),
        ("v1, kind: Deployment", "has no Deployment in v1; use apps/v1"),
        ("v1, kind: Configmap", "did you mean `ConfigMap`?"),
    ];
    project.write(
        "wrong.yaml",
        wrong.map(|(rest, _)| format!("--- {{metadata: {{name: w}}, apiVersion: {rest}}}\n")).concat(),
    );
    for command in ["build recipe.toml --out out", "bundle recipe.toml"] {
        let printed = project.kimg(command).fails();
        assert_contains_all(
            &printed,
            &["Kubernetes 1.34.3 would refuse", "wrong.yaml:1: Service w: ", "wrong.yaml:8: "],
        );
        assert_contains_all(&printed, &wrong.map(|(_, said)| said));
        assert_lacks(&printed, "valid.yaml");
        assert_lacks(&printed, "4711");
    }
    assert!(!project.path("out").exists());
}

#[test]
fn the_add_ons_fit_the_schemas_and_need_only_their_makers_images() {
    let project = Project::warm();
    for source in ["packages", "upstream"] {
        let addons = "addons = ['local-storage', 'Metrics-Server', 'ingress', 'load-balancer', 'ingress']";
        project.write(
            "recipe.toml",
            format!("name = 'a'\n{addons}\nkubernetes = {{ version = '1.34.3', source = '{source}' }}"),
        );
        project
            .kimg("check recipe.toml --json")
            .stdout(std::fs::File::create(project.path("report")).unwrap())
            .succeeds();
        let report = project.json("report");
        let images = report["images"].as_array().unwrap().iter().map(|it| it.as_str().unwrap().split(':').next());
        let makers = [
            "docker.io/library/traefik",
            "docker.io/rancher/local-path-provisioner",
            "quay.io/metallb/controller",
            "quay.io/metallb/speaker",
            "registry.k8s.io/metrics-server/metrics-server",
        ];
        assert_eq!((Vec::from_iter(images.flatten()), &report["not-baked"]), (makers.to_vec(), &json!([])));
        assert_lacks(report["warnings"].to_string(), "addons");
    }
    project.write("recipe.toml", "name = 'a'\naddons = ['storage']\nkubernetes.version = '1.36'");
    assert_contains_all(project.kimg("check recipe.toml").fails(), &["recipe.toml:2", "`local-storage`"]);
}
