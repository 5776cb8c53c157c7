//! Plans for small example clusters, and the version skew policy as a property.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    api::update::{Phase, ServingMember, UpdateStatus},
    decisions::rollout::{self, NodeHealth},
    formats::update::{Slot, manifest::tests::manifest},
    values::{digest::Digest, roles::Roles},
};

const ETCD: &str = "3.5.32";

/// `cp` nodes are etcd and control planes of the recipe `core`, `e` nodes etcd alone, and the rest workers of `edge`.
fn node(name: &str, kubernetes: &str) -> Node {
    let (recipe, roles): (_, &[_]) = match name.trim_end_matches(char::is_numeric) {
        "cp" => ("core", &[Role::Etcd, Role::ControlPlane]),
        "e" => ("core", &[Role::Etcd]),
        _ => ("edge", &[Role::Worker]),
    };
    let roles = Roles::from_iter(roles.iter().copied());
    let running = manifest(recipe, kubernetes, ETCD).release;
    let registration = Registration { kubelet: Some(running.kubernetes), is_ready: true, ..Registration::default() };
    let etcd = roles.has(Role::Etcd).then_some(ServingMember { voters: 3 });
    Node {
        address: name.parse().unwrap(),
        slots: Ok(UpdateStatus {
            running,
            slot: Slot::A,
            slot_size: 1 << 30,
            staged: None,
            phase: Phase::Settled,
            kept_images: ImageNames::new(),
            shares: None,
            has_damaged_workloads: false,
            etcd,
        }),
        registration: roles.runs_kubelet().then_some(registration),
        health: NodeHealth {
            name: name.parse().unwrap(),
            roles,
            is_reachable: true,
            is_serving: true,
            etcd,
            is_etcd_full: false,
        },
    }
}

/// Returns a cluster of `w1`, `w2`, `w3`, `cp1`, `cp2`, `cp3`.
fn cluster(workers: &str, control_planes: [&str; 3]) -> Survey {
    let workers = ["w1", "w2", "w3"].map(|name| node(name, workers));
    let control_planes = ["cp1", "cp2", "cp3"].into_iter().zip(control_planes).map(|(name, own)| node(name, own));
    Survey { nodes: workers.into_iter().chain(control_planes).collect(), image_uses: Ok(Vec::new()) }
}

fn usual() -> Survey {
    cluster("1.33.4", ["1.33.4"; 3])
}

fn slots<'a>(survey: &'a mut Survey, name: &str) -> &'a mut UpdateStatus {
    survey.nodes.iter_mut().find(|node| node.name.as_str() == name).unwrap().slots.as_mut().unwrap()
}

fn both(kubernetes: &str) -> Vec<Manifest> {
    ["core", "edge"].map(|recipe| manifest(recipe, kubernetes, ETCD)).into()
}

fn only(names: &[&str]) -> Choices {
    Choices { nodes: names.iter().map(|name| name.parse().unwrap()).collect(), ..Choices::default() }
}

/// Plans with the nodes in the order of a rollout.
fn plan(survey: &Survey, updates: &[Manifest], choices: &Choices) -> Result<UpgradePlan, Vec<Problem>> {
    let mut survey = survey.clone();
    rollout::sort(&mut survey.nodes, |node| &node.health);
    super::plan(&survey, updates, choices)
}

/// Returns the names of the nodes that would be upgraded, or the refusals.
fn outcome(survey: &Survey, updates: &[Manifest], choices: &Choices) -> String {
    match plan(survey, updates, choices) {
        Ok(plan) => Vec::from_iter(plan.steps.iter().map(|step| step.name.as_str())).join(" "),
        Err(refusals) => refusals.iter().map(Problem::to_string).collect(),
    }
}

#[track_caller]
fn assert_refused(survey: &Survey, updates: &[Manifest], why: &str) {
    let outcome = outcome(survey, updates, &Choices::default());
    assert!(outcome.starts_with('[') && outcome.contains(why), "{outcome}");
}

#[test]
fn only_the_chosen_nodes_of_the_given_recipes_are_upgraded() {
    let mut survey = usual();
    survey.nodes.push(node("e1", "1.33.4"));
    let choices = Choices::default();
    assert_eq!(outcome(&survey, &both("1.34.3"), &choices), "e1 cp1 cp2 cp3 w1 w2 w3");
    assert_eq!(outcome(&survey, &both("1.34.3")[..1], &choices), "e1 cp1 cp2 cp3");
    assert_eq!(outcome(&survey, &both("1.34.3"), &only(&["cp2"])), "cp2");
}

#[test]
fn a_node_with_the_updates_os_is_neither_drained_nor_restarted() {
    let (mut survey, mut update) = (cluster("1.33.4", ["1.33.4"; 3]), manifest("edge", "1.33.4", ETCD));
    update.release.kimg_version = Some("0.2.0".to_owned());
    ["w1", "w2", "w3"].into_iter().for_each(|name| slots(&mut survey, name).running = update.release.clone());
    let ways = |survey: &Survey, update: &Manifest| {
        let steps = plan(survey, std::slice::from_ref(update), &Choices::default()).unwrap().steps;
        Vec::from_iter(steps.iter().map(|step| format!("{} {} {}", step.name, step.restarts(), step.drain)))
    };
    slots(&mut survey, "w2").has_damaged_workloads = true;
    assert_eq!(ways(&survey, &update), ["w2 false false"]);
    (update.release.os, update.release.id) = (Some(update.release.id), Digest::of("other workloads"));
    slots(&mut survey, "w3").running.os = Some(Digest::of("another OS"));
    assert_eq!(ways(&survey, &update), ["w1 false false", "w2 false false", "w3 true true"]);
}

