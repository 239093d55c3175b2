//! Which group a pod belongs to.

use std::{fmt, sync::Arc};

use shared_informers::{
    Filter, Kind, Meta, ObjectKey, Owner, Resource, Text,
    records::{Pod, PodGroup, Workload},
};

use crate::kinds::{DAEMON_SETS, JOBS, REPLICA_SETS, STATEFUL_SETS, keys};

const NAME_PREFIX: &str = "podgroup-";

/// Volcano Jobs, whose groups the job controller manages. Such a group is named `<job>-<uid>`, so a
/// Job called `podgroup` has a group whose name looks like one of this controller's.
pub(super) const VOLCANO_JOBS: Resource =
    Resource::new("batch.volcano.sh", "v1alpha1", "Job", "jobs");

/// The owners that have one pod template, and that a group inherits from.
pub(super) const WORKLOADS: [Kind<Workload>; 4] = [REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS, JOBS];

pub(super) fn workload_kind(owner: &Owner) -> Option<Kind<Workload>> {
    WORKLOADS.into_iter().find(|kind| owner.is(kind.resource))
}

#[derive(Clone)]
pub(super) struct Schedulers(Arc<[String]>);

impl Schedulers {
    pub(super) fn new(names: &[String]) -> Self {
        Self(
            names
                .iter()
                .map(|name| name.trim().to_owned())
                .filter(|name| !name.is_empty())
                .collect(),
        )
    }

    pub(super) fn names(&self) -> &[String] {
        &self.0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a filter for the pods of these schedulers, except finished pods of Volcano Jobs.
    pub(super) fn filter(&self) -> Filter<Pod> {
        let filter = Filter::<Pod>::all().field_in("spec.schedulerName", self.0.iter());
        filter.matching_fn(|pod| !(pod.finished && is_volcanos(pod)))
    }

    pub(super) fn place(&self, pod: &Pod) -> bool {
        self.0.iter().any(|name| pod.scheduler_name == name.as_str())
    }
}

/// The group `podgroup-<uid>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct GroupId {
    pub(super) namespace: Text,
    pub(super) uid: Text,
}

impl GroupId {
    /// The group that an object would own.
    pub(super) fn owned_by(owner: &Meta) -> Self {
        Self { namespace: owner.key.namespace.clone(), uid: owner.uid.clone() }
    }

    /// Returns the pod's home: the group of its controlling owner, or its own if it has no owner.
    pub(super) fn home_of(pod: &Pod) -> Self {
        let uid = pod.owner.as_ref().map_or(&pod.meta.uid, |owner| &owner.uid);
        Self { namespace: pod.meta.key.namespace.clone(), uid: uid.clone() }
    }

    /// The group that an object's owner would own.
    pub(super) fn above(object: &Meta, owner: &Owner) -> Self {
        Self { namespace: object.key.namespace.clone(), uid: owner.uid.clone() }
    }

    pub(super) fn parse(namespace: &Text, name: &str) -> Option<Self> {
        Some(Self { namespace: namespace.clone(), uid: name.strip_prefix(NAME_PREFIX)?.into() })
    }

    /// The `podgroup-<uid>` that a pod names, if that is not its home.
    pub(super) fn visited_by(pod: &Pod) -> Option<Self> {
        let named = Self::parse(&pod.meta.key.namespace, named_group(pod)?)?;
        (named != Self::home_of(pod)).then_some(named)
    }

    /// Returns the groups that a pod affects: its home, and any other `podgroup-<uid>` that it
    /// names.
    pub(super) fn all_of(pod: &Pod) -> impl Iterator<Item = Self> + use<> {
        Self::visited_by(pod).into_iter().chain([Self::home_of(pod)])
    }

    pub(super) fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.clone(), format!("{NAME_PREFIX}{}", self.uid))
    }

    /// The key of the group's owner.
    pub(super) fn key_of(&self, owner: &Owner) -> ObjectKey {
        ObjectKey::new(self.namespace.clone(), owner.name.clone())
    }

    pub(super) fn is_home_of(&self, pod: &Pod) -> bool {
        *self == Self::home_of(pod)
    }

    pub(super) fn is_named_by(&self, pod: &Pod) -> bool {
        named_group(pod).and_then(|name| name.strip_prefix(NAME_PREFIX)) == Some(&self.uid)
    }

    /// Whether the pod names the group and has a node.
    pub(super) fn is_started_by(&self, pod: &Pod) -> bool {
        pod.node_name.is_some() && self.is_named_by(pod)
    }

    /// Whether a pod whose home is this group belongs in it. A pod that names another group does
    /// not, unless it was adopted.
    pub(super) fn claims(
        &self,
        pod: &Pod,
        group_at: impl Fn(&ObjectKey) -> Option<Arc<PodGroup>>,
    ) -> bool {
        let was_adopted = || {
            let former = Self::visited_by(pod).filter(|former| looks_like_uid(&former.uid));
            let former = former.and_then(|former| group_at(&former.key()));
            pod.owner.is_some() && former.is_some_and(|group| is_left_behind(&group))
        };
        named_group(pod).is_none()
            || (!is_volcanos(pod) && (self.is_named_by(pod) || was_adopted()))
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().fmt(f)
    }
}

pub(super) fn named_group(pod: &Pod) -> Option<&Text> {
    pod.annotations.get(keys::GROUP_NAME).filter(|name| !name.is_empty())
}

pub(super) fn is_volcanos(pod: &Pod) -> bool {
    pod.owner.as_ref().is_some_and(|owner| owner.is(&VOLCANO_JOBS))
}

/// Whether this is a JobSet's shared group. The JobSet may have been deleted since.
pub(super) fn is_across_jobs(group: &PodGroup) -> bool {
    group.annotations.get(keys::SHARED_BY).is_some()
}

/// Whether the group has lost its owner, which means that a pod with another owner was adopted.
///
/// Shared groups are excluded, because their pods were always owned by Jobs and not by the JobSet.
pub(super) fn is_left_behind(group: &PodGroup) -> bool {
    group.owner.is_none() && !is_across_jobs(group)
}

/// Distinguishes generated names from a user's `podgroup-training`, which has no owner either but
/// must keep its pods.
fn looks_like_uid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|c| c == b'-' || c.is_ascii_hexdigit())
}
