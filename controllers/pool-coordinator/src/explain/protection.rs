//! Puts the webhook's verdict and a pod's tolerations into words.

use anyhow::Result;
use controllers_framework::Explanation;
use jiff::{SignedDuration, Timestamp};
use shared_informers::records::{Node, Pod, Readiness, Taint};

use super::{between, evidence::Evidence};
use crate::{
    autonomy::{moves_with_its_pool, pool_of},
    eviction::{self, Liveness, Shield, is_outage},
    kinds::keys,
    taint_times::TaintTimes,
    tolerations::OUTAGE_TAINTS,
};

/// A pod on a node that is down.
pub(super) struct Outage<'a> {
    pod: &'a Pod,
    node: &'a Node,
    /// The node's `NoExecute` taints, including the outage taint even if it was not added yet.
    taints: Vec<Taint>,
    is_tainted: bool,
    now: Timestamp,
    /// Needed only if the verdict [depends on liveness](Self::rests_on_liveness).
    pub(super) evidence: Option<Evidence>,
}

impl<'a> Outage<'a> {
    pub(super) fn new(pod: &'a Pod, node: &'a Node, now: Timestamp) -> Self {
        let mut taints = TaintTimes::default().evicting_taints(node);
        let is_tainted = taints.iter().any(is_outage);
        if !is_tainted {
            let [(not_ready, _), (unreachable, _)] = OUTAGE_TAINTS;
            let key = if node.readiness == Readiness::Unknown { unreachable } else { not_ready };
            taints.push(Taint::new(key, "", "NoExecute"));
        }
        Self { pod, node, taints, is_tainted, now, evidence: None }
    }

    pub(super) fn rests_on_liveness(&self) -> bool {
        self.shield() == Some(Shield::Doubt)
    }

    /// Whether Kubernetes will try to evict the pod before its protection ends.
    pub(super) fn rests_on_the_webhook(&self) -> bool {
        let limits = self.limits(is_outage);
        match self.shield() {
            None => false,
            Some(Shield::Duration(duration)) => {
                limits.into_iter().any(|(_, seconds)| seconds < duration.as_secs() as i64)
            }
            Some(_) => !limits.is_empty(),
        }
    }

    /// Adds the findings to `answer`. `has_webhook` is `None` unless the verdict [depends on the
    /// webhook](Self::rests_on_the_webhook).
    pub(super) fn explain(&self, has_webhook: Option<Result<bool>>, answer: &mut Explanation) {
        // A temporary protection is not worth reporting if the pod tolerates the outage forever.
        let matters = |shield: &Shield| {
            matches!(shield, Shield::AutonomousNode | Shield::OwnAnnotation)
                || !self.limits(is_outage).is_empty()
        };
        let Some(shield) = self.shield().filter(matters) else { return self.unprotected(answer) };
        let protection = self.describe(shield);
        let fate = self.fate(|_| true).unwrap_or_default();
        match has_webhook {
            None => {
                let means = "Its tolerations enforce this, even while the manager is down.";
                answer.fact("Protected", format!("It is protected {protection}. {means}"));
            }
            Some(Ok(true)) => {
                let means = "The eviction webhook enforces this.";
                answer.fact("Protected", format!("It is protected {protection}. {means}"));
            }
            Some(Ok(false)) => {
                let message = format!(
                    "It should be protected {protection}, but the eviction webhook is not \
                     registered. So {fate}."
                );
                let advice = "Run pool-coordinator with its webhooks, as the Helm chart does.";
                answer.problem("WebhookMissing", message).advise(advice);
            }
            Some(Err(error)) => {
                let message = format!(
                    "If the eviction webhook is registered, it is protected {protection}. \
                     Otherwise {fate}. The registration cannot be checked: {error:#}."
                );
                answer.unknown("WebhookNotChecked", message);
            }
        }
        if let Some(fate) = self.fate(|taint| !is_outage(taint)) {
            answer.problem(
                "OtherTaint",
                format!("The protection covers only the outage, so {fate}."),
            );
        }
    }

