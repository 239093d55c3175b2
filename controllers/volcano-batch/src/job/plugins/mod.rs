//! A Job's `plugins`. Each plugin edits the Job's pods, and may need other objects too.

mod arguments;
mod env;
mod hcclrank;
mod mpi;
pub(super) mod objects;
mod pytorch;
mod ray;
mod ssh;
mod svc;
mod tensorflow;
#[cfg(test)]
mod tests;

use shared_informers::Text;

use self::{
    arguments::{Arguments, PORTS},
    objects::Object,
};
use super::pod::{NewPod, Place};
use crate::api::{Job, Status, Task};

pub(super) const REFUSAL: &str = "PluginError";
const ENTRY_PREFIX: &str = "plugin-";

trait Plugin: Send + Sync {
    fn edit(&self, pod: &mut NewPod, place: Place<'_>);

    fn objects(&self, _job: &Job) -> Vec<Object> {
        Vec::new()
    }
}

type Configure = fn(&mut Arguments<'_>, &Job) -> Result<Box<dyn Plugin>, String>;

/// The plugins, in the order in which they edit a pod. pytorch's init container needs nothing from
/// the earlier plugins, and hcclrank reads the `RANK` that pytorch sets.
const PLUGINS: [(&str, Configure); 8] = [
    ("env", env::configure),
    ("svc", svc::configure),
    ("ssh", ssh::configure),
    ("mpi", mpi::configure),
    ("pytorch", pytorch::configure),
    ("tensorflow", tensorflow::configure),
    ("ray", ray::configure),
    ("hcclrank", hcclrank::configure),
];

/// The plugins of one Job, with their arguments parsed.
pub(super) struct Plugins {
    configured: Vec<Box<dyn Plugin>>,
    /// Warnings about arguments that were ignored.
    pub(super) remarks: Vec<String>,
}

impl Plugins {
    pub(super) fn of(job: &Job) -> Result<Self, String> {
        let is_known = |name: &Text| PLUGINS.iter().any(|(known, _)| name == known);
        if let Some(unknown) = job.spec.plugins.keys().find(|name| !is_known(name)) {
            return Err(format!("there is no plugin {unknown:.80?}"));
        }
        let mut plugins = Self { configured: Vec::new(), remarks: Vec::new() };
        for (name, configure) in PLUGINS {
            let Some(given) = job.spec.plugins.get(name) else { continue };
            let mut arguments = Arguments::new(given.as_deref().unwrap_or_default());
            let of_plugin = |message| format!("the plugin {name}: {message}");
            plugins.configured.push(configure(&mut arguments, job).map_err(of_plugin)?);
            plugins.remarks.extend(arguments.remarks.into_iter().map(of_plugin));
        }
        Ok(plugins)
    }

    pub(super) fn edit(&self, pod: &mut NewPod, place: Place<'_>) {
        self.configured.iter().for_each(|plugin| plugin.edit(pod, place));
    }

    pub(super) fn objects(&self, job: &Job) -> Vec<Object> {
        self.configured.iter().flat_map(|plugin| plugin.objects(job)).collect()
    }
}

/// Returns the entries that `status.controlledResources` has once the plugins are set up.
pub(super) fn entries(job: &Job) -> impl Iterator<Item = (Text, Text)> {
    let names = job.spec.plugins.keys().filter(|name| **name != "hcclrank");
    names.map(|name| (format!("{ENTRY_PREFIX}{name}").into(), name.clone()))
}

pub(super) fn are_set_up(status: &Status) -> bool {
    status.controlled_resources.keys().any(|key| key.starts_with(ENTRY_PREFIX))
}

pub(super) fn remove_entries(status: &mut Status) {
    status.controlled_resources.retain(|key, _| !key.starts_with(ENTRY_PREFIX));
}

/// The first part of a pod's address.
fn hostname(job: &Job, task: &Task, index: u32) -> String {
    match task.template.hostname.as_str() {
        "" => job.pod_name(task, index),
        fixed => fixed.into(),
    }
}

/// A pod's address within its namespace.
fn host(job: &Job, task: &Task, index: u32) -> String {
    let subdomain = Some(&task.template.subdomain).filter(|subdomain| !subdomain.is_empty());
    format!("{}.{}", hostname(job, task, index), subdomain.unwrap_or(job.meta.name()))
}

/// Returns the indexes of a task's distinct hosts. A task with a fixed hostname has only one.
fn host_indexes(task: &Task) -> std::ops::Range<u32> {
    0..if task.template.hostname.is_empty() { task.replicas } else { task.replicas.min(1) }
}

fn hosts(job: &Job, task: &Task) -> Vec<String> {
    host_indexes(task).map(|index| host(job, task, index)).collect()
}
