//! All that the controllers know of a cloud.

use std::collections::BTreeMap;

use async_trait::async_trait;
use shared_informers::{
    Text,
    records::{Address, Node},
};

pub(super) const REGION_LABEL: &str = "topology.kubernetes.io/region";

#[async_trait]
pub(super) trait Provider: Send + Sync {
    /// One answer per query, in order, from as few calls as the cloud allows. It always ends.
    async fn look_up(&self, queries: &[Query], detail: Detail) -> Vec<Lookup>;

    /// Changes when answers are known to have changed, so that waiting Nodes are retried at once.
    async fn revision(&self) -> u64 {
        0
    }
}

/// A Node, to be found by its provider ID if it has one, and otherwise by name.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Query {
    pub(super) name: Text,
    pub(super) provider_id: Option<Text>,
    pub(super) region: Option<Text>,
}

impl From<&Node> for Query {
    fn from(node: &Node) -> Self {
        Self {
            name: node.meta.name().clone(),
            provider_id: node.provider_id.clone(),
            region: node.labels.get(REGION_LABEL).cloned(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    /// [`Instance::labels`] may be left out if they cost more calls.
    Basic,
    WithLabels,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Lookup {
    Running(Instance),
    Stopped(Instance),
    /// The provider knows the instance, and says that it is gone for good.
    Terminated,
    /// The provider does not know it, which a wrong account would also explain.
    NotFound,
    /// It is not this provider's to judge, for this reason.
    Unknown(&'static str),
    #[cfg_attr(not(any(feature = "aws", feature = "hetzner", test)), expect(dead_code))]
    Error(String),
}

impl Lookup {
    /// The instance, or why there is none to initialise a Node from.
    pub(super) fn instance(&self) -> Result<&Instance, String> {
        match self {
            Self::Running(instance) | Self::Stopped(instance) => Ok(instance),
            Self::Terminated => Err("its instance is terminated".into()),
            Self::NotFound => Err("the provider does not find its instance".into()),
            Self::Unknown(reason) => Err((*reason).into()),
            Self::Error(error) => Err(format!("the provider failed: {error}")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Instance {
    pub(super) provider_id: String,
    pub(super) instance_type: Option<String>,
    pub(super) zone: Option<String>,
    pub(super) region: Option<String>,
    pub(super) addresses: Vec<Address>,
    pub(super) labels: BTreeMap<String, String>,
}
