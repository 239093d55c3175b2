//! Tests the `static` provider, and uses it to test behaviour that is the same for all providers.

use tests::Scratch;

use super::{conformance::*, *};

pub struct Inventory {
    pub files: Scratch,
    pub instances: Vec<Value>,
}

impl Inventory {
    pub fn new(instances: Vec<Value>) -> Result<Self> {
        let inventory = Self { files: Scratch::new()?, instances };
        inventory.save().map(|()| inventory)
    }

    pub fn save(&self) -> Result<()> {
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

    pub fn start(&self, cluster: &ControlPlane, flags: &[&str]) -> Result<Manager> {
        let mut command = command(cluster)?;
        self.configure(&mut command);
        Manager::spawn(command.args(flags))?.ready()
    }
}

pub fn instance(name: &str, ips: &[&str]) -> Value {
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
fn an_entry_without_addresses_gives_the_node_its_kubelets() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, inventory) =
        (&cluster.kube, Inventory::new(["new", "old"].map(|name| instance(name, &[])).into())?);
    let kubelet = |ip| {
        merged(
            annotated(json!({"alpha.kubernetes.io/provided-node-ip": ip})),
            json!({"status": {"addresses": [{"type": "Hostname", "address": "k"}]}}),
        )
    };
    kube.create_all([
        uninitialized_node("new", kubelet("192.0.2.1")),
        node("old", merged(kubelet("192.0.2.2"), with_id("static://old"))),
    ])?;
    let _manager = inventory.start(&cluster, &[])?;
    assert_eq!(addresses(&wait_for_taints(kube, "new", &[])?), "InternalIP=192.0.2.1 Hostname=k");
    kube.wait_for("Node", "old", "/status/addresses/0/address", "192.0.2.2").map(drop)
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
