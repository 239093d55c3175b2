//! Sets `TF_CONFIG`.

use serde_json::json;
use shared_informers::Text;

use super::{Arguments, Job, NewPod, PORTS, Place, Plugin, host};

/// The roles, in the order in which `TF_CONFIG` lists them.
const ROLES: [&str; 4] = ["ps", "worker", "chief", "evaluator"];

struct Tensorflow {
    /// The task of each role.
    tasks: [Text; 4],
    port: u32,
}

pub(super) fn configure(arguments: &mut Arguments<'_>, _: &Job) -> Result<Box<dyn Plugin>, String> {
    arguments.read(&ROLES, &["port"], &[]);
    let tasks = ROLES.map(|role| arguments.role(role));
    Ok(Box::new(Tensorflow { tasks, port: arguments.number_or("port", 2222, PORTS) }))
}

impl Tensorflow {
    fn role_of(&self, task: &Text) -> Option<&'static str> {
        self.tasks.iter().position(|name| name == task).map(|position| ROLES[position])
    }
}

impl Plugin for Tensorflow {
    fn edit(&self, pod: &mut NewPod, Place { job, task, index }: Place<'_>) {
        if job.spec.tasks.len() == 1 && task.replicas == 1 {
            return;
        }
        let members = ROLES.into_iter().filter_map(|role| {
            let mut tasks = job.spec.tasks.iter().filter(|task| task.replicas > 0);
            let task = tasks.find(|task| self.role_of(&task.name) == Some(role))?;
            let hosts =
                (0..task.replicas).map(|at| format!("{}:{}", host(job, task, at), self.port));
            Some(format!("\"{role}\":{}", json!(Vec::from_iter(hosts))))
        });
        // Format the JSON by hand, because a JSON map would sort the keys.
        let cluster = Vec::from_iter(members).join(",");
        let role = json!(self.role_of(&task.name).unwrap_or(&task.name));
        let config =
            format!(r#"{{"cluster":{{{cluster}}},"task":{{"type":{role},"index":{index}}}}}"#);
        pod.spec
            .containers
            .iter_mut()
            .for_each(|container| container.set_env("TF_CONFIG", &config));
    }
}