    fn unprotected(&self, answer: &mut Explanation) {
        let Some(fate) = self.fate(|_| true) else {
            let message =
                "It tolerates the outage without a time limit, so Kubernetes does not evict it.";
            answer.fact("Tolerated", message);
            return;
        };
        let mut message = format!("Nothing protects it, so {fate}.");
        let evidence = self.evidence.as_ref().filter(|_| self.shield().is_none());
        if let Some((pool, evidence)) = pool_of(self.node).zip(evidence) {
            message += &format!(
                " Its node counts as dead, since {} of the {} nodes of the pool {pool} are alive.",
                evidence.alive(),
                evidence.size()
            );
        }
        answer.problem("NotProtected", message);
    }

    fn shield(&self) -> Option<Shield> {
        let Self { pod, node, taints, now, .. } = self;
        eviction::objection(pod, node, taints, self.liveness(), *now)?;
        eviction::shield(pod, node, eviction::down_since(taints, *now)?, self.liveness(), *now)
    }

    fn liveness(&self) -> Option<Liveness> {
        self.evidence.as_ref().map(|evidence| evidence.liveness(self.node.meta.name()))
    }

    /// Describes what protects the pod, and until when.
    fn describe(&self, shield: Shield) -> String {
        let by_pool = format!("by its annotation {}=pool", keys::POD_AUTONOMY);
        match (shield, pool_of(self.node).zip(self.evidence.as_ref())) {
            (Shield::AutonomousNode, _) => "by its node's autonomy, without a time limit".into(),
            (Shield::OwnAnnotation, _) => {
                format!("by its annotation {}=node, without a time limit", keys::POD_AUTONOMY)
            }
            (Shield::Duration(duration), _) => {
                let duration = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
                let times = self.taints.iter().filter(|it| is_outage(it)).map(|it| it.time_added);
                let end = times.flatten().min().and_then(|since| since.checked_add(duration).ok());
                let until = end.map_or("from when the node is tainted".into(), |end| {
                    format!("until {end:.0}, which is in {:#}", between(self.now, end))
                });
                let has_pool = moves_with_its_pool(self.pod) && pool_of(self.node).is_some();
                let then = if has_pool { ", and after that while its pool is down" } else { "" };
                format!("by its node's autonomy of {duration:#}, {until}{then}")
            }
            (Shield::PoolDown, Some((pool, evidence))) => format!(
                "{by_pool}, until the link of the pool {pool} is back ({} of its {} nodes are alive)",
                evidence.alive(),
                evidence.size()
            ),
            _ => format!("{by_pool}, for as long as its node's Lease is renewed"),
        }
    }

    /// The taints that the pod tolerates only for some seconds, if at all.
    fn limits(&self, counts: impl Fn(&Taint) -> bool) -> Vec<(&Taint, i64)> {
        let seconds = |taint| eviction::seconds_tolerated(&self.pod.tolerations, taint);
        let taints = self.taints.iter().filter(|taint| counts(taint));
        taints.filter_map(|taint| Some((taint, seconds(taint)?))).collect()
    }

    /// Describes when Kubernetes evicts the pod for a taint that satisfies `counts`, if it ever
    /// does.
    fn fate(&self, counts: impl Fn(&Taint) -> bool) -> Option<String> {
        let Self { pod, now, .. } = self;
        let is_there = |taint: &Taint| self.is_tainted || !is_outage(taint);
        let timed = self.limits(counts).into_iter().map(|(taint, seconds)| {
            let taints = std::slice::from_ref(taint);
            let left = eviction::time_until_evicted(pod, &pod.tolerations, taints, *now);
            (left.filter(|_| is_there(taint)), SignedDuration::from_secs(seconds.max(0)), taint)
        });
        let (left, tolerated, taint) = timed.min_by_key(|(left, all, _)| left.unwrap_or(*all))?;
        let key = &taint.key;
        Some(match left {
            Some(left) if left.is_positive() => {
                let end = now.checked_add(left).unwrap_or(Timestamp::MAX);
                format!("Kubernetes evicts it in {left:#}, at {end:.0}, for the taint {key}")
            }
            Some(_) => format!("its eviction for the taint {key} is due now"),
            None if is_there(taint) => {
                format!("Kubernetes evicts it {tolerated:#} after it first saw the taint {key}")
            }
            None => format!(
                "Kubernetes evicts it {tolerated:#} after the node gets the NoExecute taint {key}"
            ),
        })
    }
}
