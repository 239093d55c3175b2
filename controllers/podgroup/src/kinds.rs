//! The resource types that this controller reads, and the fields that it caches for each.

use shared_informers::{
    Fields, Kind, Resource,
    records::{self, Pod, PodGroup, Workload},
};

/// The labels and annotations that are read or written.
pub(crate) mod keys {
    /// On a pod: its PodGroup.
    pub(crate) const GROUP_NAME: &str = "scheduling.k8s.io/group-name";
    /// On a workload: the size of its gang.
    pub(crate) const GROUP_MIN_MEMBER: &str = "scheduling.volcano.sh/group-min-member";
    /// On a pod or workload: its Volcano queue.
    pub(crate) const QUEUE_NAME: &str = "scheduling.volcano.sh/queue-name";
    /// The annotations that a PodGroup inherits from a workload start with this.
    pub(crate) const VOLCANO_PREFIX: &str = "volcano.sh/";
    /// A pod's label and annotation, copied to its group.
    pub(crate) const PREEMPTABLE: &str = "volcano.sh/preemptable";
    /// A pod's label and annotation, copied to its group.
    pub(crate) const COOLDOWN_TIME: &str = "volcano.sh/cooldown-time";
    /// A pod's annotation, copied to its group.
    pub(crate) const REVOCABLE_ZONE: &str = "volcano.sh/revocable-zone";
    /// A pod's annotation, copied to its group.
    pub(crate) const JDB_MIN_AVAILABLE: &str = "volcano.sh/jdb-min-available";
    /// A pod's annotation, copied to its group unless it has [`JDB_MIN_AVAILABLE`].
    pub(crate) const JDB_MAX_UNAVAILABLE: &str = "volcano.sh/jdb-max-unavailable";
    /// On a pod: `hard` or `soft`.
    pub(crate) const TOPOLOGY_MODE: &str = "volcano.sh/network-topology-mode";
    /// On a pod: the highest tier that its gang may span.
    pub(crate) const TOPOLOGY_HIGHEST_TIER: &str = "volcano.sh/network-topology-highest-tier";
    /// A pod's label: its StatefulSet's revision.
    pub(crate) const REVISION_HASH: &str = "controller-revision-hash";
    /// On a group: the highest listed owner that the group inherited from, as `Kind/name`.
    pub(crate) const INHERITED_FROM: &str = "controller-manager.internal/inherited-from";
    /// On a pod: the JobSet that its Job was made for.
    pub(crate) const JOB_SET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
    /// On a JobSet's shared group: `JobSet/name`. Unlike the owner reference, it survives
    /// orphaning.
    pub(crate) const SHARED_BY: &str = "controller-manager.internal/shared-by";
    /// On a ReplicaSet: its Deployment's replicas.
    pub(crate) const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
    /// On a ReplicaSet: its Deployment's replicas plus the surge.
    pub(crate) const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
    /// On a ReplicaSet: its revision. The Deployment's current template has the highest one.
    pub(crate) const REVISION: &str = "deployment.kubernetes.io/revision";
}

const UNDER_VOLCANO_PREFIX: &str = "volcano.sh/*";

pub(crate) const PODS: Kind<Pod> = records::PODS.keeping(
    Fields::NONE
        .labels(&[keys::JOB_SET_NAME, keys::PREEMPTABLE, keys::COOLDOWN_TIME, keys::REVISION_HASH])
        .annotations(&[
            keys::GROUP_NAME,
            keys::GROUP_MIN_MEMBER,
            keys::QUEUE_NAME,
            keys::PREEMPTABLE,
            keys::COOLDOWN_TIME,
            keys::REVOCABLE_ZONE,
            keys::JDB_MIN_AVAILABLE,
            keys::JDB_MAX_UNAVAILABLE,
            keys::TOPOLOGY_MODE,
            keys::TOPOLOGY_HIGHEST_TIER,
        ])
        .costly(&[Pod::USAGE]),
);

pub(crate) const POD_GROUPS: Kind<PodGroup> =
    records::POD_GROUPS.keeping(Fields::NONE.labels(&[UNDER_VOLCANO_PREFIX]).annotations(&[
        UNDER_VOLCANO_PREFIX,
        keys::INHERITED_FROM,
        keys::SHARED_BY,
    ]));

pub(crate) const OF_OWNERS: Fields = Fields::NONE.annotations(&[
    UNDER_VOLCANO_PREFIX,
    keys::GROUP_MIN_MEMBER,
    keys::QUEUE_NAME,
    keys::GROUP_NAME,
    keys::DESIRED_REPLICAS,
    keys::MAX_REPLICAS,
    keys::REVISION,
]);
pub(crate) const REPLICA_SETS: Kind<Workload> = records::REPLICA_SETS.keeping(OF_OWNERS);
pub(crate) const STATEFUL_SETS: Kind<Workload> = records::STATEFUL_SETS.keeping(OF_OWNERS);
pub(crate) const DAEMON_SETS: Kind<Workload> = records::DAEMON_SETS.keeping(OF_OWNERS);
pub(crate) const JOBS: Kind<Workload> = records::JOBS.keeping(OF_OWNERS);

// These types appear in owner references. The controller reads their objects only if they are in
// `--podgroup-owner-kinds`.
pub(crate) const DEPLOYMENTS: &Resource = &Resource::new("apps", "v1", "Deployment", "deployments");
pub(crate) const CRON_JOBS: &Resource = &Resource::new("batch", "v1", "CronJob", "cronjobs");
pub(crate) const JOB_SETS: &Resource =
    &Resource::new("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets");
