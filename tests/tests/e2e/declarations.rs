//! Tests selectors, limits on what stores keep, slow links, and readers that panic.

use k8s_openapi::api::core::v1::Pod as WholePod;
use kube::core::PartialObjectMeta;
use shared_informers::{
    Filter, InformerFactory, Kind, Record, Scope, Store, StoreState, Whole,
    records::{JOBS, NODES, PODS},
};

use crate::{
    informers::{start, until},
    podgroup::{self, naming},
    podgroup_deletion::wait_for_a_sweep,
    support::{relay::Relay, *},
};

const OBJECTS: &str = "controller_manager_informer_objects";

fn names<R: Record>(store: &Store<R>) -> Option<String> {
    let mut names = Vec::from_iter(store.all().iter().map(|it| it.meta().name().to_string()));
    names.sort();
    (store.status().state() == StoreState::Current).then(|| names.concat())
}

#[test]
fn a_selector_means_the_same_at_the_server_and_on_a_shared_watch() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let bound = json!({"spec": {"nodeName": "n", "hostNetwork": true}});
    kube.create_all([
        pod("a", labelled(json!({"app": "web", "rank": "1"}))),
        pod("b", merged(labelled(json!({"app": "", "rank": "7"})), bound)),
        pod("c", json!({"spec": {"schedulerName": "other"}})),
    ])?;
    // Each case has a label selector, a field selector, and the pods that match before and after
    // pod `a` fails and loses its labels.
    let cases = [
        ("app in (web,)", "", "ab", "b"),
        ("app!=web", "", "bc", "abc"),
        ("app notin (web,db),!rank", "", "c", "ac"),
        ("rank>1", "", "b", "b"),
        ("", "spec.nodeName=", "ac", "ac"),
        ("", "spec.hostNetwork=false,status.phase!=Failed", "ac", "c"),
        ("", "spec.schedulerName==volcano,metadata.name!=b", "a", "a"),
    ];
    let factory = || InformerFactory::new(kube.api().clone());
    let (mut shared, mut tasks, mut stores) = (factory(), Vec::new(), Vec::new());
    for (labels, fields, ..) in cases {
        let (mut alone, metadata) = (factory(), Kind::<Whole<PartialObjectMeta<WholePod>>>::of());
        stores.push((
            alone.filtered_store(
                metadata,
                Scope::All,
                Filter::all().labels(labels)?.fields(fields)?,
            ),
            shared.filtered_store(PODS, Scope::All, Filter::all().labels(labels)?.fields(fields)?),
        ));
        tasks.push(start(alone));
    }
    let nonsense =
        shared.filtered_store(NODES, Scope::All, Filter::all().fields("spec.nonsense=1")?);
    tasks.push(start(shared));
    let see = |expected: [&str; 7]| {
        stores.iter().zip(expected).try_for_each(|((alone, shared), expected)| {
            eventually(expected, || {
                let seen = [names(alone), names(shared)];
                ensure!(seen.iter().all(|it| it.as_deref() == Some(expected)), "{seen:?}");
                Ok(())
            })
        })
    };
    see(cases.map(|case| case.2))?;
    kube.patch("Pod", "a", labelled(json!({"app": null, "rank": null})))?;
    kube.patch_status("Pod", "a", json!({"phase": "Failed"}))?;
    see(cases.map(|case| case.3))?;
    until(
        "the server's objection",
        || matches!(nonsense.status().state(), StoreState::Blocked(why) if why.contains("spec.nonsense")),
    )
}

#[test]
fn filters_that_are_checked_before_decoding_follow_owners_annotations_and_schedulers() -> Result<()>
{
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let owned = |api_version, controller| {
        let owner = json!({"apiVersion": api_version, "kind": "Job", "name": "j", "uid": "u", "controller": controller});
        json!({"metadata": {"ownerReferences": [owner]}})
    };
    kube.create_all([
        pod("a", owned("batch/v2", true)),
        pod("b", merged(owned("batch/v1", false), annotated(json!({"second": ""})))),
        pod("c", merged(owned("batch.volcano.sh/v1", true), annotated(json!({"third": "x"})))),
        pod("d", json!({"spec": {"schedulerName": "other"}})),
    ])?;
    let mut factory = InformerFactory::new(kube.api().clone());
    let stores = [
        Filter::all().controlled_by(JOBS.resource),
        Filter::all().with_any_annotation(&["first", "second"]),
        Filter::all().fields("spec.schedulerName=other")?,
    ]
    .map(|filter| factory.filtered_store(PODS, Scope::All, filter));
    let _tasks = start(factory);
    let see = |expected: [&str; 3]| {
        eventually("each store to hold its pods", || {
            let seen = stores.each_ref().map(|store| names(store).unwrap_or_default());
            ensure!(seen == expected, "{seen:?}");
            Ok(())
        })
    };
    see(["a", "b", "d"])?;
    kube.patch("Pod", "a", json!({"metadata": {"ownerReferences": null}}))?;
    kube.patch("Pod", "b", owned("batch/v1", true))?;
    kube.patch("Pod", "b", annotated(json!({"second": null})))?;
    kube.patch("Pod", "c", annotated(json!({"first": "x"})))?;
    see(["b", "c", "d"])
}

