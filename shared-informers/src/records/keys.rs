//! The label and annotation keys that records keep for a reader that declares none.
//!
//! No keys are added to this list. A controller defines its own keys, and declares them with
//! [`Kind::keeping`](crate::Kind::keeping).

/// The pod annotation that names the pod's PodGroup.
pub const GROUP_NAME: &str = "scheduling.k8s.io/group-name";
/// The workload annotation that sets the size of its gang.
pub const GROUP_MIN_MEMBER: &str = "scheduling.volcano.sh/group-min-member";
/// The pod or workload annotation that names its Volcano queue.
pub const QUEUE_NAME: &str = "scheduling.volcano.sh/queue-name";
/// The prefix of the annotations that a PodGroup inherits from a workload.
pub const VOLCANO_PREFIX: &str = "volcano.sh/";
/// A pod label and annotation that is copied to the pod's PodGroup.
pub const PREEMPTABLE: &str = "volcano.sh/preemptable";
/// A pod label and annotation that is copied to the pod's PodGroup.
pub const COOLDOWN_TIME: &str = "volcano.sh/cooldown-time";
/// A pod annotation that is copied to the pod's PodGroup.
pub const REVOCABLE_ZONE: &str = "volcano.sh/revocable-zone";
/// A pod annotation that is copied to the pod's PodGroup.
pub const JDB_MIN_AVAILABLE: &str = "volcano.sh/jdb-min-available";
/// A pod annotation that is copied to the pod's PodGroup unless the pod has [`JDB_MIN_AVAILABLE`].
pub const JDB_MAX_UNAVAILABLE: &str = "volcano.sh/jdb-max-unavailable";
/// The pod annotation that sets the network topology mode, `hard` or `soft`.
pub const TOPOLOGY_MODE: &str = "volcano.sh/network-topology-mode";
/// The pod annotation that sets the highest network tier that the pod's gang may span.
pub const TOPOLOGY_HIGHEST_TIER: &str = "volcano.sh/network-topology-highest-tier";
/// The pod label that holds the revision of the pod's StatefulSet.
pub const REVISION_HASH: &str = "controller-revision-hash";
/// The ConfigMap key that holds the HyperNode discovery configuration.
pub const DISCOVERY_CONFIG: &str = "volcano-controller.conf";
/// The HyperNode annotation that tracks the Nodes that recently lost a tier in discovery.
pub const DROPPED_NODES: &str = "controller-manager.internal/dropped-nodes";

/// The Node annotation that holds the addresses from the kubelet's `--node-ip`.
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
/// The Node annotation that holds the labels, with values, that were set from the inventory.
pub const INVENTORY_LABELS: &str = "controller-manager.internal/inventory-labels";

/// The Lease annotation that says that a peer node renewed the Lease.
pub const DELEGATE_HEARTBEAT: &str = "openyurt.io/delegate-heartbeat";
/// The Node annotation that makes the Node autonomous with no time limit.
pub const NODE_AUTONOMY: &str = "node.beta.openyurt.io/autonomy";
/// The older name of [`NODE_AUTONOMY`].
pub const NODE_BINDING: &str = "apps.openyurt.io/binding";
/// The Node annotation that makes the Node autonomous for a given duration.
pub const NODE_AUTONOMY_DURATION: &str = "node.openyurt.io/autonomy-duration";
/// The pod annotation that sets the pod's autonomy, `node` or `pool`.
pub const POD_AUTONOMY: &str = "apps.openyurt.io/autonomy";
/// The pod annotation that saves the pod's original toleration time for a node that is not ready.
pub const ORIGINAL_NOT_READY: &str = "apps.openyurt.io/original-not-ready-toleration-duration";
/// The pod annotation that saves the pod's original toleration time for an unreachable node.
pub const ORIGINAL_UNREACHABLE: &str = "apps.openyurt.io/original-unreachable-toleration-duration";
/// The pod annotation that marks the mirror of a static pod.
pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";

/// The Node annotation that names the Node's Machine.
pub const MACHINE_NAME: &str = "cluster.x-k8s.io/machine";
/// The Node annotation that names the namespace of the Node's Machine.
pub const MACHINE_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
/// The Machine annotation and Node label that names the NodePool.
pub const NODE_POOL: &str = "hypershift.openshift.io/nodePool";
/// The Machine annotation that holds the taints for its Node, as JSON.
pub const NODE_POOL_TAINTS: &str = "hypershift.openshift.io/nodePoolTaints";
/// The prefix of the Machine labels that are meant for its Node.
pub const MANAGED_LABEL_PREFIX: &str = "managed.hypershift.openshift.io.";
/// The Node annotation that says that the Machine's labels and taints have been applied.
pub const LABELS_SYNCED: &str = "hypershift.openshift.io/labelsSynced";
/// The Node annotation that holds the labels and taints that were copied from the Machine.
pub const NODE_POOL_APPLIED: &str = "controller-manager.internal/nodepool-applied";
