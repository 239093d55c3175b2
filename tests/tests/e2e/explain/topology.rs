//! Tests the findings on whether a gang fits in the HyperNode tree, and why a Node is not in it.

use tests::output;

use super::{Findings, explain};
use crate::support::{server::Server, tree::*, *};

/// Creates two racks under one spine. Each rack has four Nodes with 8 GPUs each.
fn racks(kube: &Kube) -> Result<()> {
    let size = json!({"status": {"allocatable": {"nvidia.com/gpu": 8, "cpu": 8, "pods": 110}}});
    let (a, b) = (["a1", "a2", "a3", "a4"], ["b1", "b2", "b3", "b4"]);
    kube.create_all(a.iter().chain(&b).map(|name| node(name, size.clone())))?;
    let called = |hypernode, name| merged(hypernode, json!({"spec": {"tierName": name}}));
    kube.create_all([
        called(hypernode("rack-a", 1, &a), "rack"),
        called(hypernode("rack-b", 1, &b), "rack"),
        called(hypernode("top", 2, &["rack-a", "rack-b"]), "spine"),
    ])
}

fn member(name: &str, group: &str, gpus: u32) -> Value {
    let pod = pod(name, annotated(json!({"scheduling.k8s.io/group-name": group})));
    merged(pod, json!({"spec": {"containers": containers(gpus)}}))
}

fn on(node: &str, pod: Value) -> Value {
    merged(pod, json!({"spec": {"nodeName": node}}))
}

/// Creates a PodGroup for `pods` pods with 8 GPUs each, and one member pod with the group's name.
/// Its `minResources` uses ResourceQuota keys.
fn gang(kube: &Kube, name: &str, pods: u32, spec: Value) -> Result<()> {
    let resources = json!({
        "requests.nvidia.com/gpu": pods * 8,
        "cpu": pods,
        "requests.cpu": pods,
        "limits.cpu": 1000,
        "count/pods": pods,
    });
    let spec = merged(json!({"minMember": pods, "minResources": resources}), spec);
    let group = json!({"kind": "PodGroup", "metadata": {"name": name}, "spec": spec});
    kube.create_all([group, member(name, name, 8)])
}

fn hard(tier: u32) -> Value {
    json!({"networkTopology": {"mode": "hard", "highestTierAllowed": tier}})
}

