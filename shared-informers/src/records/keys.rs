//! The labels and annotations that records keep for a reader who declares none.
//!
//! This list is closed. A controller names its own keys, and declares them with
//! [`Kind::keeping`](crate::Kind::keeping).

/// On a pod: its PodGroup.
pub const GROUP_NAME: &str = "scheduling.k8s.io/group-name";
/// On a workload: the size of its gang.
pub const GROUP_MIN_MEMBER: &str = "scheduling.volcano.sh/group-min-member";
/// On a pod or workload: its Volcano queue.
pub const QUEUE_NAME: &str = "scheduling.volcano.sh/queue-name";
/// The annotations that a PodGroup inherits from a workload start with this.
pub const VOLCANO_PREFIX: &str = "volcano.sh/";
/// A pod's label and annotation, copied to its group.
pub const PREEMPTABLE: &str = "volcano.sh/preemptable";
/// A pod's label and annotation, copied to its group.
pub const COOLDOWN_TIME: &str = "volcano.sh/cooldown-time";
/// A pod's annotation, copied to its group.
pub const REVOCABLE_ZONE: &str = "volcano.sh/revocable-zone";
/// A pod's annotation, copied to its group.
pub const JDB_MIN_AVAILABLE: &str = "volcano.sh/jdb-min-available";
/// A pod's annotation, copied to its group unless it has [`JDB_MIN_AVAILABLE`].
pub const JDB_MAX_UNAVAILABLE: &str = "volcano.sh/jdb-max-unavailable";
/// On a pod: `hard` or `soft`.
pub const TOPOLOGY_MODE: &str = "volcano.sh/network-topology-mode";
/// On a pod: the highest tier that its gang may span.
pub const TOPOLOGY_HIGHEST_TIER: &str = "volcano.sh/network-topology-highest-tier";
/// A pod's label: its StatefulSet's revision.
pub const REVISION_HASH: &str = "controller-revision-hash";
/// In a ConfigMap: the HyperNode discovery configuration.
pub const DISCOVERY_CONFIG: &str = "volcano-controller.conf";
/// On a HyperNode: the Nodes that recent layouts of its source have taken a tier from.
pub const DROPPED_NODES: &str = "controller-manager.internal/dropped-nodes";

/// On a Node: the addresses that its kubelet was given with `--node-ip`.
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
/// On a Node: the labels that this manager set from the inventory, with their values.
pub const INVENTORY_LABELS: &str = "controller-manager.internal/inventory-labels";

/// On a Lease: a peer renewed it.
pub const DELEGATE_HEARTBEAT: &str = "openyurt.io/delegate-heartbeat";
/// On a Node: autonomous without limit.
pub const NODE_AUTONOMY: &str = "node.beta.openyurt.io/autonomy";
/// On a Node: the older spelling of [`NODE_AUTONOMY`].
pub const NODE_BINDING: &str = "apps.openyurt.io/binding";
/// On a Node: autonomous for a duration.
pub const NODE_AUTONOMY_DURATION: &str = "node.openyurt.io/autonomy-duration";
/// On a pod: `node` or `pool`.
pub const POD_AUTONOMY: &str = "apps.openyurt.io/autonomy";
/// On a pod: how long it tolerated a node that is not ready, before autonomy.
pub const ORIGINAL_NOT_READY: &str = "apps.openyurt.io/original-not-ready-toleration-duration";
/// On a pod: how long it tolerated an unreachable node, before autonomy.
pub const ORIGINAL_UNREACHABLE: &str = "apps.openyurt.io/original-unreachable-toleration-duration";
/// On a pod: it mirrors a static pod.
pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";

/// On a Node: its Machine's name.
pub const MACHINE_NAME: &str = "cluster.x-k8s.io/machine";
/// On a Node: its Machine's namespace.
pub const MACHINE_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
/// A Machine's annotation, and a Node's label.
pub const NODE_POOL: &str = "hypershift.openshift.io/nodePool";
/// On a Machine: its Node's taints, as JSON.
pub const NODE_POOL_TAINTS: &str = "hypershift.openshift.io/nodePoolTaints";
/// A Machine's labels that start with this are meant for its Node.
pub const MANAGED_LABEL_PREFIX: &str = "managed.hypershift.openshift.io.";
/// On a Node: its Machine's labels and taints have been applied.
pub const LABELS_SYNCED: &str = "hypershift.openshift.io/labelsSynced";
/// On a Node: the labels and taints that this manager took from its Machine.
pub const NODE_POOL_APPLIED: &str = "controller-manager.internal/nodepool-applied";
