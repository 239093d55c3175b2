//! Reconciles taints and tolerations, and completes the evictions that Kubernetes gave up on.

use std::{collections::HashMap, fmt, num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use controllers_framework::{Change, Context, Outcome, Plan, Queue, Writer};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use shared_informers::{
    ObjectKey, Subscription, Text,
    records::{Node, Pod, Toleration},
};

use super::{
    autonomy::{
        Autonomy, is_autonomous, is_marked, moves_with_its_pool, pool_of, warn_of_node, warn_of_pod,
    },
    delegation::{self, UNSCHEDULABLE},
    endpoints::Endpoints,
    eviction,
    heartbeats::is_delegated,
    tolerations::{self, Edit},
    view::View,
};
use crate::kinds::{NODES, PODS};

const WORKERS: usize = 16;
const EVICTION_RATE: Quota = Quota::per_second(NonZeroU32::new(5).unwrap());

#[derive(Clone, PartialEq, Eq, Hash)]
enum Task {
    Node(Text),
    Pod(ObjectKey),
    Slice(ObjectKey),
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => name.fmt(f),
            Self::Pod(key) | Self::Slice(key) => key.fmt(f),
        }
    }
}

/// The controller's state for one term of leadership.
struct Term<'a> {
    view: &'a View,
    endpoints: Option<&'a Endpoints>,
    writer: &'a Writer,
    /// For each overdue pod, its UID and since when its eviction has been allowed without a break.
    allowed_since: Mutex<HashMap<ObjectKey, (Text, Duration)>>,
    evictions: DefaultDirectRateLimiter,
}

pub(super) async fn run(
    view: &Arc<View>,
    endpoints: Option<&Arc<Endpoints>>,
    context: &Context,
) -> Result<()> {
    let queue = context.queue();
    let _subscriptions = subscribe(view, &queue);
    let _for_slices = endpoints.map(|endpoints| subscribe_for_slices(view, endpoints, &queue));
    let term = &Term {
        view,
        endpoints: endpoints.map(Arc::as_ref),
        writer: &context.writer,
        allowed_since: Mutex::default(),
        evictions: RateLimiter::direct(EVICTION_RATE),
    };
    let reconcile = |task| async move {
        match task {
            Task::Node(name) => term.reconcile_node(name).await,
            Task::Pod(key) => term.reconcile_pod(key).await,
            Task::Slice(key) => term.reconcile_slice(key).await,
        }
    };
    queue.run(WORKERS, reconcile).await
}

/// Most pods and nodes have nothing to do with autonomy, and never reach the queue.
fn subscribe(view: &Arc<View>, queue: &Queue<Task>) -> [Subscription; 3] {
    let (for_pods, for_nodes) = (view.clone(), view.clone());
    let pods = queue.follow(&view.pods, move |update| {
        let matters = |pod: &Pod| {
            is_marked(pod) || for_pods.node_of(pod).is_some_and(|node| is_autonomous(&node))
        };
        update.records().any(matters).then(|| Task::Pod(update.key.clone()))
    });
    let nodes = queue.follow(&view.nodes, move |update| {
        let Some(node) = update.new else { return Vec::new() };
        let affects_pods =
            update.changes(|node| (Autonomy::of_node(node), pool_of(node), &node.taints));
        let pods =
            if affects_pods { for_nodes.pods_by_node.get(node.meta.name()) } else { Vec::new() };
        let pods = pods
            .iter()
            .filter(|pod| is_autonomous(node) || is_marked(pod))
            .map(|pod| Task::Pod(pod.meta.key.clone()));
        let is_delegated =
            for_nodes.heartbeat(node.meta.name()).is_some_and(|beat| beat.delegated_renewals > 0);
        let has_work = is_delegated || is_autonomous(node) || node.has_taint(UNSCHEDULABLE);
        pods.chain(has_work.then(|| Task::Node(node.meta.name().clone()))).collect()
    });
    let leases = queue.follow(&view.leases, |update| {
        update.records().any(is_delegated).then(|| Task::Node(update.key.name.clone()))
    });
    [pods, nodes, leases]
}

