//! Tolerations at a pod's creation, and a say in its eviction.

use std::sync::Arc;

use serde_json::json;
use shared_informers::records::{Node, PODS, Pod, TaintEviction};
use webhook_server::{Operation, Request, Verdict};

use super::{autonomy::Autonomy, tolerations};
use crate::Webhook;

pub(super) const MUTATE: Webhook =
    Webhook::mutating("/pool-coordinator-webhook-mutate", PODS.resource, &[Operation::Create]);
pub(super) const VALIDATE: Webhook =
    Webhook::validating("/pool-coordinator-webhook-validate", PODS.resource, &[Operation::Delete]);

/// Never refuses: the controller does whatever this leaves out.
pub(super) fn mutate(
    request: &Request<'_>,
    node_of: impl Fn(&Pod) -> Option<Arc<Node>>,
) -> Verdict {
    let pod =
        PODS.decode(request.subject()).ok().filter(|_| request.operation == Operation::Create);
    let edit = pod.and_then(|pod| {
        let autonomy = Autonomy::of_pod(&pod, node_of(&pod).as_deref())
            .filter(|autonomy| *autonomy != Autonomy::Off)?;
        tolerations::edit(&pod, autonomy)
    });
    edit.map_or_else(Verdict::allow, |edit| {
        Verdict::allow()
            .set(&["spec", "tolerations"], json!(edit.tolerations))
            .annotate(request, edit.annotations)
    })
}

/// Judges taint evictions, and blocks nothing else.
pub(super) fn validate(
    request: &Request<'_>,
    evictors: &[String],
    objection: impl Fn(&Pod) -> Option<String>,
) -> Verdict {
    if request.operation != Operation::Delete
        || !evictors.iter().any(|evictor| evictor == request.user())
    {
        return Verdict::allow();
    }
    // Without service account credentials, rollouts and garbage collection delete as the same user.
    let pod = PODS
        .decode(request.subject())
        .ok()
        .filter(|pod| pod.taint_eviction == TaintEviction::Underway);
    pod.and_then(|pod| objection(&pod)).map_or_else(Verdict::allow, Verdict::deny)
}
