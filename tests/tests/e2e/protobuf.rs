//! Compares the protobuf and JSON decoders on what the real API server sends.

use std::fmt::Debug;

use http::Method;
use shared_informers::{
    Fields, InformerFactory, Kind, Record, Scope, Store, StoreState, records::*,
};
use tests::runtime;

use crate::{
    informers::{start, until},
    support::{
        proxy::{Fault, Proxy},
        *,
    },
};

const TIME: &str = "2026-01-02T03:04:05Z";

/// Creates objects that together set every field that a record reads.
fn create_objects(kube: &Kube, prefix: &str) -> Result<()> {
    let name = |name: &str| format!("{prefix}-{}", name.to_lowercase());
    let mut owners = Vec::new();
    for (kind, size) in [("ReplicaSet", 0), ("StatefulSet", 2), ("DaemonSet", 3), ("Job", 4)] {
        owners.push(kube.create(workload(kind, &name(kind), size, json!({})))?);
    }
    kube.patch_status("ReplicaSet", &name("ReplicaSet"), json!({"replicas": 5}))?;
    kube.patch_status("StatefulSet", &name("StatefulSet"), json!({"updateRevision": "r2"}))?;
    kube.patch_status("DaemonSet", &name("DaemonSet"), json!({"desiredNumberScheduled": 3}))?;
    let job = |suffix, spec| kube.create(workload("Job", &name(suffix), 4, json!({"spec": spec})));
    job("suspended", json!({"suspend": true}))?;
    job("nearly-done", json!({"completions": 5}))?;
    kube.patch_status("Job", &name("nearly-done"), json!({"succeeded": 3}))?;
    job("failed", json!({}))?;
    kube.patch_status("Job", &name("failed"), job_failure())?;

    let taint = json!({"key": "k", "value": "v", "effect": "NoExecute", "timeAdded": TIME});
    let details = json!({
        "metadata": {"annotations": {"node.openyurt.io/autonomy-duration": "½ h"}},
        "spec": {"providerID": "p://1", "taints": [taint, {"key": "k", "effect": "NoSchedule"}]},
        "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]},
    });
    let undated = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    kube.create_all([node(&name("full"), details), node(&name("undated"), undated)])?;
    Kubelets::renew(kube, &name("renewed"), true)?;
    kube.create(json!({"kind": "Lease", "metadata": {"name": name("never")}}))?;

    for (name, spec) in measured_pod_specs(kube, prefix)? {
        kube.create(pod(&name, json!({"spec": spec})))?;
    }

    let tolerations = json!([
        {"key": "a", "operator": "Equal", "value": "v", "effect": "NoExecute", "tolerationSeconds": -1},
        {"key": "b", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0},
        {"operator": "Exists"},
    ]);
    let sidecar = json!({"name": "side", "image": "x", "restartPolicy": "Always"});
    let details = json!({
        "metadata": {
            "labels": {"controller-revision-hash": "r2"},
            "annotations": {"apps.openyurt.io/autonomy": ""},
            "finalizers": ["example.com/hold"],
        },
        "spec": {
            "nodeName": "n",
            "priorityClassName": "system-node-critical",
            "tolerations": tolerations,
            "initContainers": [sidecar],
        },
    });
    kube.create(pod(&name("full"), merged(owned_by(&owners[1]), details)))?;
    let resized = |name, cpu, memory| {
        let resources = json!({"requests": {"cpu": cpu}, "limits": {"cpu": "9"}});
        json!([{
            "name": name,
            "resources": resources,
            "allocatedResources": {"memory": memory},
            "ready": true,
            "restartCount": 2,
            "state": {"terminated": {"exitCode": 7, "reason": "Error", "finishedAt": TIME}},
        }])
    };
    let status = json!({
        "phase": "Failed",
        "reason": "Evicted",
        "conditions": [
            {
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "DeletionByTaintManager",
                "lastTransitionTime": TIME,
            },
            {"type": "PodResizePending", "status": "True", "reason": "Infeasible"},
        ],
        "containerStatuses": resized("main", "100m", "1Gi"),
        "initContainerStatuses": resized("side", "2", "3Mi"),
    });
    kube.patch_status("Pod", &name("full"), status)?;
    kube.create(pod(&name("leaving"), json!({"spec": {"nodeName": "n"}})))?;
    kube.send(Method::DELETE, &Kube::path("Pod", &name("leaving"))?, &Value::Null)?;
    kube.delete("Pod", &name("full"))
}

