//! Gives each container its pod's index as an environment variable.

use super::{Arguments, Job, NewPod, Place, Plugin};

struct Env;

pub(super) fn configure(_: &mut Arguments<'_>, _: &Job) -> Result<Box<dyn Plugin>, String> {
    Ok(Box::new(Env))
}

impl Plugin for Env {
    fn edit(&self, pod: &mut NewPod, Place { index, .. }: Place<'_>) {
        for container in pod.all_containers() {
            container.set_env("VK_TASK_INDEX", index);
            container.set_env("VC_TASK_INDEX", index);
        }
    }
}
