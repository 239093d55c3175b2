//! Compact records of common Kubernetes and Volcano objects, and their resource types.
//!
//! Each record is decoded through private structs that name only the fields to keep. The rest of
//! the object is skipped without being allocated.

mod condition;
mod config_map;
mod defaults;
mod hypernode;
#[deprecated(note = "name the key in your controller, and declare it with `Kind::keeping`")]
pub mod keys;
mod lease;
mod machine;
mod node;
mod pod;
mod pod_group;
mod progress;
mod queue;
mod requests;
mod usage;
mod workload;

pub use config_map::{CONFIG_MAPS, ConfigMap};
pub use hypernode::{Condition, HYPER_NODES, HyperNode, Member, MemberKind, Selector};
pub use lease::{LEASES, Lease};
pub use machine::{MACHINES, Machine};
pub use node::{Address, NODES, Node, Readiness, Taint};
pub use pod::{PODS, Pod, PodReadiness, TaintEviction, Toleration};
pub use pod_group::{FieldOwner, NetworkTopology, POD_GROUPS, PodGroup};
pub use progress::{Deletion, Exit, PodPhase, Progress};
pub use queue::{QUEUES, Queue};
pub use requests::{least_requests, least_requests_by_task, requests};
pub use usage::is_extended_resource;
pub use workload::{DAEMON_SETS, JOBS, REPLICA_SETS, STATEFUL_SETS, Workload};
