//! The cached pods, groups and workloads, with the lookups that the controller needs.
//!
//! The caches may be out of date, and do not contain the pods of other schedulers.

use std::sync::Arc;

use controllers_framework::Setup;
use shared_informers::{
    Index, ObjectKey, Owner, Resource, Scope, Store, Subscription,
    records::{Pod, PodGroup, Workload},
};
use tracing::debug;

use super::{
    membership::{GroupId, Schedulers, WORKLOADS, is_across_jobs, named_group, workload_kind},
    missing_groups::awaited_by,
    queues::QueueState,
    situation::JobSet,
    usage::{OwnerState, Usage},
};
use crate::kinds::{JOB_SETS, JOBS, POD_GROUPS, PODS, keys};

pub(super) struct Stores {
    schedulers: Schedulers,
    pods: Store<Pod>,
    pods_by_home: Index<Pod, GroupId>,
    visitors: Index<Pod, GroupId>,
    pods_by_awaited_group: Index<Pod, ObjectKey>,
    groups: Store<PodGroup>,
    /// The groups that have lost their JobSet, by namespace and [`keys::SHARED_BY`].
    orphaned_groups: Index<PodGroup, ObjectKey>,
    workloads: Vec<(&'static Resource, Store<Workload>)>,
    /// Indexes the Jobs of JobSets. If any owner type is listed, it indexes every owned workload.
    workloads_by_owner: Vec<Index<Workload, GroupId>>,
}

impl Stores {
    /// `watched` has the plural names of the workloads that get a store.
    pub(super) fn new(
        setup: &mut Setup<'_>,
        schedulers: Schedulers,
        watched: &[String],
        has_listed_owners: bool,
    ) -> Self {
        let pods = setup.filtered_store(PODS, Scope::All, schedulers.filter());
        let mut workloads = Vec::new();
        for kind in WORKLOADS {
            setup.permit(kind.resource, &["get"]);
            if watched.iter().any(|plural| plural == kind.resource.plural) {
                workloads.push((kind.resource, setup.store(kind)));
            }
        }
        let groups = setup.store(POD_GROUPS);
        let owner_of = move |workload: &Workload| {
            let owner = workload.owner.as_ref().filter(|it| has_listed_owners || it.is(JOB_SETS));
            Some(GroupId::above(&workload.meta, owner?))
        };
        Self {
            workloads_by_owner: workloads.iter().map(|(_, store)| store.index(owner_of)).collect(),
            schedulers,
            pods_by_home: pods.index(|pod| Some(GroupId::home_of(pod))),
            visitors: pods.index(GroupId::visited_by),
            pods_by_awaited_group: pods.index(awaited_by),
            pods,
            orphaned_groups: groups.index(|group| {
                let set =
                    group.annotations.get(keys::SHARED_BY).filter(|_| group.owner.is_none())?;
                Some(ObjectKey::new(group.meta.key.namespace.clone(), set.clone()))
            }),
            groups,
            workloads,
        }
    }

