//! Compares this manager with kubernetes/cloud-provider-aws, on the same moto instances.

use std::{collections::BTreeMap, path::Path};

use tests::Process;

use super::{conformance::*, moto::Moto, *};

/// With a VPC, a subnet and a cluster ID, upstream does not look for the instance that it runs on.
const CLOUD_CONFIG: &str =
    "[Global]\nRegion=us-east-1\nVPC=vpc-1\nSubnetID=subnet-1\nKubernetesClusterID=test\n";

fn start_theirs(program: &Path, cluster: &ControlPlane, moto: &Moto) -> Result<Process> {
    let mut command = Command::new(program);
    command.env_clear().envs([
        ("HOME", "/nonexistent"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &moto.url),
    ]);
    moto.configure(&mut command);
    command.args([
        "--controllers=cloud-node-controller,cloud-node-lifecycle-controller",
        "--leader-elect=false",
        "--secure-port=0",
        "--webhook-secure-port=0",
        "--node-monitor-period=500ms",
    ]);
    command.args(["--cloud-config", &cluster.files.write("cloud.conf", CLOUD_CONFIG)?]);
    Process::start(command.args(["--kubeconfig", &cluster.kubeconfig(User::Rival)?]))
}

fn start_ours(cluster: &ControlPlane, moto: &Moto, flags: &[&str]) -> Result<Manager> {
    let mut command = command(cluster)?;
    moto.configure(command.args(flags));
    Manager::spawn(
        command.args(["--cloud-config", &cluster.files.write("cloud.conf", CLOUD_CONFIG)?]),
    )?
    .ready()
}

/// One Node for each way in which a kubelet may register, and two whose instances then end.
fn nodes(moto: &mut Moto) -> Result<(Vec<Value>, [Machine; 2])> {
    let id_of = |machine: &Machine| machine.provider_id.rsplit('/').next().unwrap().to_owned();
    let joining = |name, id: &str, patch| merged(uninitialized_node(name, with_id(id)), patch);
    let [a, b, c, d, e, f, stopped, gone] = [(); 8].map(|()| moto.launch().unwrap());
    let own_labels =
        json!({"topology.kubernetes.io/zone": "mine", "topology.k8s.aws/zone-id": "mine"});
    let hostname = json!({"status": {"addresses": [{"type": "Hostname", "address": "kubelet"}]}});
    let nodes = vec![
        uninitialized_node(&a.name, json!({})),
        uninitialized_node(&id_of(&b), json!({})),
        joining("full-id", &c.provider_id, hostname),
        joining("no-zone", &format!("aws:////{}", id_of(&d)), labelled(own_labels)),
        joining(
            "node-ip",
            &e.provider_id,
            annotated(json!({"alpha.kubernetes.io/provided-node-ip": e.internal_ip})),
        ),
        joining(
            "old-label",
            &f.provider_id,
            labelled(json!({"failure-domain.beta.kubernetes.io/region": "mine"})),
        ),
        joining("stopped", &stopped.provider_id, json!({})),
        joining("gone", &gone.provider_id, json!({})),
    ];
    Ok((nodes, [stopped, gone]))
}

fn wait_until_initialized(kube: &Kube) -> Result<()> {
    eventually("every Node to be initialised", || {
        for node in kube.list("Node")? {
            let is_done = taint_keys(&node).is_empty() && addresses(&node).contains("InternalIP");
            ensure!(is_done, "it is not: {node}");
        }
        Ok(())
    })
}

/// Returns every field of each Node that either program may have written.
fn contents(kube: &Kube) -> Result<BTreeMap<String, Value>> {
    let content = |node: &Value| {
        let (metadata, status) = (&node["metadata"], &node["status"]);
        let conditions = status["conditions"].as_array().map(Vec::len);
        let content = json!([
            metadata["labels"],
            metadata["annotations"],
            node["spec"],
            status["addresses"],
            conditions
        ]);
        (name_of(node).to_owned(), content)
    };
    Ok(kube.list("Node")?.iter().map(content).collect())
}

#[test]
#[cfg_attr(not(AWS_CLOUD_CONTROLLER_MANAGER), ignore = "needs AWS_CLOUD_CONTROLLER_MANAGER")]
fn upstream_makes_the_same_nodes_and_each_carries_on_after_the_other() -> Result<()> {
    let program = upstream("AWS_CLOUD_CONTROLLER_MANAGER")?;
    let (mut moto, [left, right]) =
        (Moto::start()?, [ControlPlane::start()?, ControlPlane::start()?]);
    let ((nodes, [stopped, gone]), clusters) = (nodes(&mut moto)?, [&left.kube, &right.kube]);
    let [first, second] = [moto.launch()?, moto.launch()?];
    let mut theirs = start_theirs(&program, &left, &moto)?;
    let mut ours = start_ours(&right, &moto, &[])?;
    clusters.iter().try_for_each(|kube| kube.create_all(nodes.clone()))?;
    theirs.wait_until("upstream", |_| wait_until_initialized(&left.kube))?;
    wait_until_initialized(&right.kube)?;
    assert_eq!(contents(&right.kube)?, contents(&left.kube)?);

    moto.stop(&stopped)?;
    moto.destroy(&gone)?;
    for kube in clusters {
        for name in ["stopped", "gone"] {
            kube.patch_status("Node", name, readiness("Unknown"))?;
        }
        wait_for_taints(kube, "stopped", &[SHUTDOWN])?;
        kube.wait_to_go("Node", "gone")?;
    }
    assert_eq!(contents(&right.kube)?, contents(&left.kube)?);

    let rehearsal = start_ours(&left, &moto, &["--dry-run"])?;
    rehearsal.wait_for_metric("controller_manager_cloud_calls_total", &[], 2.0)?;
    rehearsal.settle()?;
    assert_eq!(rehearsal.changes(&[])?, 0.0);

    // The two managers swap clusters.
    drop((rehearsal, theirs));
    ours.stop("TERM")?;
    let before = contents(&left.kube)?;
    left.forget_requests()?;
    let (ours, _theirs) = (start_ours(&left, &moto, &[])?, start_theirs(&program, &right, &moto)?);
    ours.settle()?;
    assert_eq!((left.writes()?, contents(&left.kube)?), (vec![], before.clone()));
    for (kube, machine) in clusters.into_iter().zip([first, second]) {
        kube.create(uninitialized_node("later", with_id(&machine.provider_id)))?;
        kube.patch_status("Node", "stopped", readiness("True"))?;
        wait_until_initialized(kube)?;
        assert!(before.keys().all(|name| kube.exists("Node", name).unwrap()));
    }
    Ok(())
}
