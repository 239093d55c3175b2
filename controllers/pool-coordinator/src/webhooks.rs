//! The admission webhooks that set a new pod's tolerations and allow or deny its eviction.

use std::sync::Arc;

use controllers_framework::{FailurePolicy, Webhook};
use serde_json::json;
use shared_informers::records::{Node, Pod, TaintEviction};
use webhook_server::{Operation, Request, Verdict};

use super::{autonomy::Autonomy, tolerations, validator::EvictionValidator};
use crate::kinds::PODS;

pub(super) const EVICTIONS_PATH: &str = "/pool-coordinator-webhook-validate";

pub(super) fn of_creations() -> Webhook {
    Webhook::mutating("/pool-coordinator-webhook-mutate", PODS.resource, &[Operation::Create])
        .named("tolerations")
        .with_match_condition(
            "bound-or-annotated",
            "object.spec.?nodeName.orValue('') != '' \
             || object.metadata.?annotations[?'apps.openyurt.io/autonomy'].orValue('') == 'node'",
        )
        .with_match_condition(
            "no-mirror",
            "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()",
        )
}

/// Declares two webhooks with the same path and different failure policies. While the manager is
/// down, evictions are then denied for annotated pods and allowed for all others.
pub(super) fn of_evictions(evictors: &[String]) -> [Webhook; 2] {
    let any = Webhook::validating(EVICTIONS_PATH, PODS.resource, &[Operation::Delete])
        .with_match_condition(
            "by-an-evictor",
            format!("request.userInfo.username in {}", json!(evictors)),
        )
        .with_match_condition(
            "for-a-taint",
            "!has(oldObject.metadata.deletionTimestamp) \
             && oldObject.?status.?conditions.orValue([]).exists(condition, \
             condition.type == 'DisruptionTarget' && condition.status == 'True' \
             && condition.?reason.orValue('') == 'DeletionByTaintManager')",
        );
    let is_annotated = "(oldObject.metadata.?annotations[?'apps.openyurt.io/autonomy']\
        .orValue('') in ['node', 'pool'])";
    [
        any.clone()
            .named("evictions-of-annotated-pods")
            .with_match_condition("annotated", format!("{is_annotated} == true"))
            .with_failure_policy(FailurePolicy::Fail),
        any.named("evictions-of-other-pods")
            .with_match_condition("other", format!("{is_annotated} == false")),
    ]
}

/// Sets a new pod's tolerations. It never rejects a pod, because the controller handles any pod
/// that is skipped here.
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

/// Returns the pod if the request is a taint eviction. All other requests are allowed unchecked.
pub(super) fn pod_under_eviction(request: &Request<'_>, evictors: &[String]) -> Option<Pod> {
    if request.operation != Operation::Delete
        || !evictors.iter().any(|evictor| evictor == request.user())
    {
        return None;
    }
    // The user alone is not enough. If kube-controller-manager runs without service account
    // credentials, its rollouts and garbage collection delete pods as the same user.
    PODS.decode(request.subject()).ok().filter(|pod| pod.taint_eviction == TaintEviction::Underway)
}

pub(super) async fn validate(evicted: Option<Pod>, validator: Arc<EvictionValidator>) -> Verdict {
    let Some(pod) = evicted else { return Verdict::allow() };
    validator.objection(&pod).await.map_or_else(Verdict::allow, Verdict::deny)
}
