//! All that the controllers know of a cloud.

use std::collections::BTreeMap;

use async_trait::async_trait;
use controllers_framework::Setup;
use shared_informers::{
    Text,
    records::{Address, Node},
};

pub(super) const REGION_LABEL: &str = "topology.kubernetes.io/region";

#[async_trait]
pub(super) trait Provider: Send + Sync {
    /// Declares what the controllers must wait for.
    fn initialize(&self, _: &mut Setup<'_>) {}

    /// One answer per query, in order, from as few calls as the cloud allows. It always ends.
    async fn look_up(&self, queries: &[Query], purpose: Purpose) -> Vec<Lookup>;

    /// Changes when answers are known to have changed, so that waiting Nodes are retried at once.
    fn revision(&self) -> u64 {
        0
    }

    /// Whether people edit its labels, so that initialised Nodes must follow them.
    fn has_editable_labels(&self) -> bool {
        false
    }

    /// The provider ID that goes with a Node's name, if that is known without a call.
    fn id_for_name(&self, _name: &str) -> Option<String> {
        None
    }
}

/// A Node, to be found by its provider ID if it has one, and otherwise by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
pub(super) enum Purpose {
    /// The answer must have all [`Instance::labels`].
    Initialize,
    /// The answer may cost a Node its addresses or its existence, so it must be current. Labels
    /// that take more calls are left out.
    Monitor,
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