/// Explains an object. Also returns the number of cluster-wide lists of Nodes and of pods.
fn with_lists(cluster: &ControlPlane, object: &str) -> Result<(Findings, [usize; 2])> {
    cluster.forget_requests()?;
    let findings = explain(cluster, object)?;
    // Only the request path distinguishes a cluster-wide list from a list of one namespace.
    let audit = std::fs::read_to_string(cluster.files.path("audit.log"))?;
    let lists = |of| audit.matches(&format!(r#""requestURI":"/api/v1/{of}?"#)).count();
    Ok((findings, ["nodes", "pods"].map(lists)))
}

/// Returns the problems that `hypernode` reports, ignoring those of other controllers.
fn problems(findings: &Findings) -> Vec<&str> {
    findings.problems_of(&["hypernode"])
}

fn is_silent(findings: &Findings) -> bool {
    findings.0.iter().all(|finding| finding["controller"] != "hypernode")
}

#[test]
fn a_gang_that_never_fits_is_told_from_one_that_finds_nothing_free() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    racks(kube)?;
    gang(kube, "five", 5, hard(1))?;
    let (findings, lists) = with_lists(&cluster, "pod five")?;
    findings.expect(
        "NeverFits",
        &[
            "The gang needs 40 nvidia.com/gpu, and the largest tier-1 HyperNode has 32",
            "spec.networkTopology.highestTierAllowed to 2",
        ],
    )?;
    assert_eq!((problems(&findings), lists), (vec!["NeverFits"], [1, 0]));

    // The gang's own pod and a finished pod do not count against the free capacity of rack-a.
    gang(kube, "four", 4, hard(1))?;
    kube.create_all([
        on("a1", member("placed", "four", 8)),
        on("a2", member("done", "other", 8)),
        on("b1", member("busy", "other", 2)),
    ])?;
    kube.patch_status("Pod", "done", json!({"phase": "Succeeded"}))?;
    let (findings, lists) = with_lists(&cluster, "pod four")?;
    findings.expect("EnoughInSum", &["HyperNode rack-a", "not checked"])?;
    assert_eq!(
        (problems(&findings), lists),
        (vec![], [2, 1]),
        "for the sizes, then for what is free"
    );

    kube.patch("Node", "a3", json!({"spec": {"unschedulable": true}}))?;
    let findings = explain(&cluster, "pod four")?;
    let texts =
        ["needs 32 nvidia.com/gpu", "free is 30 (rack-b)", "not Ready: a3.", "to 2 to allow top"];
    findings.expect("NotFreeNow", &texts)?;
    assert_eq!(problems(&findings), ["NotFreeNow"]);

    kube.patch("PodGroup", "four", json!({"status": {"phase": "Running"}}))?;
    let (findings, lists) = with_lists(&cluster, "pod placed")?;
    findings.expect("HardLimit", &["tier 1"])?;
    assert_eq!((problems(&findings), lists), (vec![], [0, 0]));

    // Now that the group is running, a pending pod is checked on its own and not as a gang.
    kube.create(member("huge", "four", 9))?;
    explain(&cluster, "pod huge")?.expect("NeverFits", &["largest Node has 8"])?;
    assert_eq!(problems(&explain(&cluster, "pod four")?), [""; 0]);
    let others = ["a2", "a4", "b2", "b3", "b4"];
    kube.create_all(others.map(|node| on(node, member(&format!("on-{node}"), "other", 1))))?;
    explain(&cluster, "pod four")?.expect("NotFreeNow", &["8 nvidia.com/gpu, and no Node"])?;

    // `NeverFits` is reported even if another cause is found.
    let gated = json!({"spec": {"schedulingGates": [{"name": "example.com/quota"}]}});
    kube.create(merged(member("gated", "five", 8), gated))?;
    assert_eq!(explain(&cluster, "pod gated")?.problems(), ["SchedulingGated", "NeverFits"]);
    Ok(())
}

#[test]
fn a_gang_with_no_hard_limit_is_compared_with_the_whole_cluster() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    racks(kube)?;
    gang(kube, "nine", 9, json!({}))?;
    let texts = ["needs 72 nvidia.com/gpu, and the whole cluster has 64", "Add Nodes"];
    explain(&cluster, "pod nine")?.expect("NeverFits", &texts)?;

    let soft = json!({"networkTopology": {"mode": "soft", "highestTierAllowed": 1}});
    gang(kube, "eight", 8, soft)?;
    kube.patch_status("Node", "a1", readiness("Unknown"))?;
    let (findings, lists) = with_lists(&cluster, "pod eight")?;
    findings.expect("SoftLimit", &[])?;
    findings.expect("NotFreeNow", &["the whole cluster has 56 free"])?;
    assert_eq!(lists, [1, 1]);

    // Once a cause is known, capacity is checked only with `--thorough`.
    let gated = json!({"spec": {"schedulingGates": [{"name": "example.com/quota"}]}});
    kube.create(merged(member("gated", "eight", 8), gated))?;
    let (findings, lists) = with_lists(&cluster, "pod gated")?;
    findings.expect("PutOff", &["Capacity was not checked", "--thorough"])?;
    assert_eq!(lists, [0, 0]);
    assert_eq!(problems(&explain(&cluster, "pod gated --thorough")?), ["NotFreeNow"]);

    gang(kube, "placed", 1, json!({}))?;
    kube.create(on("b1", member("placed-1", "placed", 8)))?;
    assert_eq!(
        with_lists(&cluster, "pod placed-1")?.1,
        [0, 0],
        "only its phase says that it waits"
    );

    gang(kube, "wide", 2, json!({}))?;
    kube.create(member("wide-1", "wide", 16))?;
    let texts = ["The pod wide-1 needs 16 nvidia.com/gpu, and the largest Node has 8"];
    explain(&cluster, "pod wide")?.expect("NeverFits", &texts)?;

    gang(kube, "odd", 1, json!({"minResources": {"example.com/tpu": 1}}))?;
    let findings = explain(&cluster, "pod odd")?;
    findings.expect("ResourceNotListed", &["example.com/tpu"])?;
    assert_eq!(problems(&findings), ["ResourceNotListed"]);
    Ok(())
}

