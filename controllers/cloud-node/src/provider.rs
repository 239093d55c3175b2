//! All that the controllers know of a cloud.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use controllers_framework::Setup;
use shared_informers::{
    Api, Text,
    records::{Address, Node, Readiness},
};

pub(super) const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// Knows the instances behind a cluster's Nodes. Only [`look_up`](Self::look_up) is required, and
/// any method that is added later will have a default.
///
/// Both controllers share one provider, and may call it at the same time from different runtimes.
/// A runtime ends when its controller loses the Lease, so keep nothing that needs a task which a
/// look-up spawned. A reqwest client is fine.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Declares stores, permissions or inputs that the provider needs. It is called once for each
    /// of the two controllers that is selected.
    fn initialize(&self, _setup: &mut Setup<'_>) {}

    /// The `explain` command calls this in place of [`initialize`](Self::initialize), since it has
    /// no stores and waits for no input. An error says why the provider cannot answer.
    async fn initialize_for_explain(&self, _api: &Api) -> anyhow::Result<()> {
        Ok(())
    }

    /// Gives one answer for each query, in the same order, from as few calls as the cloud allows.
    /// The queries may cover every Node of the cluster.
    ///
    /// If it gives another number of answers, panics or runs past its time limit, all its answers
    /// count as [`Lookup::Error`].
    async fn look_up(&self, queries: &[Query], purpose: Purpose) -> Vec<Lookup>;

    /// For a provider whose [`Lookup::NotFound`] may come from a cache. It is asked just before the
    /// Node is deleted for that, and returns whether the cloud itself says so now.
    async fn confirm_not_found(&self, _query: &Query) -> bool {
        true
    }

    /// How long a look-up may take before it is dropped. The default is a minute.
    fn time_limit(&self) -> Duration {
        Duration::from_secs(60)
    }

    /// A number that changes when answers are known to have changed. Waiting Nodes are then
    /// retried at once. It is polled, so it must make no call.
    fn revision(&self) -> u64 {
        0
    }

    /// Whether people edit the instances' labels, so that initialised Nodes must follow them.
    /// Otherwise labels are set once.
    fn has_editable_labels(&self) -> bool {
        false
    }

    /// The provider ID that goes with a Node's name, if that is known without a call. A Node with
    /// another ID gets a Warning.
    fn id_for_name(&self, _name: &str) -> Option<String> {
        None
    }

    /// For a cloud whose requests are scarce. While the answers about the Nodes that are not Ready
    /// stay the same, the time between look-ups grows from `--node-monitor-period` up to this.
    fn longest_monitor_period(&self) -> Duration {
        Duration::ZERO
    }

    /// The name of the account that an ID belongs to, if the provider uses several sets of
    /// credentials. Each is checked by itself before a Node is deleted for being not found.
    fn account(&self, _provider_id: &str) -> &'static str {
        ""
    }

    /// One spelling for all the IDs that name the same instance. It is only compared.
    fn canonical_id(&self, provider_id: &str) -> String {
        provider_id.into()
    }
}

/// A Node, to be found by its provider ID if it has one, and otherwise by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Query {
    /// The Node's name.
    pub name: Text,
    /// Its `spec.providerID`, which may be another provider's.
    pub provider_id: Option<Text>,
    /// Its label `topology.kubernetes.io/region`.
    pub region: Option<Text>,
    /// Whether it is Ready. If so, the provider need not find out whether the instance is stopped.
    pub is_ready: bool,
}

impl Query {
    /// Makes a query by name, as a provider's tests need.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), provider_id: None, region: None, is_ready: false }
    }

    /// Makes it a query by provider ID.
    pub fn with_provider_id(self, id: &str) -> Self {
        Self { provider_id: Some(id.into()), ..self }
    }
}

impl From<&Node> for Query {
    fn from(node: &Node) -> Self {
        Self {
            name: node.meta.name().clone(),
            provider_id: node.provider_id.clone(),
            region: node.labels.get(REGION_LABEL).cloned(),
            is_ready: node.readiness == Readiness::Ready,
        }
    }
}

/// What an answer will be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// A new Node is set up from it, so it must have all [`Instance::labels`].
    Initialize,
    /// It may cost a Node its addresses or its existence, so it must be current. Labels that take
    /// more calls may be left out.
    Monitor,
}

/// What a provider knows of one Node's instance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Lookup {
    /// The instance exists, and is not shut down.
    Running(Instance),
    /// The instance is shut down and may come back. A Node that is not Ready gets a taint.
    Stopped(Instance),
    /// The provider knows the instance, and says that it is gone for good. A Node that is not Ready
    /// is deleted at once.
    Terminated,
    /// The cloud answered, and does not know the instance. A wrong account would also explain that,
    /// so a Node that is not Ready is deleted only after a grace period and a check of the account.
    NotFound,
    /// The Node is not this provider's to judge, for this reason. Nothing happens to it.
    Unknown(&'static str),
    /// Some instance has the Node's name or a similar one, and cannot be taken for its instance, for
    /// this reason. Nothing happens to the Node.
    Unmatched(String),
    /// The look-up failed. Nothing happens to the Node. The text may go into logs and Events, so it
    /// must hold no credentials.
    Error(String),
}

impl Lookup {
    /// An error if the look-up failed.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        match self {
            Self::Error(error) => anyhow::bail!("the provider failed: {error}"),
            _ => Ok(()),
        }
    }

    /// The instance, or why there is none to initialise a Node from.
    pub(super) fn instance(&self) -> Result<&Instance, String> {
        match self {
            Self::Running(instance) | Self::Stopped(instance) => Ok(instance),
            Self::Terminated => Err("its instance is terminated".into()),
            Self::NotFound => Err("the provider does not find its instance".into()),
            Self::Unknown(reason) => Err((*reason).into()),
            Self::Unmatched(reason) => Err(reason.clone()),
            Self::Error(error) => Err(format!("the provider failed: {error}")),
        }
    }
}

/// A machine, as its Node should describe it. Start from [`Instance::new`], and set what is known.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// It becomes the `spec.providerID` of a Node that has none, which can never be changed.
    pub provider_id: String,
    /// The value for the label `node.kubernetes.io/instance-type`.
    pub instance_type: Option<String>,
    /// The value for the label `topology.kubernetes.io/zone`.
    pub zone: Option<String>,
    /// The value for the label `topology.kubernetes.io/region`.
    pub region: Option<String>,
    /// The Node's addresses, in order.
    pub addresses: Vec<Address>,
    /// Further labels. Those under `kubernetes.io` or `k8s.io` are dropped.
    pub labels: BTreeMap<String, String>,
    /// Whether it may have internal IPs that the provider does not know. The Node then keeps those
    /// that it has, and its kubelet's `--node-ip` is accepted.
    pub keeps_internal_ips: bool,
    /// The instance's own name, if it was found by one that is only similar, such as `web-1` for
    /// `web-1.example.com`. That is for [`Purpose::Initialize`] alone. The Node is then initialised
    /// only if no other Node has the instance, or a name that fits it too.
    pub similar_name: Option<String>,
}

impl Instance {
    /// Makes an instance of which only the ID is known.
    pub fn new(provider_id: impl Into<String>) -> Self {
        Self { provider_id: provider_id.into(), ..Self::default() }
    }
}
