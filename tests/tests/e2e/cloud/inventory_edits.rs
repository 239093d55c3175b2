//! An inventory that is edited, half-written or broken.

use std::{fs::File, io::Write};

use super::{inventory::*, *};

const RACK: &str = "/metadata/labels/example.com~1rack";
const ZONE: &str = "/metadata/labels/topology.kubernetes.io~1zone";
const RECORD: &str = "controller-manager.internal/inventory-labels";
const MISSPELT: &str = "instances:\n  - name: a\n    adresses: []\n";

fn in_rack(name: &str, rack: &str) -> Value {
    merged(instance(name, &[]), json!({"labels": {"example.com/rack": rack}}))
}

fn rack_label(rack: &str) -> Value {
    labelled(json!({"example.com/rack": rack}))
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
fn edits_reach_the_labels_that_are_ours_and_the_rest_get_warnings() -> Result<()> {
    let cluster = empty_cluster()?;
    let names =
        ["ours", "edited", "garbled", "old-equal", "old-other", "moved", "trimmed", "renumbered"];
    let (kube, mut inventory) =
        (&cluster.kube, Inventory::new(names.map(|name| in_rack(name, "r1")).into())?);
    kube.create_all(names.map(|name| {
        let older =
            |rack| node(name, merged(with_id(&format!("static://{name}")), rack_label(rack)));
        match name {
            "old-equal" => older("r1"),
            "old-other" => older("theirs"),
            _ => uninitialized_node(name, json!({})),
        }
    }))?;
    let manager = inventory.start(&cluster, &[])?;
    for name in names {
        kube.wait_for("Node", name, ZONE, "hall-a")?;
    }
    kube.patch("Node", "edited", rack_label("theirs"))?;
    kube.patch("Node", "garbled", annotated(json!({RECORD: "{oops"})))?;
    eventually("a new record", || {
        let node = kube.get("Node", "garbled")?;
        let record: Value =
            serde_json::from_str(node["metadata"]["annotations"][RECORD].as_str().unwrap())?;
        assert_eq!(record["example.com/rack"], "r1");
        Ok(())
    })?;

    inventory.instances = Vec::from(names.map(|name| {
        let edit = match name {
            "moved" => json!({"zone": "hall-b"}),
            "trimmed" => {
                json!({"labels": {"example.com/rack": null, "kubernetes.io/role": "edge"}})
            }
            "renumbered" => json!({"providerID": "static://7"}),
            _ => json!({}),
        };
        merged(in_rack(name, "r2"), edit)
    }));
    inventory.save()?;
    for name in ["ours", "garbled", "old-equal", "moved"] {
        kube.wait_for("Node", name, RACK, "r2")?;
    }
    for (name, warning) in [
        (
            "edited",
            r#"LabelNotChanged its labels differ from the inventory: example.com/rack stays "theirs" instead of "r2""#,
        ),
        ("old-other", r#"example.com/rack stays "theirs" instead of "r2""#),
        ("moved", r#"topology.kubernetes.io/zone stays "hall-a" instead of "hall-b""#),
        ("trimmed", "Warning LabelNotRemoved"),
        ("trimmed", "Warning LabelDropped"),
        (
            "renumbered",
            "ProviderIDMismatch its providerID is static://renumbered, but the inventory has static://7",
        ),
    ] {
        kube.wait_for_event(name, warning)?;
    }
    manager.settle()?;
    for (name, pointer, value) in [
        ("edited", RACK, "theirs"),
        ("old-other", RACK, "theirs"),
        ("moved", ZONE, "hall-a"),
        ("trimmed", RACK, "r1"),
        ("renumbered", RACK, "r1"),
    ] {
        kube.check("Node", name, pointer, value)?;
    }

    // The manual's way to move a Node to another zone.
    let zones = json!({"topology.kubernetes.io/zone": null, "failure-domain.beta.kubernetes.io/zone": null});
    kube.patch("Node", "moved", labelled(zones))?;
    kube.wait_for("Node", "moved", ZONE, "hall-b").map(drop)
}

#[test]
fn a_half_written_inventory_is_read_neither_at_the_start_nor_later() -> Result<()> {
    let (cluster, inventory) = (empty_cluster()?, Inventory::new(Vec::new())?);
    let kube = &cluster.kube;
    let mut manager = None;
    for name in ["at-the-start", "later"] {
        // The half-written file is a valid inventory, but has the wrong zone.
        let mut file = File::create(inventory.files.path("inventory"))?;
        write!(file, "instances:\n- name: {name}\n  zone: hall")?;
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| {
                kube.create(uninitialized_node(name, json!({})))?;
                if manager.is_none() {
                    let waiting = "cloud-node waiting: the inventory";
                    manager.insert(inventory.start(&cluster, &[])?).wait_for_state(waiting)
                } else {
                    kube.wait_for_event(name, "the inventory is still changing").map(drop)
                }
            });
            while !waiting.is_finished() {
                file.set_modified(std::time::SystemTime::now())?;
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            waiting.join().unwrap()
        })
        .with_context(|| format!("{:?}", kube.check("Node", name, ZONE, Value::Null).err()))?;
        writeln!(file, "-a")?;
        wait_for_taints(kube, name, &[])?;
        kube.check("Node", name, ZONE, "hall-a")?;
    }
    Ok(())
}

#[test]
fn a_broken_inventory_makes_only_the_cloud_controllers_wait() -> Result<()> {
    let (cluster, inventory) = (empty_cluster()?, Inventory::new(vec![instance("a", &[])])?);
    let kube = &cluster.kube;
    inventory.files.write("inventory", MISSPELT)?;
    kube.create_all([uninitialized_node("a", of_machine("m")), machine("m", "gpus", json!({}))])?;
    let mut manager = inventory.start(&cluster, &["--controllers=nodepool-label"])?;
    kube.wait_for("Node", "a", POOL_OF_NODE, "gpus")?;
    for controller in ["cloud-node", "cloud-node-lifecycle"] {
        manager.wait_for_state(&format!("[+]{controller} waiting: cannot use the inventory"))?;
        // The Lease must stay free, so that a replica with a valid file could take it.
        assert!(!kube.exists("Lease", &format!("controller-manager-{controller}"))?);
    }
    manager.wait_for_state("adresses")?;

    inventory.save()?;
    wait_for_taints(kube, "a", &[])?;
    manager.wait_for_state("cloud-node-lifecycle running")?;
    manager.stop("TERM")
}

#[test]
fn the_last_good_inventory_deletes_and_taints_nothing() -> Result<()> {
    let cluster = empty_cluster()?;
    let entries = ["terminated", "stopped"].map(|state| json!({"name": state, "state": state}));
    let (kube, inventory) = (&cluster.kube, Inventory::new(entries.into())?);
    let manager = inventory.start(&cluster, &[])?;
    inventory.files.write("inventory", MISSPELT)?;
    manager.wait_for_log("keeping the last good inventory")?;
    kube.create_all(["terminated", "stopped"].map(|name| down(name, &format!("static://{name}"))))?;
    manager.wait_for_metric("controller_manager_informer_objects", &["nodes"], 2.0)?;
    let (checks, labels) = ("controller_runtime_reconcile_total", ["lifecycle"]);
    manager.wait_for_metric(checks, &labels, manager.metric(checks, &labels)? + 3.0)?;
    assert_eq!(cluster.writes()?, [""; 0]);

    inventory.save()?;
    kube.wait_to_go("Node", "terminated")?;
    wait_for_taints(kube, "stopped", &[SHUTDOWN]).map(drop)
}
