//! Finds mistakes that admission may have missed and that prevent building a Job's pods.

use controllers_framework::input::{
    go_duration,
    names::{is_dns_label, is_label_value},
};

use super::plugins::Plugins;
use crate::{api::Job, graph};

/// The limit on a Job's replicas. With more, the ledger might not fit into the Job object.
pub(super) const MOST_PODS: u32 = 100_000;

/// Validates a Job and returns its plugins. The error describes the first mistake.
pub(super) fn plugins_of(job: &Job) -> Result<Plugins, String> {
    check(job).and_then(|()| Plugins::of(job))
}

pub(super) fn check(job: &Job) -> Result<(), String> {
    let spec = &job.spec;
    if !is_label_value(job.meta.name()) {
        return Err("its name has over 63 characters, so that no pod can have it as a label".into());
    }
    if spec.tasks.is_empty() {
        return Err("it has no tasks".into());
    }
    if spec.replicas() > MOST_PODS {
        return Err(format!("it has over {MOST_PODS} replicas"));
    }
    if spec.min_available > spec.replicas() {
        return Err(format!("minAvailable is above its {} replicas", spec.replicas()));
    }
    for task in &spec.tasks {
        let (name, template) = (&task.name, &task.template);
        if !is_dns_label(name) {
            return Err(format!("the task name {name:.80?} is not a DNS label"));
        }
        if let Some(defect) = &template.defect {
            return Err(format!("the template of the task {name} cannot be read: {defect:.200}"));
        }
        // Plugins write these into commands and SSH configuration.
        for (field, text) in [("hostname", &template.hostname), ("subdomain", &template.subdomain)]
        {
            if !text.is_empty() && !is_dns_label(text) {
                return Err(format!("the {field} of the task {name} is not a DNS label"));
            }
        }
    }
    graph::check("task", spec.tasks.iter().map(|task| (&task.name, &task.depends_on.name[..])))?;
    let policies = spec.tasks.iter().flat_map(|task| &task.policies).chain(&spec.policies);
    for timeout in policies.filter_map(|policy| policy.timeout.as_deref()) {
        go_duration(timeout).map_err(|error| format!("the timeout {timeout:.40?}: {error}"))?;
    }
    Ok(())
}
