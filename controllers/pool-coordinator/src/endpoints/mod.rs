//! Keeps a protected pod in its Services while its node is cut off.
//!
//! Kubernetes sets `Ready` to false on the pods of a silent node, and then marks their endpoints as
//! not ready. A webhook undoes the second step, and marks the slice with the `kept-ready`
//! annotation. The controller releases the marked endpoints when their protection ends.

mod rules;
mod slice;
#[cfg(test)]
mod tests;
mod webhook;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use controllers_framework::{Change, Plan, Setup};
use jiff::Timestamp;
use shared_informers::{
    Api, ApiError, Filter, Index, ObjectKey, Scope, Store, Text,
    records::{Node, Pod, PodReadiness},
};

pub(crate) use self::slice::{SLICES, Slice};
use self::{rules::Fate, slice::KUBERNETES};
use crate::{
    kinds::{NODES, PODS_WITH_READINESS, keys},
    view::View,
};

pub(crate) struct Endpoints {
    view: Arc<View>,
    /// Only the slices that have the `kept-ready` annotation.
    pub(crate) slices: Store<Slice>,
    slices_by_namespace: Index<Slice, Text>,
}

/// The label selector of the slices that Kubernetes makes from pods.
pub(crate) fn selector() -> String {
    format!("{}={KUBERNETES}", keys::MANAGED_BY)
}

impl Endpoints {
    pub(crate) fn new(setup: &mut Setup<'_>, view: Arc<View>) -> Result<Arc<Self>> {
        setup.permit(SLICES.resource, &["patch"]);
        let filter = Filter::all().labels(&selector())?.matching(Slice::is_marked);
        let slices = setup.filtered_store(SLICES, Scope::All, filter);
        let slices_by_namespace = slices.index(|slice| Some(slice.meta.key.namespace.clone()));
        let endpoints = Arc::new(Self { view, slices, slices_by_namespace });
        setup.require_webhook_server("--keep-endpoints-ready");
        webhook::register(setup, endpoints.clone());
        Ok(endpoints)
    }

    pub(crate) fn count_kept(&self) -> usize {
        self.slices.all().iter().map(|slice| slice.kept().count()).sum()
    }

    /// The slices that may be keeping a pod ready.
    pub(crate) fn slices_keeping(&self, pod: &Pod) -> Vec<ObjectKey> {
        if pod.readiness != Some(PodReadiness::Overruled) {
            return Vec::new();
        }
        let slices = self.slices_by_namespace.get(&pod.meta.key.namespace);
        let keeping = slices.iter().filter(|slice| slice.marked.contains(&pod.meta.uid));
        keeping.map(|slice| slice.meta.key.clone()).collect()
    }

    /// Plans the release of the slice's endpoints that are no longer protected. A release cannot be
    /// undone, so each one is confirmed by reading from the API server.
    pub(crate) async fn plan(&self, api: &Api, key: &ObjectKey) -> Result<Plan> {
        let Some(slice) = self.slices.get(key) else { return Ok(Plan::default()) };
        let mut fates = Vec::new();
        for (_, pod) in slice.kept() {
            let key = pod.key(&slice.meta);
            fates.push(if self.is_kept_by_stores(&key, &pod.uid, true) {
                Fate::Keep
            } else {
                self.live_fate(api, &key, &pod.uid, true).await?
            });
        }
        let mut plan =
            Plan::of(rules::release(&slice, &fates, "their pods are not ready, or not protected"));
        // Durations run out and pools return without any change to a pod or its Node.
        plan.recheck_in(self.view.alive_timeout / 4);
        Ok(plan)
    }

    fn is_kept_by_stores(&self, pod: &ObjectKey, uid: &Text, was_kept: bool) -> bool {
        self.view.pods.get(pod).filter(|pod| pod.meta.uid == *uid).is_some_and(|pod| {
            self.view
                .node_of(&pod)
                .is_some_and(|node| self.fate(&pod, &node, was_kept) == Fate::Keep)
        })
    }

    async fn live_fate(
        &self,
        api: &Api,
        pod: &ObjectKey,
        uid: &Text,
        was_kept: bool,
    ) -> Result<Fate, ApiError> {
        let pod = api.read_live(PODS_WITH_READINESS, pod).await?;
        let Some(pod) = pod.filter(|pod| pod.meta.uid == *uid) else { return Ok(Fate::Drop) };
        if let Some(fate) = rules::fate_of_pod(&pod) {
            return Ok(fate);
        }
        let Some(node) = pod.node_name.clone() else { return Ok(Fate::Drop) };
        let node = api.read_live(NODES, &ObjectKey::cluster(node)).await?;
        Ok(node.map_or(Fate::Drop, |node| self.fate(&pod, &node, was_kept)))
    }

    fn fate(&self, pod: &Pod, node: &Node, was_kept: bool) -> Fate {
        let (taints, liveness) =
            (self.view.evicting_taints(node), self.view.early_liveness(pod, node));
        rules::fate(pod, node, &taints, liveness, was_kept, Timestamp::now())
    }
}

/// Releases every marked endpoint. `pods` must have been read with their readiness.
pub(crate) fn release_all(slices: &[Slice], pods: &[Pod], why: &str) -> Vec<Change> {
    let known: HashMap<_, _> =
        pods.iter().filter_map(|pod| Some((&pod.meta.uid, rules::fate_of_pod(pod)?))).collect();
    let release = |slice: &Slice| {
        let fates = slice.kept().map(|(_, pod)| *known.get(&pod.uid).unwrap_or(&Fate::Drop));
        rules::release(slice, &fates.collect::<Vec<_>>(), why)
    };
    slices.iter().filter_map(release).collect()
}
