//! Tests that stores detect when they have drifted from the cluster, and that nothing is wrongly
//! deleted in the meantime.

use shared_informers::{InformerFactory, ObjectKey, Scope, records::NODES};

use crate::{
    informers::{start, until},
    support::{
        proxy::{Fault, Proxy},
        relay::{Relay, SecondApiServer},
        *,
    },
};

const OBJECTS: &str = "controller_manager_informer_objects";
const STALE: &str = "controller_manager_informer_stale";
const DRIFTS: &str = "controller_manager_informer_drifts_total";

fn rack(number: u32) -> impl Iterator<Item = Value> {
    (0..4).map(move |n| racked_node(&format!("n{number}{n}"), "s", &format!("r{number}")))
}

/// Advances etcd's revision.
fn write(kube: &Kube, times: u32) -> Result<()> {
    let filler = || json!({"kind": "ConfigMap", "metadata": {"generateName": "filler-"}});
    kube.create_all((0..times).map(|_| filler()))
}

fn wait_for_group(kube: &Kube, name: &str) -> Result<()> {
    let pod = kube.create(pod(name, json!({})))?;
    kube.wait_for("Pod", name, GROUP_OF_POD, group_of(&pod)).map(drop)
}

#[test]
fn a_restart_beside_a_stale_api_server_sees_everything_and_deletes_nothing() -> Result<()> {
    restart_beside_a_stale_api_server(json!({}), 1.0)
}

#[test]
fn a_stale_api_server_is_also_noticed_while_every_pod_is_cached() -> Result<()> {
    // With an autonomous Node, the pool coordinator needs every pod.
    let autonomy = annotated(json!({"node.beta.openyurt.io/autonomy": "true"}));
    restart_beside_a_stale_api_server(autonomy, 521.0)
}

fn restart_beside_a_stale_api_server(node_patch: Value, cached_pods: f64) -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, proxy) = (&cluster.kube, Proxy::start(&cluster)?);
    kube.create_all(rack(0).chain([label_discovery()]))?;
    kube.patch("Node", "n01", node_patch)?;
    let second = SecondApiServer::start(&cluster)?;
    second.cut_off();
    // These pods do not fit in one page, so the manager first tries to list them from the stale API
    // server's cache.
    let pods = (0..520).map(|n| edge_pod(&format!("p{n}"), "n00", ""));
    kube.create_all((1..4).flat_map(rack).chain(pods))?;
    let mut before = Manager::start(&cluster, &[])?;
    let racks = "(n00 n01 n02 n03) (n10 n11 n12 n13) (n20 n21 n22 n23) (n30 n31 n32 n33)";
    tree::wait_for_shape(kube, &format!("({racks})"))?;
    wait_for_group(kube, "scheduled-by-volcano")?;
    before.settle()?;
    before.stop("TERM")?;

    cluster.forget_requests()?;
    proxy.divert(&["nodes", "pods"], &second.url, &cluster)?;
    let manager = Manager::start(&cluster, &[&proxy.flag()])?;
    manager.settle()?;
    assert_eq!(cluster.writes()?, [""; 0]);
    assert_eq!(manager.metric(OBJECTS, &["\"nodes\""])?, 16.0);
    assert_eq!(manager.metric(OBJECTS, &["\"pods\""])?, cached_pods);

    // The stale watches deliver neither of these two changes.
    kube.patch("Node", "n33", labelled(json!({"example.com/rack": "r4"})))?;
    wait_for_group(kube, "unseen")?;
    manager.wait_for_state("the store was found behind the cluster")?;
    tree::wait_for_shape(kube, &format!("({})", racks.replace(" n33", ") (n33")))?;
    for resource in ["\"nodes\"", "\"pods\""] {
        assert_eq!(manager.metric(DRIFTS, &[resource, "behind"])?, 1.0);
    }
    assert_eq!(manager.metric(DRIFTS, &[])?, 2.0, "no other store has drifted");
    Ok(())
}

#[test]
fn stores_leave_an_api_server_that_has_lost_etcd() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let (kube, second) = (&cluster.kube, SecondApiServer::start(&cluster)?);
    let balancer = Relay::start(&second.url)?;
    let master = format!("--master=https://{}", balancer.address);
    let manager = Manager::start(&cluster, &[&master, "--controllers=pool-coordinator"])?;
    manager.settle()?;

    second.cut_off();
    manager.wait_for_state("cannot follow")?;
    manager.wait_for_metric(STALE, &[], 3.0)?;
    kube.create_all(rack(0))?;
    balancer.send_to(Some(&cluster.url));
    manager.wait_for_metric(OBJECTS, &["\"nodes\""], 4.0)?;
    until("every store to be current", || {
        manager.metric(STALE, &[]).is_ok_and(|stale| stale == 0.0)
    })
}

#[test]
fn a_restore_of_etcd_is_noticed() -> Result<()> {
    let mut cluster = ControlPlane::start()?;
    let kube = &cluster.kube.clone();
    let manager =
        Manager::start(&cluster, &[&["--controllers=podgroup"][..], &SHORT_LEASES].concat())?;
    cluster.save_snapshot()?;
    write(kube, 1000)?;
    wait_for_group(kube, "lost")?;

    cluster.restore_snapshot()?;
    wait_for_group(kube, "new")?;
    manager.wait_for_state("the store was found ahead of the cluster")?;
    assert_eq!(manager.metric(DRIFTS, &["\"pods\"", "ahead"])?, 1.0);
    assert_eq!(manager.metric(OBJECTS, &["\"pods\""])?, 1.0);
    until("every store to be current", || {
        manager.metric(STALE, &[]).is_ok_and(|stale| stale == 0.0)
    })
}

#[test]
fn a_restore_is_noticed_even_if_the_cluster_has_passed_the_store_again() -> Result<()> {
    let mut cluster = ControlPlane::start()?;
    let (kube, balancer) = (&cluster.kube.clone(), Relay::start(&cluster.url)?);
    let (proxy, lossy) = (Proxy::start(&cluster)?, Proxy::start(&cluster)?);
    // There are more Nodes than a drift sample covers, so the last Node is never sampled.
    kube.create_all((10..60).map(|n| node(&format!("n{n}"), json!({}))))?;
    let refused = cluster.client_at(&format!("https://{}", balancer.address), User::Manager)?;
    let silenced = proxy.api(&cluster, &prometheus::Registry::new())?;
    let unanswered = lossy.api(&cluster, &prometheus::Registry::new())?;
    let stores = [refused.api().clone(), silenced, unanswered].map(|api| {
        let mut factory = InformerFactory::new(api);
        (factory.store(NODES, Scope::All), start(factory))
    });
    let all_have_label = |expected| {
        let mut nodes = stores.iter().map(|(nodes, _)| nodes.get(&ObjectKey::cluster("n59")));
        nodes.all(|node| node.is_some_and(|node| node.labels.has("lost", "yes") == expected))
    };
    cluster.save_snapshot()?;
    write(kube, 100)?;
    kube.patch("Node", "n59", labelled(json!({"lost": "yes"})))?;
    until("the label", || all_have_label(true))?;

    balancer.send_to(None);
    proxy.set(Fault::Silence);
    lossy.set(Fault::LoseSamples);
    cluster.restore_snapshot()?;
    write(kube, 200)?;
    balancer.send_to(Some(&cluster.url));
    proxy.set(Fault::None);
    lossy.set(Fault::None);
    until("the label to go", || all_have_label(false))
}