#[test]
fn what_min_resources_lacks_is_taken_from_the_pods_and_the_advice_fits_the_owner() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    racks(kube)?;
    let (flow, spec) = (
        workflow("flow"),
        json!({"spec": merged(hard(1), json!({"minMember": 5, "minResources": {"pods": 5}}))}),
    );
    let group = group_of(&flow);
    kube.create(pod_group(&flow, spec))?;
    let of_task = |task, pod| merged(pod, annotated(json!({"volcano.sh/task-spec": task})));
    kube.create_all((0..6).map(|n| of_task("worker", member(&format!("p{n}"), &group, 8))))?;
    kube.create_all((0..3).map(|n| of_task("server", member(&format!("s{n}"), &group, 0))))?;
    explain(&cluster, "pod p0")?.expect("EnoughInSum", &[])?;
    kube.patch("PodGroup", &group, json!({"spec": {"minTaskMember": {"worker": 5}}}))?;
    let texts = ["needs 40", "annotation volcano.sh/network-topology-highest-tier to 2"];
    explain(&cluster, "pod p0")?.expect("NeverFits", &texts)?;

    let job = merged(flow, json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}));
    kube.patch("PodGroup", &group, owned_by(&job))?;
    let advice = "the Job's spec.networkTopology.highestTierAllowed to 2";
    explain(&cluster, "pod p0")?.expect("NeverFits", &[advice, "create the Job again"])
}

#[test]
fn each_subgroup_must_fit_under_its_own_limit() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    racks(kube)?;
    let policy = json!({"name": "workers", "subGroupSize": 5, "matchLabelKeys": ["part"]});
    gang(kube, "split", 6, merged(hard(2), json!({"subGroupPolicy": [merged(policy, hard(1))]})))?;
    let worker = |n| merged(member(&format!("w{n}"), "split", 8), labelled(json!({"part": "p0"})));
    kube.create_all((0..5).map(worker))?;
    let texts = ["Subgroup p0 of workers needs 40", "has 32", "subGroupPolicy workers to 2"];
    explain(&cluster, "pod w0")?.expect("NeverFits", &texts)
}

#[test]
fn a_limit_is_compared_with_the_tiers_that_exist() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    gang(kube, "one", 5, hard(1))?;
    explain(&cluster, "pod one")?.expect("NoHyperNodes", &["has no effect"])?;

    racks(kube)?;
    let tiers = "The tiers are 1 (rack) and 2 (spine).";
    let by_name = |name| json!({"networkTopology": {"mode": "hard", "highestTierName": name}});
    for (name, spec, reason, text, expected) in [
        ("zero", hard(0), "TierTooLow", tiers, &["TierTooLow"][..]),
        ("three", hard(3), "HardLimit", "allows the whole cluster", &[]),
        ("named", by_name("rack"), "NeverFits", "by highestTierAllowed: 2", &["NeverFits"]),
        ("typo", by_name("rakc"), "UnknownTierName", tiers, &["UnknownTierName"]),
    ] {
        gang(kube, name, 5, spec)?;
        let findings = explain(&cluster, &format!("pod {name}"))?;
        findings.expect(reason, &[text])?;
        assert_eq!(problems(&findings), expected, "{name}");
    }

    kube.create(hypernode("second", 2, &["gone"]))?;
    assert_eq!(problems(&explain(&cluster, "pod one")?), ["InvalidHyperNode", "NeverFits"]);
    kube.patch("HyperNode", "second", hypernode("second", 2, &["rack-a"]))?;
    let (findings, lists) = with_lists(&cluster, "pod one")?;
    findings.expect("InvalidTree", &["rack-a is a child of both second and top", tiers])?;
    assert_eq!((problems(&findings), lists), (vec!["InvalidTree"], [0, 0]));
    explain(&cluster, "node a1")?.expect("InvalidHyperNode", &["a child of both"])
}

