//! The checks that every provider must pass.

use super::*;

pub struct Machine {
    /// The name by which the provider finds the machine.
    pub name: String,
    pub provider_id: String,
    pub internal_ip: String,
}

pub trait Cloud {
    fn configure(&self, command: &mut Command);
    fn launch(&mut self) -> Result<Machine>;
    fn stop(&mut self, machine: &Machine) -> Result<()>;
    fn destroy(&mut self, machine: &Machine) -> Result<()>;
}

pub fn check(cloud: &mut impl Cloud) -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    let [by_name, by_id, doomed] = [cloud.launch()?, cloud.launch()?, cloud.launch()?];
    let mut command = command(&cluster)?;
    cloud.configure(&mut command);
    let manager = Manager::spawn(&mut command)?.ready()?;

    kube.create_all([
        uninitialized_node(&by_name.name, json!({})),
        uninitialized_node("renamed", with_id(&by_id.provider_id)),
        uninitialized_node("doomed", with_id(&doomed.provider_id)),
        uninitialized_node("stranger", json!({"status": readiness("Unknown")})),
        down("never-in-the-cloud", ""),
        down("another-providers", "other://1"),
    ])?;
    for (name, machine) in
        [(by_name.name.as_str(), &by_name), ("renamed", &by_id), ("doomed", &doomed)]
    {
        let node = wait_for_taints(kube, name, &[])?;
        assert_eq!(node["spec"]["providerID"], machine.provider_id);
        assert!(
            addresses(&node).contains(&format!("InternalIP={}", machine.internal_ip)),
            "{}",
            addresses(&node)
        );
        let labels = &node["metadata"]["labels"];
        for (present, old) in [
            ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"),
            ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"),
            ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"),
        ] {
            assert!(labels[present].is_string() && labels[present] == labels[old], "{labels}");
        }
        kube.wait_for_event(name, "Normal Synced")?;
    }
    kube.wait_for_event("stranger", "Warning NotInitialized")?;

    cloud.stop(&by_id)?;
    cloud.destroy(&doomed)?;
    kube.patch_status("Node", "renamed", readiness("Unknown"))?;
    wait_for_taints(kube, "renamed", &[SHUTDOWN])?;
    kube.patch_status("Node", "renamed", readiness("True"))?;
    wait_for_taints(kube, "renamed", &[])?;
    assert!(kube.exists("Node", "doomed")?, "it is still Ready");
    kube.patch_status("Node", "doomed", readiness("False"))?;
    kube.wait_for_event("doomed", "Normal DeletingNode")?;

    manager.settle()?;
    assert_eq!(deletions(&cluster)?, ["doomed"]);
    wait_for_taints(kube, "stranger", &[UNINITIALIZED]).map(drop)
}
