//! Tolerations at a pod's creation, and a say in its eviction.

use std::sync::Arc;

use controllers_framework::Webhook;
use serde_json::json;
use shared_informers::records::{Node, PODS, Pod, TaintEviction};
use webhook_server::{Operation, Request, Verdict};

use super::{autonomy::Autonomy, tolerations, validator::EvictionValidator};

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

/// The pod that a request evicts for a taint. Nothing else is judged.
pub(super) fn pod_under_eviction(request: &Request<'_>, evictors: &[String]) -> Option<Pod> {
    if request.operation != Operation::Delete
        || !evictors.iter().any(|evictor| evictor == request.user())
    {
        return None;
    }
    // Without service account credentials, rollouts and garbage collection delete as the same user.
    PODS.decode(request.subject()).ok().filter(|pod| pod.taint_eviction == TaintEviction::Underway)
}

pub(super) async fn validate(evicted: Option<Pod>, validator: Arc<EvictionValidator>) -> Verdict {
    let Some(pod) = evicted else { return Verdict::allow() };
    validator.objection(&pod).await.map_or_else(Verdict::allow, Verdict::deny)
}
