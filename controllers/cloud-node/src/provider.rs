//! The interface between the controllers and a cloud.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use controllers_framework::Setup;
use shared_informers::{
    Api, Text,
    records::{Address, Node, Readiness},
};

pub(super) const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// A source of information about the instances (machines) behind a cluster's Nodes.
///
/// Only [`look_up`](Self::look_up) is required. Any method that is added in a later version will
/// have a default implementation.
///
/// Both controllers share one provider, and may call it at the same time from different Tokio
/// runtimes. A controller's runtime shuts down when the controller loses its leader election Lease.
/// So do not keep state that depends on a task that was spawned during a look-up. Keeping a reqwest
/// client is fine.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Declares the stores (informer caches), permissions or inputs that the provider needs.
    ///
    /// This is called once for each of the two controllers that is selected.
    fn initialize(&self, _setup: &mut Setup<'_>) {}

    /// Prepares the provider for the `explain` command.
    ///
    /// That command has no stores and waits for no input, so it calls this method instead of
    /// [`initialize`](Self::initialize). Return an error to say why the provider cannot answer.
    async fn initialize_for_explain(&self, _api: &Api) -> anyhow::Result<()> {
        Ok(())
    }

    /// Returns one answer for each query, in the same order.
    ///
    /// The queries may cover every Node of the cluster, so use as few calls as the cloud allows.
    ///
    /// If this method returns the wrong number of answers, panics or exceeds
    /// [`time_limit`](Self::time_limit), every answer in the batch counts as [`Lookup::Error`].
    async fn look_up(&self, queries: &[Query], purpose: Purpose) -> Vec<Lookup>;

    /// Returns whether the cloud confirms, right now, that the instance does not exist.
    ///
    /// This is called just before a Node is deleted because of [`Lookup::NotFound`]. Implement it
    /// if that answer may come from a cache. The default returns `true`.
    async fn confirm_not_found(&self, _query: &Query) -> bool {
        true
    }

    /// Returns how long a look-up may take before it is cancelled. The default is a minute.
    fn time_limit(&self) -> Duration {
        Duration::from_secs(60)
    }

    /// Returns a number that changes whenever the provider knows that its answers have changed.
    ///
    /// After a change, `cloud-node` immediately retries the uninitialized Nodes and refreshes the
    /// others. This method is polled, so it must not call the cloud.
    fn revision(&self) -> u64 {
        0
    }

    /// Returns whether later changes to an instance's labels should be applied to its Node.
    ///
    /// The default is `false`, which means that labels are set only when a Node is initialised.
    fn has_editable_labels(&self) -> bool {
        false
    }

    /// Returns the provider ID that belongs to a Node's name, if that is known without a call.
    ///
    /// A Node that has a different ID gets the Warning `ProviderIDMismatch`.
    fn id_for_name(&self, _name: &str) -> Option<String> {
        None
    }

    /// Returns the longest pause between look-ups of the Nodes that are not Ready.
    ///
    /// Implement this for a cloud with a low rate limit. While the answers stay the same, the pause
    /// grows from `--node-monitor-period` up to this value. With the default of zero, it never
    /// grows.
    fn longest_monitor_period(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns the name of the account that a provider ID belongs to.
    ///
    /// Implement this if the provider uses several sets of credentials. Before a Node is deleted
    /// because of [`Lookup::NotFound`], the controller checks that the Node's account finds the
    /// other Nodes of that same account.
    fn account(&self, _provider_id: &str) -> &'static str {
        ""
    }

    /// Returns a normal form of a provider ID, which is equal for all IDs of the same instance.
    ///
    /// The result is only compared, and is never written to a Node.
    fn canonical_id(&self, provider_id: &str) -> String {
        provider_id.into()
    }
}

/// A request to find one Node's instance: by provider ID if the Node has one, and otherwise by
/// name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Query {
    /// The Node's name.
    pub name: Text,
    /// The Node's `spec.providerID`, which may belong to another provider.
    pub provider_id: Option<Text>,
    /// The value of the Node's label `topology.kubernetes.io/region`.
    pub region: Option<Text>,
    /// Whether the Node is Ready. If so, the provider need not check whether the instance is
    /// stopped.
    pub is_ready: bool,
}

impl Query {
    /// Creates a query for a Node that has no provider ID and is not Ready. Use it to test a
    /// provider.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), provider_id: None, region: None, is_ready: false }
    }

    /// Sets the provider ID, so that the instance is looked up by ID instead of by name.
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
    /// The answer is used to initialise a new Node, so it must include all [`Instance::labels`].
    Initialize,
    /// The answer may change a Node's addresses or delete the Node, so it must be current. It may
    /// leave out labels that would take extra calls.
    Monitor,
}

/// A provider's answer about one Node's instance.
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
    /// The provider is not responsible for this Node, and the text says why. The Node is left
    /// alone.
    Unknown(&'static str),
    /// An instance has the Node's name or a similar name, but cannot safely be matched to the Node.
    /// The text says why. The Node is left alone.
    Unmatched(String),
    /// The look-up failed. Nothing happens to the Node. The text may go into logs and Events, so it
    /// must hold no credentials.
    Error(String),
}

impl Lookup {
    /// Returns an error if the look-up failed.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        match self {
            Self::Error(error) => anyhow::bail!("the provider failed: {error}"),
            _ => Ok(()),
        }
    }

    /// Returns the instance, or the reason why there is none to initialise a Node from.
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

/// The details of a machine that go on its Node.
///
/// Start from [`Instance::new`], and set the fields that you know.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// The value for `spec.providerID`, if the Node has none yet. It cannot be changed afterwards.
    pub provider_id: String,
    /// The value for the label `node.kubernetes.io/instance-type`.
    pub instance_type: Option<String>,
    /// The value for the label `topology.kubernetes.io/zone`.
    pub zone: Option<String>,
    /// The value for the label `topology.kubernetes.io/region`.
    pub region: Option<String>,
    /// The Node's addresses, in order.
    pub addresses: Vec<Address>,
    /// Additional labels for the Node. Keys under `kubernetes.io` or `k8s.io` are dropped.
    pub labels: BTreeMap<String, String>,
    /// Whether the machine may have internal IPs that the provider does not know. If so, the Node
    /// keeps its existing `InternalIP` addresses, and its kubelet's `--node-ip` is accepted.
    pub keeps_internal_ips: bool,
    /// The instance's own name, if it is only similar to the Node's name, such as `web-1` for the
    /// Node `web-1.example.com`.
    ///
    /// Match similar names only for [`Purpose::Initialize`]. When this is set, the Node is
    /// initialised only if no other Node already has the instance, and no other Node without a
    /// provider ID has a name that also matches.
    pub similar_name: Option<String>,
}

impl Instance {
    /// Creates an instance with this provider ID and no other details.
    pub fn new(provider_id: impl Into<String>) -> Self {
        Self { provider_id: provider_id.into(), ..Self::default() }
    }
}