    /// Calls `look_at` for each group that exists or should exist, and afterwards for each group
    /// that a change affects.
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
            let (add, pods, groups) =
                (look_at.clone(), self.pods_by_home.clone(), self.groups.clone());
            store.subscribe(move |update| {
                for workload in update.records() {
                    // Most workloads belong to other schedulers, and have neither.
                    let id = GroupId::owned_by(&workload.meta);
                    if groups.get(&id.key()).is_some() || !pods.get(&id).is_empty() {
                        add(id);
                    }
                    job_set_of(workload).inspect(|set| add(GroupId::above(&workload.meta, set)));
                }
            })
        });
        workloads.chain([pods, groups]).collect()
    }

    /// Calls `look_at` for a group that a pod [waits for](awaited_by), when the pod changes or the
    /// group is deleted.
    pub(super) fn subscribe_to_awaited(
        &self,
        look_at: impl Fn(ObjectKey) + Clone + Send + Sync + 'static,
    ) -> [Subscription; 2] {
        let add = look_at.clone();
        let pods = self.pods.subscribe(move |update| {
            update.records().filter_map(awaited_by).for_each(&add);
        });
        let waiting = self.pods_by_awaited_group.clone();
        let groups = self.groups.subscribe(move |update| {
            if update.new.is_none() && !waiting.get(update.key).is_empty() {
                look_at(update.key.clone());
            }
        });
        [pods, groups]
    }

    /// Returns the pods that wait for this group, or none if the group exists or this controller
    /// will create it.
    pub(super) fn pods_that_miss(&self, key: &ObjectKey) -> Vec<Arc<Pod>> {
        let is_ours = |id: GroupId| {
            self.jobs_of_set(&id).next().is_some()
                || self.pods_by_home.get(&id).iter().any(|pod| self.is_member(&id, pod))
        };
        if self.groups.get(key).is_some()
            || GroupId::parse(&key.namespace, &key.name).is_some_and(is_ours)
        {
            return Vec::new();
        }
        self.pods_by_awaited_group.get(key)
    }

    pub(super) fn group(&self, id: &GroupId) -> Option<Arc<PodGroup>> {
        self.groups.get(&id.key())
    }

    /// Returns the group that a workload's new pod may join at admission.
    ///
    /// That is the workload's own group, or else its JobSet's shared group if that is running. A
    /// shared group that is still waiting must first get the pod's topology limit and resources.
    pub(super) fn group_for(&self, id: &GroupId, owner: &Owner) -> Option<Arc<PodGroup>> {
        self.group(id).or_else(|| {
            let job = self.workload(id, owner)?;
            let shared = self.group(&GroupId::above(&job.meta, job_set_of(&job)?))?;
            (shared.started && !self.is_apart(&job)).then_some(shared)
        })
    }

    /// Returns the shared group that an orphaned Job of a JobSet belongs in.
    ///
    /// The Job may have no pod left that names the group, so the pods' JobSet label is used too.
    /// The other Jobs cannot fill the gang without this Job.
    pub(super) fn group_of_former_job_set(&self, job: &Workload) -> Option<GroupId> {
        if job.meta.resource != JOBS.resource || job_set_of(job).is_some() {
            return None;
        }
        let pods = self.pods_by_home.get(&GroupId::owned_by(&job.meta));
        let set = pods.iter().find_map(|pod| pod.labels.get(keys::JOB_SET_NAME));
        let set =
            set.filter(|_| !self.is_apart(job)).map(|name| format!("{}/{name}", JOB_SETS.kind));
        let namespace = &job.meta.key.namespace;
        let orphans =
            set.map(|set| self.orphaned_groups.get(&ObjectKey::new(namespace.clone(), set)));
        let orphans =
            orphans.iter().flatten().filter_map(|it| GroupId::parse(namespace, it.meta.name()));
        pods.iter().filter_map(|pod| GroupId::visited_by(pod)).chain(orphans).find(|id| {
            self.group(id).is_some_and(|group| is_across_jobs(&group) && !group.meta.terminating)
        })
    }

    pub(super) fn pod(&self, key: &ObjectKey) -> Option<Arc<Pod>> {
        self.pods.get(key)
    }

    pub(super) fn pods_without_group(&self) -> usize {
        if !self.groups.status().state().is_synced() {
            return 0;
        }
        let has_group = |pod: &Pod| {
            let key = |name| ObjectKey { namespace: pod.meta.key.namespace.clone(), name };
            named_group(pod).is_some_and(|name| self.groups.get(&key(name.clone())).is_some())
        };
        let waits = |pod: &Pod| pod.is_live() && pod.node_name.is_none();
        self.pods.all().iter().filter(|pod| waits(pod) && !has_group(pod)).count()
    }

    /// Returns the groups that this owner's workloads and pods would own. A pod is included only if
    /// it owns a workload or a pod itself.
    pub(super) fn children(&self, id: &GroupId) -> Vec<GroupId> {
        let pods = self.pods_by_home.get(id).into_iter().map(|pod| GroupId::owned_by(&pod.meta));
        let owns = |pod: &GroupId| {
            pod != id
                && (self.workloads_of(pod).next().is_some()
                    || !self.pods_by_home.get(pod).is_empty())
        };
        let workloads = self.workloads_of(id).map(|workload| GroupId::owned_by(&workload.meta));
        workloads.chain(pods.filter(owns)).collect()
    }

    fn workloads_of(&self, id: &GroupId) -> impl Iterator<Item = Arc<Workload>> {
        self.workloads_by_owner.iter().flat_map(|index| index.get(id))
    }

    /// Returns all workloads with the same type and owner as `workload`, including itself.
    pub(super) fn siblings(&self, workload: &Workload) -> Vec<Arc<Workload>> {
        let stores = self.workloads.iter().filter(|(it, _)| *it == workload.meta.resource);
        let all = stores.flat_map(|(_, store)| store.all());
        all.filter(|other| other.owner == workload.owner).collect()
    }

    /// The JobSet that would own this group.
    pub(super) fn job_set(&self, id: &GroupId) -> Option<JobSet> {
        JobSet::new(self.jobs_of_set(id).collect(), self.group(id).is_some(), |job| {
            self.is_apart(job)
        })
    }

    fn jobs_of_set(&self, id: &GroupId) -> impl Iterator<Item = Arc<Workload>> {
        self.workloads_of(id).filter(|workload| job_set_of(workload).is_some())
    }

    /// Whether a Job has its own group, or has a live pod for which that group will be recreated.
    fn is_apart(&self, job: &Workload) -> bool {
        let home = GroupId::owned_by(&job.meta);
        self.group(&home).is_some()
            || self.pods_by_home.get(&home).iter().any(|pod| pod.is_live() && home.is_named_by(pod))
    }

    /// The live pods of a JobSet's Jobs that are in its group, or are free to join it.
    pub(super) fn members_across_jobs(&self, id: &GroupId) -> Vec<Arc<Pod>> {
        let mut members = Vec::new();
        for job in self.jobs_of_set(id) {
            let pods = self.pods_by_home.get(&GroupId::owned_by(&job.meta));
            let is_free = !self.is_apart(&job);
            members.extend(pods.into_iter().filter(|pod| {
                pod.is_live() && (id.is_named_by(pod) || (is_free && named_group(pod).is_none()))
            }));
        }
        members
    }

    /// Returns the cached pods, in any phase, that have the group's owner or name the group.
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

    /// Returns the owner from the cache, if it is a workload of a watched type and exists.
    pub(super) fn workload(&self, id: &GroupId, owner: &Owner) -> Option<Arc<Workload>> {
        let (_, store) = self.workloads.iter().find(|(resource, _)| owner.is(resource))?;
        store.get(&id.key_of(owner)).filter(|workload| workload.meta.uid == id.uid)
    }

    /// Returns the group's cached usage if the caches show no reason to keep the group.
    pub(super) fn unused(&self, id: &GroupId) -> Option<Usage> {
        let (group, pods) = (self.group(id)?, self.pods_of(id));
        // If a pod is about to move into the group, a deleted group would be recreated at once.
        if pods.iter().any(|pod| self.is_member(id, pod))
            || !self.members_across_jobs(id).is_empty()
        {
            return None;
        }
        let owner = group.owner.as_ref()?;
        // An unwatched workload counts as ended here. The sweeper reads it before any deletion.
        let owner = if workload_kind(owner).is_some() {
            OwnerState::of_workload(self.workload(id, owner).as_deref(), owner)
        } else if owner.is(PODS.resource) {
            OwnerState::of_pod(self.pods.get(&id.key_of(owner)).as_deref(), owner)
        } else if owner.is(JOB_SETS) {
            let jobs = self.jobs_of_set(id);
            let jobs = jobs.filter(|job| !job.meta.terminating && !self.is_apart(job));
            OwnerState::MayGoOn {
                wanted_pods: jobs.map(|job| job.wanted_pods).fold(0, u32::saturating_add),
            }
        } else {
            OwnerState::UNREAD
        };
        let usage = Usage { id: id.clone(), group, owner, pods, queue: QueueState::Unknown };
        usage.deletion().map(|_| usage)
    }
}

pub(super) fn job_set_of(workload: &Workload) -> Option<&Arc<Owner>> {
    workload.owner.as_ref().filter(|it| workload.meta.resource == JOBS.resource && it.is(JOB_SETS))
}