#[test]
fn other_schedulers_pods_are_not_held_and_keep_a_group_only_while_they_exist() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, [visited, foreign, mixed]) =
        (&cluster.kube, ["visited", "foreign", "mixed"].map(workflow));
    let other = |patch| merged(json!({"spec": {"schedulerName": "default-scheduler"}}), patch);
    kube.create_all([
        pod("visitor", other(naming(&group_of(&visited)))),
        pod("unannotated", other(owned_by(&foreign))),
        pod("placed", other(merged(naming(&group_of(&mixed)), json!({"spec": {"nodeName": "n"}})))),
    ])?;
    kube.create_all([&visited, &foreign, &mixed].map(|owner| pod_group(owner, json!({}))))?;
    let manager = podgroup::start(&cluster, &[])?;
    wait_for_a_sweep(kube, &manager)?;
    assert_eq!((kube.list("PodGroup")?.len(), manager.metric(OBJECTS, &["pods"])?), (3, 0.0));

    let limit = annotated(json!({"volcano.sh/network-topology-highest-tier": "1"}));
    kube.create(pod("late", merged(owned_by(&mixed), limit)))?;
    kube.wait_for_event("late", "Warning TopologyLimitIgnored")?;
    kube.check("PodGroup", &group_of(&mixed), "/spec/networkTopology", Value::Null)?;
    assert_eq!(manager.metric(OBJECTS, &["pods"])?, 1.0);

    // With an autonomous Node, the pool coordinator caches every pod.
    kube.create(node("edge", annotated(json!({"node.beta.openyurt.io/autonomy": "true"}))))?;
    let all = Manager::start(&cluster, &["--controllers=podgroup,pool-coordinator", "--dry-run"])?;
    assert_eq!(all.metric(OBJECTS, &["pods"])?, 4.0, "each pod is held once");

    // The manager does not watch these pods, so it notices their deletion only at its next live
    // list.
    ["visitor", "unannotated"].into_iter().try_for_each(|name| kube.delete("Pod", name))?;
    [&visited, &foreign]
        .into_iter()
        .try_for_each(|it| kube.wait_to_go("PodGroup", &group_of(it)))?;
    kube.get("PodGroup", &group_of(&mixed)).map(drop)
}

#[test]
fn annotations_that_are_too_large_to_keep_still_reach_the_group_whole() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, manager) = (&cluster.kube, podgroup::start(&cluster, &[])?);
    let many = (0..40).map(|n| (format!("volcano.sh/k{n:02}"), json!("x".repeat(2000))));
    let mut expected = Value::Object(many.collect());
    expected["volcano.sh/long"] = "a".repeat(50_000).into();
    let owner = kube.create(workload("ReplicaSet", "set", 1, annotated(expected.clone())))?;
    let hint = json!({"volcano.sh/revocable-zone": "z".repeat(100_000)});
    kube.create(pod("p", merged(owned_by(&owner), annotated(hint.clone()))))?;
    expected = merged(expected, hint);
    let is_copied = |expected: &Value| {
        eventually("the group's annotations", || {
            let group = kube.get("PodGroup", &group_of(&owner))?;
            ensure!(group["metadata"]["annotations"] == *expected, "they differ");
            Ok(())
        })
    };
    is_copied(&expected)?;

    for (kind, name, edit) in [
        ("ReplicaSet", "set", json!({"volcano.sh/long": "b".repeat(50_000)})),
        ("ReplicaSet", "set", json!({"volcano.sh/k39": "y".repeat(2000)})),
        ("ReplicaSet", "set", json!({"volcano.sh/k38": null})),
        ("Pod", "p", json!({"volcano.sh/revocable-zone": "y".repeat(100_000)})),
    ] {
        kube.patch(kind, name, annotated(edit.clone()))?;
        expected = merged(expected, edit);
        is_copied(&expected)?;
    }
    manager.settle()?;
    assert_eq!(manager.changes(&["patch", "podgroups"])?, 4.0);
    Ok(())
}

#[test]
fn a_slow_link_gets_its_list_compressed_and_a_fast_one_does_not() -> Result<()> {
    let cluster = empty_cluster()?;
    let padding = annotated(json!({"a": "x".repeat(20_000)}));
    cluster.kube.create_all((0..100).map(|n| node(&format!("n{n}"), padding.clone())))?;
    let bytes_to_sync = |bytes_per_second| -> Result<usize> {
        let link = Relay::start_throttled(&cluster.url, bytes_per_second)?;
        let client = cluster.client_at(&format!("https://{}", link.address), User::Manager)?;
        let mut factory = InformerFactory::new(client.api().clone());
        let (nodes, _tasks) = (factory.store(NODES, Scope::All), start(factory));
        until("the list", || nodes.status().state().is_synced() && nodes.all().len() == 100)?;
        Ok(link.bytes_sent_back())
    };
    let (fast, slow) = (bytes_to_sync(None)?, bytes_to_sync(Some(34 << 10))?);
    assert!(fast > 2_000_000 && slow < 1_000_000, "{fast} bytes when fast, {slow} when slow");
    Ok(())
}

#[test]
fn a_panic_on_the_informers_thread_fails_one_controller_until_its_cause_is_gone() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, program) = (&cluster.kube, env!("CARGO_BIN_EXE_faulty-manager"));
    let mut command = Manager::command_for(program.as_ref(), &cluster, User::Manager)?;
    let manager = Manager::spawn(command.arg("--controllers=podgroup,fussy"))?.ready()?;
    for (role, reason) in [
        ("subscriber", "a subscriber"),
        ("index", "an index function"),
        ("filter", "a filter"),
        ("decoder", "the decoder"),
    ] {
        manager.wait_for_state("fussy running")?;
        let poison = kube.create(pod(role, json!({})))?;
        manager
            .wait_for_state(&format!("fussy failed: {reason} panicked on Pod default/{role}"))?;
        kube.wait_for("Pod", role, GROUP_OF_POD, group_of(&poison))?;
        kube.delete("Pod", role)?;
    }
    manager.wait_for_state("fussy running")
}