type Check = Box<dyn Fn(&Kube) -> Result<()>>;

/// Compares a store with a live read, which always uses JSON.
fn check<R: Record + Debug>(factory: &mut InformerFactory, kind: Kind<R>) -> Check {
    let store: Store<R> = factory.store(kind, Scope::All);
    Box::new(move |kube| {
        let mut live = runtime().block_on(kube.api().list_live(kind, &Scope::All, ""))?;
        // Skip the API server's own Lease, which keeps changing.
        live.retain(|record| record.meta().key.namespace != "kube-system");
        ensure!(store.status().state() == StoreState::Current && !live.is_empty(), "it is early");
        for record in live {
            let stored = store.get(&record.meta().key);
            ensure!(
                format!("{stored:?}") == format!("{:?}", Some(&record)),
                "{stored:?} is not {record:?}"
            );
        }
        Ok(())
    })
}

#[test]
fn protobuf_and_json_give_equal_records_in_lists_and_watches() -> Result<()> {
    let cluster = ControlPlane::start_without_crds()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    create_objects(kube, "listed")?;
    for (fault, format) in [(Fault::None, "protobuf"), (Fault::JsonOnly, "json")] {
        proxy.set(fault);
        let mut factory = InformerFactory::new(proxy.api(&cluster, &prometheus::Registry::new())?);
        let mut checks = vec![
            check(&mut factory, PODS),
            check(
                &mut factory,
                PODS.keeping(Fields::NONE.costly(&[Pod::PROGRESS, Pod::READINESS])),
            ),
            check(&mut factory, NODES),
            check(&mut factory, LEASES),
        ];
        checks.extend(
            [REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS, JOBS].map(|kind| check(&mut factory, kind)),
        );
        let (nodes, _tasks) = (factory.store(NODES, Scope::All), start(factory));
        let all_agree =
            || eventually("equal records", || checks.iter().try_for_each(|check| check(kube)));
        all_agree()?;
        create_objects(kube, format)?;
        all_agree()?;
        let count = nodes.all().len();
        kube.delete("Node", &format!("{format}-full"))?;
        until("the deletion", || nodes.all().len() == count - 1)?;

        let answers = proxy.take_content_types();
        assert!(
            answers.len() >= 14 && answers.iter().all(|answer| answer.contains(format)),
            "{answers:?}"
        );
    }
    Ok(())
}

#[test]
fn text_that_is_not_utf_8_makes_a_store_change_to_json() -> Result<()> {
    let field = |tag: u8, value: &[u8]| [&[tag << 3 | 2, value.len() as u8], value].concat();
    let metadata = [field(1, b"bad"), field(12, &[field(1, b"note"), field(2, b"\xff")].concat())];
    let kind = [field(1, b"v1"), field(2, b"Node")].concat();
    let node = [b"k8s\0".into(), field(1, &kind), field(2, &field(1, &metadata.concat()))].concat();

    let cluster = empty_cluster()?;
    let api = cluster.kube.api();
    let follow = || {
        let mut factory = InformerFactory::new(api.clone());
        (factory.store(NODES, Scope::All), start(factory))
    };
    let (watching, _tasks) = follow();
    until("the watch", || watching.status().state() == StoreState::Current)?;
    runtime().block_on(api.send(
        Method::POST,
        "/api/v1/nodes",
        "application/vnd.kubernetes.protobuf",
        node,
    ))?;
    until("the Node from a watch", || watching.all().len() == 1)?;
    let (listing, _tasks) = follow();
    until("the Node from a list", || listing.all().len() == 1)
}