#[test]
fn a_second_run_takes_up_what_is_left() {
    let mut survey = cluster("1.33.4", ["1.34.3"; 3]);
    slots(&mut survey, "cp2").phase = Phase::OnTrial;
    survey.nodes[5].registration.as_mut().unwrap().is_cordoned_by_upgrade = true;
    let rollout = plan(&survey, &both("1.34.3"), &Choices::default()).unwrap();
    let drains: Vec<_> = rollout.steps.iter().map(|step| (step.name.as_str(), step.drain)).collect();
    assert_eq!(drains, [("cp2", false), ("cp3", false), ("w1", true), ("w2", true), ("w3", true)]);
    assert_eq!(rollout.untouched[0].why, Why::UpToDate);
    slots(&mut survey, "w1").phase = Phase::Restarting { image: Digest::of("another") };
    assert_refused(&survey, &both("1.34.3"), "w1: it is trying another image");
}

#[test]
fn an_unreachable_worker_is_skipped_but_an_unreachable_server_stops_all() {
    let mut survey = usual();
    survey.nodes[1].slots = Err("no answer".into());
    assert_eq!(outcome(&survey, &both("1.34.3"), &Choices::default()), "cp1 cp2 cp3 w1 w3");
    survey.nodes[1].registration.as_mut().unwrap().kubelet = "1.30.0".parse().ok();
    assert_refused(&survey, &both("1.34.3"), "w2 would run kubelet 1.30.0, which is too old");
    survey.nodes[4].slots = Err("no answer".into());
    assert_refused(&survey, &both("1.33.5"), "cp2, which is etcd,control-plane, gives no answer");
    assert_refused(&Survey { image_uses: Err("refused".into()), ..usual() }, &both("1.33.5"), "upgrade-needs-api");
}

#[test]
fn the_member_that_is_down_goes_first_and_no_other_may() {
    let mut survey = usual();
    (survey.nodes[5].health.is_serving, survey.nodes[5].health.etcd) = (false, None);
    assert_eq!(outcome(&survey, &both("1.34.3")[..1], &Choices::default()), "cp3 cp1 cp2");
    assert!(outcome(&survey, &both("1.34.3"), &only(&["cp1"])).contains("only 1 of 3 voters would serve"));

    let mut survey = usual();
    survey.nodes[4].health.etcd = Some(ServingMember { voters: 4 });
    assert_refused(&survey, &both("1.34.3"), "only 2 of 4 voters would serve");
}

#[test]
fn a_lone_node_is_not_drained_and_the_plan_warns_of_the_outage() {
    let mut survey = Survey { nodes: vec![node("cp1", "1.33.4")], image_uses: Ok(Vec::new()) };
    survey.nodes[0].health.etcd = Some(ServingMember { voters: 1 });
    let rollout = plan(&survey, &both("1.34.3")[..1], &Choices::default()).unwrap();
    assert!(!rollout.steps[0].drain);
    assert_eq!(rollout.warnings, ["the API will be unavailable while cp1 restarts"]);
}

#[test]
fn steps_that_kubernetes_cannot_survive_are_refused() {
    assert_refused(&usual(), &both("1.35.0"), "cp1 cannot take Kubernetes 1.35.0 while the cluster has 1.33.4");
    assert_refused(&usual(), &both("1.32.3"), "cp1 cannot go back from Kubernetes 1.33.4 to 1.32.3");
    assert_refused(&usual(), &both("1.34.3")[1..], "w1 would run kubelet 1.34.3, which is newer");
    assert_refused(&cluster("1.30.0", ["1.33.4"; 3]), &both("1.34.3"), "kubelet 1.30.0, which is too old");
    assert_eq!(outcome(&usual(), &both("1.33.1"), &Choices::default()), "cp1 cp2 cp3 w1 w2 w3");
    let half_way = cluster("1.33.4", ["1.34.3", "1.34.3", "1.33.4"]);
    assert_eq!(outcome(&half_way, &both("1.33.4"), &Choices::default()), "cp1 cp2");
}

