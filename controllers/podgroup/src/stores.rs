//! What the stores know of a group. It may be out of date, and it lacks other schedulers' pods.

use std::sync::Arc;

use controllers_framework::Setup;
use shared_informers::{
    Index, Owner, Resource, Scope, Store, Subscription,
    records::{Pod, PodGroup, Workload},
};
use tracing::debug;

use super::{
    membership::{GroupId, Schedulers, WORKLOADS, named_group, workload_kind},
    queues::QueueState,
    usage::{OwnerState, Usage},
};
use crate::kinds::{POD_GROUPS, PODS};

pub(super) struct Stores {
    schedulers: Schedulers,
    pods: Store<Pod>,
    pods_by_home: Index<Pod, GroupId>,
    visitors: Index<Pod, GroupId>,
    groups: Store<PodGroup>,
    workloads: Vec<(&'static Resource, Store<Workload>)>,
}

impl Stores {
    /// `watched` has the plural names of the workloads that get a store.
    pub(super) fn new(setup: &mut Setup<'_>, schedulers: Schedulers, watched: &[String]) -> Self {
        let pods = setup.filtered_store(PODS, Scope::All, schedulers.filter());
        let mut workloads = Vec::new();
        for kind in WORKLOADS {
            setup.permit(kind.resource, &["get"]);
            if watched.iter().any(|plural| plural == kind.resource.plural) {
                workloads.push((kind.resource, setup.store(kind)));
            }
        }
        Self {
            schedulers,
            pods_by_home: pods.index(|pod| Some(GroupId::home_of(pod))),
            visitors: pods.index(GroupId::visited_by),
            pods,
            groups: setup.store(POD_GROUPS),
            workloads,
        }
    }

    /// Calls `look_at` for each group that there is or should be, and then for each that a change
    /// bears on.
    pub(super) fn subscribe(
        &self,
        look_at: impl Fn(GroupId) + Clone + Send + Sync + 'static,
    ) -> Vec<Subscription> {
        let add = look_at.clone();
        let pods = self.pods.subscribe(move |update| {
            let matters = update.changes(|pod| {
                (&pod.meta, pod.finished, &pod.owner, &pod.labels, &pod.annotations, &pod.usage)
            });
            update.records().filter(|_| matters).flat_map(GroupId::all_of).for_each(&add);
        });
        let (visitors, add) = (self.visitors.clone(), look_at.clone());
        let groups = self.groups.subscribe(move |update| {
            if let Some(id) = GroupId::parse(&update.key.namespace, &update.key.name) {
                visitors.get(&id).iter().for_each(|pod| add(GroupId::home_of(pod)));
                add(id);
            }
        });
        let workloads = self.workloads.iter().map(|(_, store)| {
            let add = look_at.clone();
            store.subscribe(move |update| {
                update.records().for_each(|workload| add(GroupId::owned_by(&workload.meta)));
            })
        });
        workloads.chain([pods, groups]).collect()
    }

    pub(super) fn group(&self, id: &GroupId) -> Option<Arc<PodGroup>> {
        self.groups.get(&id.key())
    }

    /// Our schedulers' pods that have the group's owner or name the group, in any phase.
    pub(super) fn pods_of(&self, id: &GroupId) -> Vec<Arc<Pod>> {
        let mut pods = self.pods_by_home.get(id);
        pods.extend(self.visitors.get(id));
        pods
    }

    /// Whether this is a live pod that belongs in the group.
    pub(super) fn is_member(&self, id: &GroupId, pod: &Pod) -> bool {
        if !pod.is_live() || !self.schedulers.place(pod) || !id.is_home_of(pod) {
            return false;
        }
        let claimed = id.claims(pod, |key| self.groups.get(key));
        if !claimed {
            debug!(
                pod = %pod.meta.key,
                group = ?named_group(pod),
                "leaving a pod in the group that it names",
            );
        }
        claimed
    }

    /// Whether the owner is a workload of a type that has a store.
    pub(super) fn watches(&self, owner: &Owner) -> bool {
        self.workloads.iter().any(|(resource, _)| owner.is(resource))
    }

    /// The owner, if it is such a workload and exists.
    pub(super) fn workload(&self, id: &GroupId, owner: &Owner) -> Option<Arc<Workload>> {
        let (_, store) = self.workloads.iter().find(|(resource, _)| owner.is(resource))?;
        store.get(&id.key_of(owner)).filter(|workload| workload.meta.uid == id.uid)
    }

    /// The evidence against a group, if nothing in the stores keeps it.
    pub(super) fn unused(&self, id: &GroupId) -> Option<Usage> {
        let (group, pods) = (self.group(id)?, self.pods_of(id));
        // A pod that is still to move here would have the group made again at once.
        if pods.iter().any(|pod| self.is_member(id, pod)) {
            return None;
        }
        let owner = group.owner.as_ref()?;
        // A workload that is not watched counts as ended, until the live read says otherwise.
        let owner = if workload_kind(owner).is_some() {
            OwnerState::of_workload(self.workload(id, owner).as_deref(), owner)
        } else if owner.is(PODS.resource) {
            OwnerState::of_pod(self.pods.get(&id.key_of(owner)).as_deref(), owner)
        } else {
            OwnerState::UNREAD
        };
        let usage = Usage { id: id.clone(), group, owner, pods, queue: QueueState::Unknown };
        usage.deletion().map(|_| usage)
    }
}
