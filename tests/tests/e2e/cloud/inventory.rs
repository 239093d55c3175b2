//! The `static` provider, and through it what does not depend on the provider.

use tests::Scratch;

use super::{conformance::*, *};

struct Inventory {
    files: Scratch,
    instances: Vec<Value>,
}

impl Inventory {
    fn new(instances: Vec<Value>) -> Result<Self> {
        let inventory = Self { files: Scratch::new()?, instances };
        inventory.save().map(|()| inventory)
    }

    fn save(&self) -> Result<()> {
        self.files
            .write("inventory", serde_saphyr::to_string(&json!({"instances": self.instances}))?)
            .map(drop)
    }

    fn set_state(&mut self, machine: &Machine, state: &str) -> Result<()> {
        self.instances
            .iter_mut()
            .filter(|instance| instance["name"] == machine.name)
            .for_each(|instance| instance["state"] = state.into());
        self.save()
    }

    fn start(&self, cluster: &ControlPlane, flags: &[&str]) -> Result<Manager> {
        let mut command = command(cluster)?;
        self.configure(&mut command);
        Manager::spawn(command.args(flags))?.ready()
    }
}

fn instance(name: &str, ips: &[&str]) -> Value {
    let addresses: Vec<_> =
        ips.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect();
    json!({
        "name": name,
        "instanceType": "r650",
        "zone": "hall-a",
        "region": "berlin",
        "addresses": addresses,
    })
}

impl Cloud for Inventory {
    fn configure(&self, command: &mut Command) {
        command.args(["--cloud-provider=static", "--cloud-config", &self.files.path("inventory")]);
    }

    fn launch(&mut self) -> Result<Machine> {
        let (name, internal_ip) = (
            format!("metal-{}", self.instances.len()),
            format!("192.0.2.{}", self.instances.len() + 1),
        );
        self.instances.push(instance(&name, &[&internal_ip]));
        self.save().map(|()| Machine { provider_id: format!("static://{name}"), name, internal_ip })
    }

    fn stop(&mut self, machine: &Machine) -> Result<()> {
        self.set_state(machine, "stopped")
    }

    fn destroy(&mut self, machine: &Machine) -> Result<()> {
        self.set_state(machine, "terminated")
    }
}

#[test]
fn the_static_provider_conforms() -> Result<()> {
    check(&mut Inventory::new(Vec::new())?)
}

#[test]
fn the_inventory_is_reloaded_and_a_broken_edit_keeps_the_last_good_one() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, mut inventory) =
        (&cluster.kube, Inventory::new(vec![instance("a", &["192.0.2.1"])])?);
    let manager = inventory.start(&cluster, &[])?;
    inventory.files.write("inventory", "instances:\n  - name: a\n    zome: b\n")?;
    manager.wait_for_log("keeping the last good inventory")?;
    let kubelets = json!({"status": {"addresses": [{"type": "Hostname", "address": "a"}]}});
    kube.create_all([
        uninitialized_node("a", kubelets),
        uninitialized_node("b", json!({})),
        down("unlisted", "static://unlisted"),
    ])?;
    assert_eq!(addresses(&wait_for_taints(kube, "a", &[])?), "InternalIP=192.0.2.1 Hostname=a");
    kube.wait_for_event(
        "b",
        "Warning NotInitialized it stays tainted: its name is not in the inventory",
    )?;

    inventory.instances = vec![
        instance("a", &["192.0.2.9"]),
        merged(instance("b", &[]), json!({"labels": {"example.com/rack": "r7"}})),
    ];
    inventory.save()?;
    kube.wait_for("Node", "b", "/metadata/labels/example.com~1rack", "r7")?;
    kube.wait_for("Node", "a", "/status/addresses/0/address", "192.0.2.9")?;
    holds_for(4, "an unlisted Node stays", || kube.get("Node", "unlisted").map(drop))
}

#[test]
fn a_node_ip_must_be_the_providers_and_old_labels_get_their_new_form() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, inventory) =
        (&cluster.kube, Inventory::new(vec![instance("a", &["192.0.2.1", "192.0.2.2"])])?);
    let _manager = inventory.start(&cluster, &[])?;
    let node_ip = |ip| annotated(json!({"alpha.kubernetes.io/provided-node-ip": ip}));
    kube.create_all([
        uninitialized_node("a", node_ip("192.0.2.3")),
        node("old", labelled(json!({"failure-domain.beta.kubernetes.io/zone": "z"}))),
    ])?;
    kube.wait_for_event(
        "a",
        "node IP 192.0.2.3 is not among the provider's addresses: 192.0.2.1, 192.0.2.2",
    )?;
    wait_for_taints(kube, "a", &[UNINITIALIZED])?;
    kube.patch("Node", "a", node_ip("192.0.2.2"))?;
    assert_eq!(addresses(&wait_for_taints(kube, "a", &[])?), "InternalIP=192.0.2.2");
    kube.wait_for("Node", "old", "/metadata/labels/topology.kubernetes.io~1zone", "z").map(drop)
}

#[test]
fn four_controllers_and_an_outside_writer_lose_no_taint() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, kubelets) = (&cluster.kube, Kubelets::new(&cluster.kube));
    let inventory =
        Inventory::new(vec![merged(instance("n", &["192.0.2.1"]), json!({"state": "stopped"}))])?;
    let taints = annotated(json!({
        "hypershift.openshift.io/nodePoolTaints": r#"[{"key": "pool", "effect": "NoSchedule"}]"#,
    }));
    kube.create(machine("m", "p", taints))?;
    let manager = inventory.start(&cluster, &["--controllers=*"])?;
    manager.settle()?;
    kubelets.delegate("n");
    kube.create(uninitialized_node(
        "n",
        merged(of_machine("m"), json!({"status": readiness("False")})),
    ))?;
    let mut expected =
        vec![SHUTDOWN.to_owned(), "node.openyurt.io/unschedulable".into(), "pool".into()];
    for key in (0..150).map(|n| format!("outside-{n}")) {
        eventually("the outside writer's turn", || {
            let node = kube.get("Node", "n")?;
            let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.push(json!({"key": key, "effect": "NoSchedule"}));
            kube.patch(
                "Node",
                "n",
                json!({
                    "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                    "spec": {"taints": taints},
                }),
            )
        })?;
        expected.push(key);
    }
    expected.sort();
    wait_for_taints(kube, "n", &expected.iter().map(String::as_str).collect::<Vec<_>>()).map(drop)
}
