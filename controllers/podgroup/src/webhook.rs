//! Annotates a workload's pods as they are created, which saves one write per pod.

use std::sync::Arc;

use controllers_framework::Webhook;
use serde_json::json;
use shared_informers::{Owner, records::PodGroup};
use webhook_server::{Operation, Request, Verdict};

use super::membership::{GroupId, Schedulers, named_group, workload_kind};
use crate::kinds::{PODS, keys};

pub(super) fn declaration(schedulers: &Schedulers) -> Webhook {
    Webhook::mutating("/pods/podgroup", PODS.resource, &[Operation::Create])
        .named("podgroup")
        .with_match_condition(
            "listed-scheduler",
            format!("object.spec.schedulerName in {}", json!(schedulers.names())),
        )
        .with_match_condition(
            "no-group-yet",
            "object.metadata.?annotations[?'scheduling.k8s.io/group-name'].orValue('') == ''",
        )
        .with_match_condition(
            "owned-by-a-workload",
            "object.metadata.?ownerReferences.orValue([]).exists(owner, \
             owner.?controller.orValue(false) && owner.apiVersion in ['apps/v1', 'batch/v1'])",
        )
}

/// Annotates a new pod if its group exists. It never rejects a pod, because the controller
/// annotates any pod that is skipped here.
pub(super) fn admit(
    request: &Request<'_>,
    schedulers: &Schedulers,
    group_for: impl Fn(&GroupId, &Owner) -> Option<Arc<PodGroup>>,
) -> Verdict {
    let group = || {
        let pod = PODS.decode(request.subject()).ok()?;
        let owner = pod.owner.as_ref().filter(|owner| workload_kind(owner).is_some())?;
        let is_ours = request.operation == Operation::Create
            && schedulers.place(&pod)
            && named_group(&pod).is_none();
        let id = GroupId { namespace: request.namespace.as_str().into(), uid: owner.uid.clone() };
        // Volcano 1.9 to 1.11 refuses a pod that names a missing group.
        group_for(&id, owner).filter(|group| is_ours && !group.meta.terminating)
    };
    match group() {
        Some(group) => {
            Verdict::allow().annotate(request, [(keys::GROUP_NAME, json!(group.meta.name()))])
        }
        None => Verdict::allow(),
    }
}
