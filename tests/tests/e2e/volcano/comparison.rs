//! Gives the same input to Volcano's controller manager and to this one, and compares the results.
//! Only the differences that the manual lists are removed first.

use std::collections::BTreeMap;

use regex::Regex;
use shared_informers::Resources;

use super::*;

fn without_bookkeeping(object: Value) -> Value {
    let fields = ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"];
    merged(object, json!({"metadata": Value::from_iter(fields.map(|field| (field, Value::Null)))}))
}

fn groups(kube: &Kube) -> Result<BTreeMap<String, Value>> {
    let comparable = |group: Value| {
        let mut group = without_bookkeeping(group);
        let amounts: Option<Resources> =
            serde_json::from_value(group["spec"]["minResources"].take())?;
        group["spec"]["minResources"] = json!(amounts);
        group["spec"]["minMember"] = group["spec"]["minMember"].as_u64().unwrap_or(0).into();
        group["metadata"]["ownerReferences"][0]["blockOwnerDeletion"].take();
        Ok((name_of(&group).to_owned(), group))
    };
    kube.list("PodGroup")?.into_iter().map(comparable).collect()
}

fn hypernodes(kube: &Kube) -> Result<BTreeMap<String, Value>> {
    // The managers generate different name suffixes, so replace each with the topology label's
    // value.
    let (all, prefix) = (kube.list("HyperNode")?, Regex::new(r"^hypernode-\w+-tier\d-")?);
    let rename = |text: String, hypernode: &Value| {
        let (name, key) = (name_of(hypernode), hypernode["spec"]["tierName"].as_str().unwrap());
        let value = hypernode["metadata"]["labels"][key].as_str().unwrap();
        text.replace(name, &format!("{}{value}", prefix.find(name).unwrap().as_str()))
    };
    let comparable = |hypernode: &Value| {
        let text = all.iter().fold(without_bookkeeping(hypernode.clone()).to_string(), rename);
        let mut hypernode: Value = serde_json::from_str(&text)?;
        hypernode["spec"]["members"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        hypernode["status"]["conditions"].take();
        if hypernode["spec"]["tier"] != 1 {
            hypernode["status"]["nodeCount"].take();
        }
        Ok((name_of(&hypernode).to_owned(), hypernode))
    };
    all.iter().map(comparable).collect()
}

fn assert_same(ours: BTreeMap<String, Value>, theirs: BTreeMap<String, Value>) {
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    let pairs = ours.values().zip(theirs.values()).filter(|(ours, theirs)| ours != theirs);
    let differences: String =
        pairs.map(|(ours, theirs)| format!("\nours:   {ours}\ntheirs: {theirs}")).collect();
    assert!(differences.is_empty(), "{differences}");
}

fn create_gangs_of_seven(kube: &Kube) -> Result<()> {
    for (name, spec) in measured_pod_specs(kube, "case")? {
        let owner = kube.create(workload("Job", &name, 7, json!({})))?;
        kube.create(pod(&name, merged(owned_by(&owner), json!({"spec": spec}))))?;
    }
    Ok(())
}

#[test]
#[cfg_attr(not(VOLCANO_CONTROLLER_MANAGER), ignore = "needs VOLCANO_CONTROLLER_MANAGER")]
fn the_same_workloads_give_the_same_groups() -> Result<()> {
    let program = upstream(CONTROLLER_MANAGER)?;
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    create_pods(kube)?;
    create_gangs_of_seven(kube)?;
    let hinted = |name, annotations| pod(name, annotated(annotations));
    let foreign = json!({"apiVersion": "example.com/v1", "kind": "Trainer", "metadata": {"name": "t", "uid": "1"}});
    kube.create_all([
        hinted("mode-alone", json!({"volcano.sh/network-topology-mode": "hard"})),
        hinted("tier-alone", json!({"volcano.sh/network-topology-highest-tier": "1"})),
        hinted("bad-topology", json!({"volcano.sh/network-topology-mode": "x", "volcano.sh/network-topology-highest-tier": "x"})),
        hinted("budgets", json!({"volcano.sh/jdb-min-available": "1", "volcano.sh/jdb-max-unavailable": "2"})),
        hinted("zone", json!({"volcano.sh/revocable-zone": "*", "volcano.sh/other": "x"})),
        pod("foreign", owned_by(&foreign)),
    ])?;
    for (name, size) in [("no-number", "many"), ("negative", "-1"), ("zero", "0")] {
        let size = annotated(json!({"scheduling.volcano.sh/group-min-member": size}));
        kube.create(pod(name, owned_by(&kube.create(workload("Job", name, 2, size))?)))?;
    }

    let theirs = start_theirs(&program, &cluster)?;
    wait_until_settled(kube, 0)?;
    drop(theirs);
    let their_groups = groups(kube)?;
    kube.delete("PodGroup", "")?;
    for pod in kube.list("Pod")? {
        kube.patch("Pod", name_of(&pod), annotated(json!({"scheduling.k8s.io/group-name": null})))?;
    }
    let _ours = start_ours(&cluster, &[])?;
    wait_until_settled(kube, 0)?;
    assert_same(groups(kube)?, their_groups);
    Ok(())
}

#[test]
#[cfg_attr(not(VOLCANO_CONTROLLER_MANAGER), ignore = "needs VOLCANO_CONTROLLER_MANAGER")]
fn the_same_labels_give_the_same_tree() -> Result<()> {
    const HYPERNODES: usize = 8;
    let program = upstream(CONTROLLER_MANAGER)?;
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    let mut source = label_source(&["example.com/spine", "example.com/rack"]);
    source["config"]["networkTopologyTypes"]["npu"] =
        json!([{"nodeLabel": "example.com/pod"}, {"nodeLabel": "kubernetes.io/hostname"}]);
    kube.create_all([
        racked_node("a", "s1", "r1"),
        racked_node("b", "s1", "r1"),
        racked_node("c", "s1", "r2"),
        racked_node("d", "s2", "Rack_3.a"),
        node("no-spine", labelled(json!({"example.com/rack": "r4"}))),
        node("no-rack", labelled(json!({"example.com/spine": "s1"}))),
        node("other-type", labelled(json!({"example.com/pod": "p1"}))),
        node("other-type-too", labelled(json!({"example.com/pod": "p2"}))),
        node("no-label", json!({})),
        under_volcanos_name(discovery(source)),
    ])?;

    let theirs = start_theirs(&program, &cluster)?;
    wait_until_settled(kube, HYPERNODES)?;
    drop(theirs);
    let their_tree = hypernodes(kube)?;
    kube.delete("HyperNode", "")?;
    let _ours = start_ours(&cluster, &[])?;
    wait_until_settled(kube, HYPERNODES)?;
    assert_same(hypernodes(kube)?, their_tree);
    Ok(())
}