#[test]
fn steps_that_etcd_cannot_survive_are_refused_and_the_last_member_has_no_way_back() {
    let etcd = |version| [manifest("core", "1.33.4", version)];
    assert_refused(&usual(), &etcd("3.7.0"), "cannot take etcd 3.7.0");
    assert_refused(&usual(), &etcd("3.4.30"), "cannot go back from etcd");
    let one_way = |choices| {
        let rollout = plan(&usual(), &etcd("3.6.5"), &choices).unwrap();
        rollout.steps.iter().map(|step| step.one_way).collect::<Vec<_>>()
    };
    assert_eq!(one_way(Choices::default()), [false, false, true]);
    assert_eq!(one_way(only(&["cp1", "cp2"])), [false, false]);
    let mut survey = usual();
    slots(&mut survey, "cp3").running.etcd.patch = 21;
    assert_refused(&survey, &etcd("3.6.5"), "cp3 runs etcd 3.5.21");
    for (patch, is_refused) in [(10, true), (11, false)] {
        for member in ["cp1", "cp2", "cp3"] {
            slots(&mut survey, member).running.etcd = format!("3.6.{patch}").parse().unwrap();
        }
        assert_eq!(
            outcome(&survey, &etcd("3.7.1"), &Choices::default()).contains("step to 3.7 is not safe"),
            is_refused
        );
    }
}

#[test]
fn an_update_that_fits_no_slot_or_node_is_refused() {
    let mut updates = both("1.34.3");
    updates[1].parts[0].size = (1 << 30) + 1;
    assert_refused(&usual(), &updates, "takes 1025 MiB, and the node's slot has only 1024 MiB");
    assert_refused(&usual(), &[manifest("other", "1.33.4", ETCD)], "no node runs the recipe other");
    assert_refused(&usual(), &[both("1.33.5"), both("1.33.6")].concat(), "two updates are for the recipe core");
    assert!(outcome(&usual(), &both("1.33.5"), &only(&["w9"])).contains("has no node w9"));
}

#[test]
fn an_image_stays_for_as_long_as_something_needs_it() {
    let baked_on = |nodes: &[&str], user_on: Option<&str>| {
        let mut survey = usual();
        for name in nodes {
            slots(&mut survey, name).running.containers.insert("app:1".into());
        }
        let node = user_on.map(String::from);
        let used = ImageUse { image: "app:1".into(), user: "its user".into(), node, is_managed: true };
        Survey { image_uses: Ok(vec![used]), ..survey }
    };
    let edge = &both("1.33.5")[1..];
    assert_refused(&baked_on(&["w1", "cp1"], Some("w1")), edge, "no longer contains app:1, which its user uses");
    assert_refused(&baked_on(&["w1"], None), edge, "update-drops-image");
    assert_eq!(outcome(&baked_on(&["w1", "cp1"], Some("cp1")), edge, &Choices::default()), "w1 w2 w3");
    let allowed = Choices { allow_dropped_images: true, ..Choices::default() };
    assert_eq!(outcome(&baked_on(&["w1"], Some("w1")), edge, &allowed), "w1 w2 w3");
}

#[test]
fn nodes_keep_a_copy_of_an_image_that_only_the_old_manifests_use() {
    let kept = |is_managed, is_baked| {
        let (mut survey, mut update) = (usual(), manifest("edge", "1.33.4", ETCD));
        (update.release.id, update.release.kimg_version) = (Digest::of("next"), Some("0.2.0".into()));
        let w1 = slots(&mut survey, "w1");
        w1.running.kimg_version = update.release.kimg_version.clone();
        let own = if is_baked { &mut w1.running.containers } else { &mut w1.kept_images };
        own.extend(["app:1".into(), "unused:1".into()]);
        survey.image_uses =
            Ok(vec![ImageUse { image: "app:1".into(), user: "its user".into(), node: None, is_managed }]);
        let plan = plan(&survey, &[update], &Choices::default()).map_err(|refusals| refusals[0].code.clone())?;
        Ok(String::from_iter(plan.steps.into_iter().flat_map(|step| step.kept_images)))
    };
    assert_eq!([kept(true, true), kept(true, false), kept(false, false)], [0; 3].map(|_| Ok("app:1".to_owned())));
    assert_eq!(kept(false, true), Err(Code::UpdateDropsImage));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_cluster_within_the_skew_policy_is_within_it_after_every_step(
        servers in vec(33..=34u32, 3), workers in vec(31..=33u32, 3), core in 31..=36u32, edge in 29..=36u32,
        chosen in vec(any::<bool>(), 6),
    ) {
        let names = ["cp1", "cp2", "cp3", "w1", "w2", "w3"];
        let mut minors = [servers, workers].concat();
        let nodes = names.iter().zip(&minors).map(|(name, minor)| node(name, &format!("1.{minor}.0"))).collect();
        let updates = [("core", core), ("edge", edge)].map(|(name, minor)| manifest(name, &format!("1.{minor}.1"), ETCD));
        let chosen: Vec<_> = names.into_iter().zip(chosen).filter_map(|(name, is)| is.then_some(name)).collect();
        let rollout = plan(&Survey { nodes, image_uses: Ok(Vec::new()) }, &updates, &only(&chosen));
        for step in rollout.iter().flat_map(|rollout| &rollout.steps) {
            minors[names.iter().position(|name| *name == step.name.as_str()).unwrap()] = step.to.kubernetes.minor;
            let (oldest, newest) = (*minors[..3].iter().min().unwrap(), *minors[..3].iter().max().unwrap());
            prop_assert!(newest - oldest <= 1);
            prop_assert!(minors[3..].iter().all(|kubelet| (newest - 3..=oldest).contains(kubelet)));
        }
    }
}
