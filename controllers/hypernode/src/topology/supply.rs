//! How much of one extended resource each HyperNode has.

use controllers_framework::input::names::is_label_key;
use serde::Serialize;
use shared_informers::records::{Pod, is_extended_resource};

use crate::{
    capacity::{Capacity, total},
    hierarchy::Hierarchy,
};

pub(super) struct Supply {
    pub(super) resource: String,
    /// The amounts of each HyperNode, in the order of the hierarchy.
    pub(super) by_hypernode: Vec<Amounts>,
    /// The amounts of all Nodes, including those in no HyperNode.
    pub(super) in_all: Amounts,
}

/// Amounts of an extended resource, which Kubernetes requires to be whole numbers.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Amounts {
    pub(super) total: u64,
    pub(super) free: u64,
}

impl Supply {
    pub(super) fn new(
        resource: &str,
        hierarchy: &Hierarchy,
        capacity: &Capacity,
        pods: &[Pod],
    ) -> Self {
        let free = capacity.free(pods, None);
        let amounts = |nodes: Vec<usize>| {
            let sum = |by_node| total(by_node, &nodes, resource).to_u64().unwrap_or(u64::MAX);
            Amounts { total: sum(&capacity.allocatable), free: sum(&free) }
        };
        Self {
            resource: resource.into(),
            by_hypernode: (0..hierarchy.0.len())
                .map(|at| amounts(hierarchy.nodes_below(at)))
                .collect(),
            in_all: amounts((0..capacity.nodes.len()).collect()),
        }
    }
}

pub(super) fn extended_resource(name: &str) -> Result<String, &'static str> {
    let is_valid = is_extended_resource(name) && is_label_key(name);
    is_valid.then(|| name.into()).ok_or("expected an extended resource, such as amd.com/gpu")
}
