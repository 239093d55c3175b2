//! Gives each pod a DNS name and the names of its peers, and blocks ingress from other pods.

use serde_json::{Map, json};

use super::{
    Arguments, Job, NewPod, Object, Place, Plugin, Task, hostname, hosts,
    objects::{CONFIG_MAPS, NETWORK_POLICIES, Name, SERVICES},
};
use crate::job::keys::{JOB_NAME, JOB_NAMESPACE};

pub(super) const SERVICE: Name = Name { plugin: "svc", resource: SERVICES, suffix: "" };
pub(super) const HOSTS: Name = Name { plugin: "svc", resource: CONFIG_MAPS, suffix: "-svc" };
pub(super) const POLICY: Name = Name { plugin: "svc", resource: NETWORK_POLICIES, suffix: "" };

struct Svc {
    publishes_unready: bool,
    has_policy: bool,
    sets_env: bool,
}

pub(super) fn configure(arguments: &mut Arguments<'_>, _: &Job) -> Result<Box<dyn Plugin>, String> {
    arguments.read(
        &[],
        &[],
        &["publish-not-ready-addresses", "disable-network-policy", "inject-hosts-env"],
    );
    Ok(Box::new(Svc {
        publishes_unready: arguments.switch("publish-not-ready-addresses", false),
        has_policy: !arguments.switch("disable-network-policy", false),
        sets_env: arguments.switch("inject-hosts-env", true),
    }))
}

/// Returns the ConfigMap keys for a task's hosts and for their number. The environment variables
/// have the same names.
fn variables(task: &Task) -> [String; 2] {
    let name = task.name.replace('-', "_").to_uppercase();
    [format!("VC_{name}_HOSTS"), format!("VC_{name}_NUM")]
}

impl Plugin for Svc {
    fn edit(&self, pod: &mut NewPod, Place { job, task, index }: Place<'_>) {
        pod.spec.hostname = hostname(job, task, index).into();
        if pod.spec.subdomain.is_empty() {
            pod.spec.subdomain = job.meta.name().clone();
        }
        let map = HOSTS.of(job);
        for key in job.spec.tasks.iter().flat_map(variables).filter(|_| self.sets_env) {
            let variable =
                json!({"name": key, "valueFrom": {"configMapKeyRef": {"name": map, "key": key}}});
            pod.all_containers().for_each(|container| container.env.push(variable.clone()));
        }
        let mount = json!({"name": map, "mountPath": "/etc/volcano"});
        pod.mount_everywhere(json!({"name": map, "configMap": {"name": map}}), &mount);
    }

    fn objects(&self, job: &Job) -> Vec<Object> {
        let mut data = Map::new();
        for task in &job.spec.tasks {
            let (hosts, [list, number]) = (hosts(job, task), variables(task));
            data.insert(format!("{}.host", task.name.replace('-', "_")), hosts.join("\n").into());
            data.insert(list, hosts.join(",").into());
            data.insert(number, hosts.len().to_string().into());
        }
        let labels = json!({JOB_NAME: job.meta.name(), JOB_NAMESPACE: job.meta.key.namespace});
        let service = json!({
            "clusterIP": "None",
            "selector": labels,
            "publishNotReadyAddresses": self.publishes_unready,
        });
        let policy = json!({
            "podSelector": {"matchLabels": labels},
            "ingress": [{"from": [{"podSelector": {"matchLabels": labels}}]}],
            "policyTypes": ["Ingress"],
        });
        let mut objects =
            vec![HOSTS.with(json!({"data": data})), SERVICE.with(json!({"spec": service}))];
        objects.extend(self.has_policy.then(|| POLICY.with(json!({"spec": policy}))));
        objects
    }
}
