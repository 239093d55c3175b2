//! Which group a pod belongs to.

use std::{fmt, sync::Arc};

use shared_informers::{
    Kind, Meta, ObjectKey, Owner, Text,
    records::{DAEMON_SETS, JOBS, Pod, PodGroup, REPLICA_SETS, STATEFUL_SETS, Workload, keys},
};

const NAME_PREFIX: &str = "podgroup-";

/// The owners that a group inherits from.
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

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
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

    /// The group of a pod's controlling owner, or of the pod itself.
    pub(super) fn home_of(pod: &Pod) -> Self {
        let uid = pod.owner.as_ref().map_or(&pod.meta.uid, |owner| &owner.uid);
        Self { namespace: pod.meta.key.namespace.clone(), uid: uid.clone() }
    }

    pub(super) fn parse(namespace: &Text, name: &str) -> Option<Self> {
        Some(Self { namespace: namespace.clone(), uid: name.strip_prefix(NAME_PREFIX)?.into() })
    }

    /// The `podgroup-<uid>` that a pod names, if that is not its home.
    pub(super) fn visited_by(pod: &Pod) -> Option<Self> {
        let named = Self::parse(&pod.meta.key.namespace, named_group(pod)?)?;
        (named != Self::home_of(pod)).then_some(named)
    }

    pub(super) fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.clone(), format!("{NAME_PREFIX}{}", self.uid))
    }

    pub(super) fn is_named_by(&self, pod: &Pod) -> bool {
        named_group(pod).and_then(|name| name.strip_prefix(NAME_PREFIX)) == Some(&self.uid)
    }

    /// Whether a pod whose home this is has not chosen another group.
    pub(super) fn claims(
        &self,
        pod: &Pod,
        group_at: impl Fn(&ObjectKey) -> Option<Arc<PodGroup>>,
    ) -> bool {
        let was_adopted = || {
            let former = Self::visited_by(pod).filter(|former| looks_like_uid(&former.uid));
            let former = former.and_then(|former| group_at(&former.key()));
            pod.owner.is_some() && former.is_some_and(|group| group.owner.is_none())
        };
        named_group(pod).is_none() || self.is_named_by(pod) || was_adopted()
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

/// A hand-written `podgroup-training` has no owner either, and its pods must stay in it.
fn looks_like_uid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|c| c == b'-' || c.is_ascii_hexdigit())
}
