//! Tests `--print-requirements=manifests`, the alternative to the chart.

use std::collections::BTreeSet;

use super::*;

pub fn print(command: &mut Command, account: &str) -> Result<Vec<Value>> {
    command.args(["--print-requirements=manifests", "--service-account", account]);
    Ok(serde_saphyr::from_multiple(&output(command)?)?)
}

/// Returns every permission, binding and webhook in `objects`, regardless of how they are grouped.
pub fn essence(objects: &[Value]) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for object in objects {
        let place =
            format!("{} {}/{}", object["kind"], object["metadata"]["namespace"], name_of(object));
        for rule in items(&object["rules"]) {
            let names = rule.get("resourceNames").cloned().unwrap_or(json!([null]));
            for (resource, name) in items(&rule["resources"])
                .flat_map(|resource| items(&names).map(move |name| (resource, name)))
            {
                let fact = |verb| format!("{place} {} {resource} {name} {verb}", rule["apiGroups"]);
                facts.extend(items(&rule["verbs"]).map(fact));
            }
        }
        let binding = |subject| format!("{place} {} {subject}", object["roleRef"]);
        facts.extend(items(&object["subjects"]).map(binding));
        for mut webhook in items(&object["webhooks"]).cloned() {
            // The chart has this selector on every webhook, though it is meant for pods.
            if webhook["rules"][0]["resources"] != json!(["pods"]) {
                webhook.as_object_mut().unwrap().remove("objectSelector");
            }
            facts.insert(format!("{place} {webhook}"));
        }
    }
    facts
}

fn apply(kube: &Kube, object: &Value) -> Result<Value> {
    let version = object["apiVersion"].as_str().unwrap();
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace = object["metadata"]["namespace"].as_str();
    let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    let kind = object["kind"].as_str().unwrap().to_lowercase();
    let path = format!("/{root}/{version}{scope}/{kind}s?fieldValidation=Strict");
    kube.send(http::Method::POST, &path, object)
}

#[test]
fn the_printed_manifests_are_all_that_the_manager_needs() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, port) = (&cluster.kube, tests::free_port()?);
    let service = kube.create(json!({
        "kind": "Service",
        "metadata": {"name": "hooks"},
        "spec": {"ports": [{"port": port}]},
    }))?;
    let address = service["spec"]["clusterIP"].as_str().unwrap();
    let command = || -> Result<Command> {
        let mut command = manager_command()?;
        command.args(sample::flags(&cluster)?).arg(format!("--webhook-address={address}:{port}"));
        command.args(["--namespace=default", "--hypernode-configmap=default/discovery"]);
        command.args(["--webhook-service=hooks", "--webhook-configuration=hooks"]);
        Ok(command)
    };
    for object in print(&mut command()?, "own")? {
        apply(kube, &object)?;
    }
    let token = format!("{}/token", Kube::path("ServiceAccount", "own")?);
    let token = kube.send(http::Method::POST, &token, &json!({}))?;
    let kubeconfig = cluster.kubeconfig_for(token["status"]["token"].as_str().unwrap())?;
    let mut manager = Manager::spawn(command()?.env("KUBECONFIG", kubeconfig))?.ready()?;

    sample::create(kube)?;
    sample::wait_until_done(kube)?;
    wait_for_hypernode_webhook(kube)?;
    kube.create(edge_pod("pinned", "edge", "node"))?;
    manager.settle()?;
    manager.stop("TERM")?;
    check_nothing_was_forbidden(&cluster)?;
    let refusal = evict_for_taint(&cluster, "pinned").unwrap_err().to_string();
    assert!(refusal.contains("failed calling webhook \"evictions-of-annotated"), "{refusal}");
    kube.create(edge_pod("without-a-manager", "edge", "node")).map(drop)
}
