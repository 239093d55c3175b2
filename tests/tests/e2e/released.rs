//! Tests that a program written against release 25251a3 still behaves the same.

use tests::build_beside_tests;

use crate::support::*;

#[test]
fn its_store_has_every_pod_with_the_fields_that_it_had_beside_narrower_ones() -> Result<()> {
    let (program, cluster) = (build_beside_tests("--bin=released-api")?, empty_cluster()?);
    let kube = &cluster.kube;
    let labels = json!({
        "controller-revision-hash": "1",
        "volcano.sh/cooldown-time": "2",
        "volcano.sh/preemptable": "3",
    });
    let annotations: Value = [
        "apps.openyurt.io/autonomy",
        "apps.openyurt.io/original-not-ready-toleration-duration",
        "apps.openyurt.io/original-unreachable-toleration-duration",
        "kubernetes.io/config.mirror",
        "scheduling.k8s.io/group-name",
        "scheduling.volcano.sh/queue-name",
        "volcano.sh/cooldown-time",
        "volcano.sh/jdb-max-unavailable",
        "volcano.sh/jdb-min-available",
        "volcano.sh/network-topology-highest-tier",
        "volcano.sh/network-topology-mode",
        "volcano.sh/preemptable",
        "volcano.sh/revocable-zone",
    ]
    .into_iter()
    .map(|key| (key, "x"))
    .collect();
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Fleet", "name": "f", "uid": "1", "controller": true});
    let tolerations = json!([{"operator": "Exists"}]);
    let others = json!({"metadata": {"labels": {"team": "red"}, "annotations": {"note": "y"}}});
    let patch = json!({
        "metadata": {"labels": labels, "annotations": annotations, "ownerReferences": [owner]},
        "spec": {
            "schedulerName": "another",
            "nodeName": "n",
            "priorityClassName": "system-node-critical",
            "tolerations": tolerations,
            "containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": "2"}}}],
        },
    });
    let stored = kube.create(pod("a", merged(patch, others)))?;
    let created: jiff::Timestamp =
        serde_json::from_value(stored["metadata"]["creationTimestamp"].clone())?;
    let gang = kube.create(pod("b", json!({})))?;

    let mut command = Manager::command_for(&program, &cluster, User::Manager)?;
    let _manager = Manager::spawn(command.arg("--controllers=podgroup,reporter"))?.ready()?;
    let expected = json!({
        "created": created.as_second(),
        "owner": owner,
        "labels": labels,
        "annotations": annotations,
        "node": "n",
        "scheduler": "another",
        "priorityClass": "system-node-critical",
        "tolerations": tolerations,
        "usage": {"count/pods": "1", "cpu": "2", "pods": "1", "requests.cpu": "2"},
        "finished": false,
        "taintEviction": "None",
        "ownLabels": {"team": "red"},
    });
    kube.wait_for("Pod", "a", "/metadata/annotations/example.com~1seen", expected.to_string())?;
    kube.wait_to_exist("PodGroup", &group_of(&gang)).map(drop)
}
