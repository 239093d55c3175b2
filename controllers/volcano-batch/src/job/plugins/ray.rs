//! Starts a Ray cluster, and gives its head a Service.

use serde_json::json;
use shared_informers::Text;

use super::{
    Arguments, Job, NewPod, Object, PORTS, Place, Plugin, host,
    objects::{Name, SERVICES},
};
use crate::job::keys::{JOB_NAME, JOB_NAMESPACE, TASK_NAME};

pub(super) const HEAD_SERVICE: Name =
    Name { plugin: "ray", resource: SERVICES, suffix: "-head-svc" };
const PORT_NAMES: [&str; 3] = ["gcs", "dashboard", "client-server"];

struct Ray {
    /// The names of the head task and of its container.
    head: (Text, Text),
    worker: (Text, Text),
    /// Consists only of DNS labels, so it is safe in a shell command.
    head_host: String,
    ports: [u32; 3],
}

pub(super) fn configure(
    arguments: &mut Arguments<'_>,
    job: &Job,
) -> Result<Box<dyn Plugin>, String> {
    let texts = ["head", "headContainer", "worker", "workerContainer"];
    arguments.read(&texts, &["port", "dashboardPort", "clientPort"], &[]);
    let head = arguments.role("head");
    let head_task =
        job.spec.task(&head).ok_or_else(|| format!("there is no head task {head:.80?}"))?;
    Ok(Box::new(Ray {
        head_host: host(job, head_task, 0),
        head: (head, arguments.text("headContainer", "head")),
        worker: (arguments.role("worker"), arguments.text("workerContainer", "worker")),
        ports: [
            arguments.number("port", 6379, PORTS)?,
            arguments.number("dashboardPort", 8265, PORTS)?,
            arguments.number("clientPort", 10001, PORTS)?,
        ],
    }))
}

impl Plugin for Ray {
    fn edit(&self, pod: &mut NewPod, Place { task, .. }: Place<'_>) {
        let [gcs, dashboard, client] = self.ports;
        for container in &mut pod.spec.containers {
            let is = |(of, name): &(Text, Text)| task.name == *of && container.name == **name;
            let options = if is(&self.worker) {
                format!("--block --address={}:{gcs}", self.head_host)
            } else if is(&self.head) {
                PORT_NAMES
                    .iter()
                    .zip(self.ports)
                    .for_each(|(name, port)| container.open_port(name, port));
                format!(
                    "--head --block --dashboard-host=0.0.0.0 --port={gcs} \
                     --dashboard-port={dashboard} --ray-client-server-port={client}"
                )
            } else {
                continue;
            };
            container.command = vec!["sh".into(), "-c".into(), format!("ray start {options}")];
        }
    }

    fn objects(&self, job: &Job) -> Vec<Object> {
        let port = |(name, port)| json!({"name": name, "port": port, "targetPort": name, "protocol": "TCP"});
        let selector = json!({
            JOB_NAME: job.meta.name(),
            JOB_NAMESPACE: job.meta.key.namespace,
            TASK_NAME: self.head.0,
        });
        let ports = Vec::from_iter(PORT_NAMES.into_iter().zip(self.ports).map(port));
        vec![HEAD_SERVICE.with(json!({"spec": {"selector": selector, "ports": ports}}))]
    }
}