#[test]
fn a_node_gets_its_chain_or_the_reason_why_it_has_none() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    kube.create_all([node("bare", json!({})), racked_node("a", "s", "r")])?;
    assert!(is_silent(&explain(&cluster, "node bare")?));

    kube.create(hypernode("mine", 1, &["other"]))?;
    let texts = ["no HyperNode's members select it", "ConfigMap default/discovery does not exist"];
    explain(&cluster, "node bare")?.expect("NotSelected", &texts)?;

    kube.create(label_discovery())?;
    let (findings, lists) = with_lists(&cluster, "node bare")?;
    findings.expect("LabelMissing", &["kubectl label node bare example.com/rack=VALUE"])?;
    assert_eq!((problems(&findings), lists[0]), (vec![], 0));
    explain(&cluster, "node a")?.expect("NotPlacedYet", &["example.com/rack=r"])?;

    let _manager = Manager::start(&cluster, &["--controllers=hypernode"])?;
    kube.delete("HyperNode", "mine")?;
    wait_for_shape(kube, "((a))")?;
    let chain =
        format!("{} (tier 1), under {} (tier 2)", named(kube, "tier1")?, named(kube, "tier2")?);
    let findings = explain(&cluster, "node a")?;
    findings.expect("InHyperNode", &[&chain])?;
    assert_eq!(problems(&findings), [""; 0]);
    let elsewhere = explain(&cluster, "node bare --hypernode-configmap=default/other")?;
    elsewhere.expect("DiscoveryOff", &["default/other does not exist", "--hypernode-configmap"])?;

    kube.patch("Node", "bare", labelled(json!({"row": "1"})))?;
    kube.patch("ConfigMap", "discovery", discovery(label_source(&["row"])))?;
    kube.wait_for_event("discovery", "Warning DiscoveryHeld")?;
    explain(&cluster, "node bare")?.expect("DiscoveryHeld", &["it would drop 1", "allowShrink"])?;

    kube.patch("ConfigMap", "discovery", discovery(label_source(&["row", "row"])))?;
    explain(&cluster, "node bare")?.expect("InvalidConfiguration", &["row is listed twice"])
}

#[test]
fn no_fabric_is_read_for_a_node() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let path = cluster.files.path("only-the-manager-has-this.conf");
    let slurm = json!({"source": "slurm", "enabled": true, "config": {"path": path}});
    kube.create_all([node("n", json!({})), discovery(slurm)])?;
    let findings = explain(&cluster, "node n")?;
    findings.expect("NotInFabric", &["slurm", &path])?;
    assert_eq!(findings.problems(), [""; 0], "a Node need not be in the tree");

    let server = Server::start(Some(&cluster.certificate), |_, _| None)?;
    let ufm = json!({
        "source": "ufm",
        "enabled": true,
        "credentials": {"secretRef": {"name": "ufm"}},
        "config": {"endpoint": server.url},
    });
    kube.patch("ConfigMap", "discovery", discovery(ufm))?;
    explain(&cluster, "node n")?.expect("NotInFabric", &["UFM"])?;
    assert!(cluster.requests()?.iter().all(|request| request.resource != "secrets"));
    Ok(())
}

#[test]
fn what_may_not_be_read_is_unknown_and_the_rest_is_said() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    racks(kube)?;
    gang(kube, "four", 4, hard(1))?;
    let rule =
        |verb, resources| json!({"apiGroups": ["*"], "resources": resources, "verbs": [verb]});
    let rules = [
        rule("get", json!(["pods", "nodes", "podgroups"])),
        rule("list", json!(["nodes", "hypernodes"])),
    ];
    kube.create_all([
        node("bare", json!({})),
        json!({"kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules}),
        json!({
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "reader"},
            "roleRef": {"kind": "ClusterRole", "name": "reader"},
            "subjects": [{"kind": "User", "name": User::Limited.name()}],
        }),
    ])?;
    let says = |object: [&str; 2], texts: &[&str]| {
        eventually("the role to take effect", || {
            let text =
                output(Manager::command(&cluster, User::Limited)?.arg("explain").args(object))?;
            ensure!(texts.iter().all(|expected| text.contains(expected)), "{text}");
            Ok(())
        })
    };
    says(
        ["pod", "four"],
        &[
            "hard limit of the gang is tier 1",
            "? hypernode: The check is incomplete: cannot list the pods",
        ],
    )?;
    says(
        ["node", "bare"],
        &["! hypernode: It is in no HyperNode.", "? hypernode: Discovery was not checked"],
    )?;

    kube.delete("CustomResourceDefinition", "hypernodes.topology.volcano.sh")?;
    kube.wait_to_go("CustomResourceDefinition", "hypernodes.topology.volcano.sh")?;
    assert!(is_silent(&explain(&cluster, "node bare")?));
    assert_eq!(problems(&explain(&cluster, "pod four")?), [""; 0]);
    Ok(())
}
