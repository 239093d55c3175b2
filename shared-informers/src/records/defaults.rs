//! The fields that each record keeps for a reader that declares none. External code relies on
//! exactly these sets, so they never change. The built-in controllers do not use them.
#![allow(deprecated, reason = "the defaults are defined by the deprecated keys")]

use super::{Node, Pod, keys::*};
use crate::Fields;

const VOLCANOS: &str = "volcano.sh/*";

pub(super) const POD: Fields = Fields::NONE
    .whole_labels(&[PREEMPTABLE, COOLDOWN_TIME, REVISION_HASH])
    .whole_annotations(&[
        GROUP_NAME,
        QUEUE_NAME,
        PREEMPTABLE,
        COOLDOWN_TIME,
        REVOCABLE_ZONE,
        JDB_MIN_AVAILABLE,
        JDB_MAX_UNAVAILABLE,
        TOPOLOGY_MODE,
        TOPOLOGY_HIGHEST_TIER,
        POD_AUTONOMY,
        ORIGINAL_NOT_READY,
        ORIGINAL_UNREACHABLE,
        MIRROR_POD,
    ])
    .costly(&[Pod::TOLERATIONS, Pod::USAGE]);

pub(super) const NODE: Fields = Fields::NONE
    .whole_labels(&["*"])
    .whole_annotations(&[
        PROVIDED_NODE_IP,
        INVENTORY_LABELS,
        NODE_AUTONOMY,
        NODE_BINDING,
        NODE_AUTONOMY_DURATION,
        MACHINE_NAME,
        MACHINE_NAMESPACE,
        LABELS_SYNCED,
        NODE_POOL_APPLIED,
    ])
    .costly(&[Node::ADDRESSES]);

pub(super) const WORKLOAD: Fields =
    Fields::NONE.whole_annotations(&[VOLCANOS, GROUP_MIN_MEMBER, QUEUE_NAME]);

pub(super) const POD_GROUP: Fields =
    Fields::NONE.whole_labels(&[VOLCANOS]).whole_annotations(&[VOLCANOS]);

pub(super) const MACHINE: Fields = Fields::NONE
    .whole_labels(&["managed.hypershift.openshift.io.*"])
    .whole_annotations(&[NODE_POOL, NODE_POOL_TAINTS]);

pub(super) const HYPER_NODE: Fields =
    Fields::NONE.whole_labels(&["*"]).whole_annotations(&[DROPPED_NODES]);

pub(super) const LEASE: Fields = Fields::NONE.whole_annotations(&[DELEGATE_HEARTBEAT]);

pub(super) const CONFIG_MAP: Fields = Fields::NONE.data(&[DISCOVERY_CONFIG]);
