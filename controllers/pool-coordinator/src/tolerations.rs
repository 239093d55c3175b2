//! Extends and restores a pod's tolerations, which protect it even while the manager is down.
//!
//! Kubernetes uses the first toleration that matches a taint, so only that one counts here.

use std::collections::BTreeMap;

use controllers_framework::Change;
use serde_json::{Value, json};
use shared_informers::records::{DAEMON_SETS, Pod, Taint, Toleration};

use super::autonomy::Autonomy;
use crate::kinds::keys;

/// The taints of a node that is down, each with the annotation that keeps a pod's former seconds.
pub(super) const OUTAGE_TAINTS: [(&str, &str); 2] = [
    ("node.kubernetes.io/not-ready", keys::ORIGINAL_NOT_READY),
    ("node.kubernetes.io/unreachable", keys::ORIGINAL_UNREACHABLE),
];

#[derive(Debug)]
pub(super) struct Edit {
    pub(super) tolerations: Vec<Toleration>,
    /// The annotations to set. A null value removes the annotation.
    pub(super) annotations: BTreeMap<&'static str, Value>,
    /// Whether this edit makes Kubernetes evict the pod sooner.
    pub(super) shortens: bool,
}

impl Edit {
    pub(super) fn into_change(self, pod: &Pod, reason: &str) -> Change {
        let patch = json!({
            "metadata": {"annotations": self.annotations},
            "spec": {"tolerations": self.tolerations},
        });
        Change::patch(&pod.meta, patch, reason)
    }
}

/// Returns the edit that `autonomy` requires, or `None` if the tolerations are already right or
/// must not be changed.
pub(super) fn edit(pod: &Pod, autonomy: Autonomy) -> Option<Edit> {
    let is_daemon = pod.owner.as_ref().is_some_and(|owner| owner.is(DAEMON_SETS.resource));
    if is_daemon || pod.annotations.get(keys::MIRROR_POD).is_some() || !pod.is_live() {
        return None;
    }
    let mut edit = Edit {
        tolerations: pod.tolerations.to_vec(),
        annotations: BTreeMap::new(),
        shortens: false,
    };
    for (key, annotation) in OUTAGE_TAINTS {
        let taint = Taint::new(key, "", "NoExecute");
        let first = edit.tolerations.iter().position(|toleration| toleration.matches(&taint));
        // A missing toleration acts like one of 0 seconds. `None` means no time limit.
        let present = first.map_or(Some(0), |first| edit.tolerations[first].toleration_seconds);
        let saved = pod.annotations.get(annotation);
        let wanted = match (autonomy, saved) {
            (Autonomy::Unreadable, _) | (Autonomy::Off, None) => continue,
            (_, None) if present.is_none() => continue,
            (Autonomy::Unlimited, _) => None,
            (Autonomy::For(duration), _) => Some(duration.as_secs_f64().ceil() as i64),
            (Autonomy::Off, Some(saved)) => saved.parse().ok().or(present),
        };
        if wanted == present {
            continue;
        }
        edit.shortens |= wanted.unwrap_or(i64::MAX) < present.unwrap_or(i64::MAX);
        match first.filter(|first| {
            edit.tolerations[*first].key == key && edit.tolerations[*first].effect == "NoExecute"
        }) {
            Some(own) => edit.tolerations[own].toleration_seconds = wanted,
            // A wildcard covers other taints too, so keep it and insert a toleration before it.
            None => edit
                .tolerations
                .insert(first.unwrap_or(edit.tolerations.len()), toleration(&taint, wanted)),
        }
        if autonomy == Autonomy::Off {
            edit.annotations.insert(annotation, Value::Null);
        } else if saved.is_none() {
            edit.annotations.insert(annotation, json!(present.unwrap_or_default().to_string()));
        }
    }
    (edit.tolerations != *pod.tolerations).then_some(edit)
}

fn toleration(taint: &Taint, seconds: Option<i64>) -> Toleration {
    let mut toleration = Toleration::default();
    toleration.key = taint.key.clone();
    toleration.operator = "Exists".into();
    toleration.effect = taint.effect.clone();
    toleration.toleration_seconds = seconds;
    toleration
}