fn subscribe_for_slices(
    view: &Arc<View>,
    endpoints: &Arc<Endpoints>,
    queue: &Queue<Task>,
) -> [Subscription; 3] {
    let (for_pods, for_nodes, pods_by_node) =
        (endpoints.clone(), endpoints.clone(), view.pods_by_node.clone());
    [
        queue.follow(&endpoints.slices, |update| {
            update.new.map(|_| Task::Slice(update.key.clone()))
        }),
        queue.follow(&view.pods, move |update| {
            update
                .old
                .map_or_else(Vec::new, |pod| for_pods.slices_keeping(pod))
                .into_iter()
                .map(Task::Slice)
        }),
        queue.follow(&view.nodes, move |update| {
            let pods = update.old.map_or_else(Vec::new, |node| pods_by_node.get(node.meta.name()));
            Vec::from_iter(
                pods.iter().flat_map(|pod| for_nodes.slices_keeping(pod)).map(Task::Slice),
            )
        }),
    ]
}

impl Term<'_> {
    async fn reconcile_slice(&self, key: ObjectKey) -> Outcome {
        let Some(endpoints) = self.endpoints else { return Ok(None) };
        self.writer.apply(endpoints.plan(self.writer.api(), &key).await?).await
    }

    async fn reconcile_node(&self, name: Text) -> Outcome {
        let Some(node) = self.view.nodes.get(&ObjectKey::cluster(name.clone())) else {
            return Ok(None);
        };
        let mut plan = delegation::plan(
            &node,
            self.view.heartbeat(&name),
            self.view.leases.time_watched(),
            Timestamp::now(),
        );
        warn_of_node(&node, &mut plan);
        self.writer.apply(plan).await
    }

    async fn reconcile_pod(&self, key: ObjectKey) -> Outcome {
        // The entry is removed now, and put back only if the eviction is still allowed.
        let allowed_since = self.allowed_since.lock().remove(&key);
        let Some(pod) = self.view.pods.get(&key) else { return Ok(None) };
        let node = self.view.node_of(&pod);
        let mut plan = Plan::default();
        warn_of_pod(&pod, node.as_deref(), &mut plan);
        if let Some((edit, autonomy)) =
            self.edit_of_tolerations(&pod, node.as_deref(), &mut plan).await?
        {
            let reason = if autonomy == Autonomy::Off {
                "its autonomy has ended"
            } else {
                "it stays on its node through an outage"
            };
            if let Some(node) = node.filter(|_| self.writer.is_planning() && edit.shortens) {
                self.forecast_eviction(&pod, &edit.tolerations, &node, &mut plan);
            }
            plan.then([edit.into_change(&pod, reason)]);
        } else if let Some(node) = node {
            let since =
                allowed_since.filter(|(uid, _)| *uid == pod.meta.uid).map(|(_, since)| since);
            self.finish_eviction(&pod, &node, since, &mut plan).await?;
        }
        self.writer.apply(plan).await
    }

    /// Returns the edit that the pod's tolerations need. Kubernetes may evict at once when a
    /// toleration is shortened, so such an edit is first confirmed by reading the Node live.
    async fn edit_of_tolerations(
        &self,
        pod: &Pod,
        node: Option<&Node>,
        plan: &mut Plan,
    ) -> Result<Option<(Edit, Autonomy)>> {
        let edit_on = |node| {
            let autonomy =
                Autonomy::of_pod(pod, node).or(pod.node_name.is_none().then_some(Autonomy::Off))?;
            Some((tolerations::edit(pod, autonomy)?, autonomy))
        };
        match (edit_on(node), node) {
            (Some((edit, autonomy)), Some(node)) if edit.shortens => {
                let live = self.writer.api().read_live(NODES, &node.meta.key).await?;
                if live.is_some_and(|live| Autonomy::of_node(&live) == autonomy) {
                    return Ok(Some((edit, autonomy)));
                }
                // The cache disagrees with the API server. If the change is reverted before the
                // cache sees it, no event will follow, so a recheck is scheduled.
                plan.recheck_in(self.view.alive_timeout);
                Ok(None)
            }
            (edit, _) => Ok(edit),
        }
    }

    async fn finish_eviction(
        &self,
        pod: &Pod,
        node: &Node,
        allowed_since: Option<Duration>,
        plan: &mut Plan,
    ) -> Result<()> {
        let Some(left) = self.time_until_overdue(pod, node) else {
            return Ok(());
        };
        let is_planning = self.writer.is_planning();
        ensure!(!is_planning || self.view.is_current(), "the store of Nodes or Leases is stale");
        if left.is_positive() {
            if is_planning {
                self.forecast_eviction(pod, &pod.tolerations, node, plan);
            }
            plan.recheck_in(left.unsigned_abs());
            return Ok(());
        }
        // A denial based on liveness lasts a whole timeout, so checking this often cannot miss one.
        plan.recheck_in(self.view.alive_timeout / 4);
        if !self.may_evict(pod, node) {
            return Ok(());
        }
        let now = self.view.leases.time_watched();
        let since = allowed_since.unwrap_or(now);
        self.allowed_since.lock().insert(pod.meta.key.clone(), (pod.meta.uid.clone(), since));
        if !is_planning && now < since + self.view.alive_timeout {
            return Ok(());
        }
        if !is_planning && self.evictions.check().is_err() {
            plan.recheck_in(Duration::from_millis(fastrand::u64(200..2000)));
            return Ok(());
        }

        let api = self.writer.api();
        let live_pod =
            api.read_live(PODS, &pod.meta.key).await?.filter(|live| live.meta.uid == pod.meta.uid);
        if let (Some(pod), Some(node)) = (live_pod, api.read_live(NODES, &node.meta.key).await?)
            && self.time_until_overdue(&pod, &node).is_some_and(|left| !left.is_positive())
            && self.may_evict(&pod, &node)
            && self.view.live_objection(api, &pod, &node).await?.is_none()
        {
            let name = node.meta.name();
            let mut reason = if self.is_wanted_off(&pod, &node) {
                format!("node {name} has a taint that the pod does not tolerate")
            } else {
                format!("node {name} is down, and nothing protects the pod any more")
            };
            if is_planning {
                reason +=
                    &format!(". It is evicted if that lasts for {:?}", self.view.alive_timeout);
            }
            plan.then([Change::delete(&pod.meta, reason).announced_as("EvictionFinished")]);
        }
        Ok(())
    }

    /// Adds a forecast of when a pod with these tolerations is evicted from its tainted node.
    fn forecast_eviction(
        &self,
        pod: &Pod,
        tolerations: &[Toleration],
        node: &Node,
        plan: &mut Plan,
    ) {
        let taints = self.view.evicting_taints(node);
        let left = eviction::time_until_evicted(pod, tolerations, &taints, Timestamp::now());
        let Some(left) = left else { return };
        let when = if left.is_positive() { format!("in {left:#}") } else { "at once".into() };
        let unless = if moves_with_its_pool(pod) { ", unless its pool is down then" } else { "" };
        let message = format!("it is evicted from the tainted node {} {when}", node.meta.name());
        plan.forecast(&pod.meta, message + unless);
    }

    fn time_until_overdue(&self, pod: &Pod, node: &Node) -> Option<SignedDuration> {
        eviction::time_until_overdue(pod, &self.view.evicting_taints(node), Timestamp::now())
    }

    fn is_wanted_off(&self, pod: &Pod, node: &Node) -> bool {
        eviction::is_wanted_off(pod, &self.view.evicting_taints(node), Timestamp::now())
    }

    fn may_evict(&self, pod: &Pod, node: &Node) -> bool {
        self.view.is_current()
            && (Autonomy::of_node(node) != Autonomy::Unreadable || self.is_wanted_off(pod, node))
            && self.view.objection(pod, node).is_none()
    }
}
