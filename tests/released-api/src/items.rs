//! Every public item of release 25251a3, by its path and with its types. Only the compiler reads
//! most of this.
#![allow(dead_code, clippy::type_complexity)]

use std::{
    collections::BTreeSet, error::Error, num::NonZeroU32, path::Path, sync::Arc, time::Duration,
};

use anyhow::Result;
use controllers::{
    Built, Change, Context, Controller, Needs, Outcome, Permission, Permit, Plan, Queue, Runtime,
    Setup, Webhook, Workshop, WriteError, Writer, cloud_node, hypernode,
    input::{self, kubeconfig, names},
    nodepool_label, podgroup, pool_coordinator,
};
use jiff::Timestamp;
use prometheus::Registry;
use serde_json::Value;
use shared_informers::{
    Api, ApiError, DecodeError, Decoder, Index, InformerFactory, Informers, InvalidQuantity, Kind,
    MERGE_PATCH, Meta, ObjectKey, Owner, Pairs, ProtobufDecoder, Quantity, Record, Resource,
    Resources, STRATEGIC_MERGE_PATCH, Scope, Store, StoreState, StoreStatus, Subscription, Text,
    Update,
    records::{
        Address, CONFIG_MAPS, Condition, ConfigMap, DAEMON_SETS, FieldOwner, HYPER_NODES,
        HyperNode, JOBS, LEASES, Lease, MACHINES, Machine, Member, MemberKind, NODES,
        NetworkTopology, Node, POD_GROUPS, PODS, Pod, PodGroup, REPLICA_SETS, Readiness,
        STATEFUL_SETS, Selector, Taint, TaintEviction, Toleration, Workload, keys,
    },
};
use tokio::{net::TcpListener, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use webhook_server::{
    Certificate, CertificateFiles, Handler, Issuer, Keyring, Operation, Request, Verdict, Webhooks,
    serve,
};

const RACKS: Resource = Resource::new("example.com", "v2", "Rack", "racks").or_version("v1");
const WEBHOOKS: [Webhook; 2] = [
    Webhook::mutating("/a", &RACKS, &[Operation::Create, Operation::Update]),
    Webhook::validating("/b", PODS.resource, &[Operation::Delete, Operation::Connect]),
];

pub(crate) fn check_constants() {
    for (constant, value) in [
        (MERGE_PATCH, "application/merge-patch+json"),
        (STRATEGIC_MERGE_PATCH, "application/strategic-merge-patch+json"),
        (keys::GROUP_NAME, "scheduling.k8s.io/group-name"),
        (keys::GROUP_MIN_MEMBER, "scheduling.volcano.sh/group-min-member"),
        (keys::QUEUE_NAME, "scheduling.volcano.sh/queue-name"),
        (keys::VOLCANO_PREFIX, "volcano.sh/"),
        (keys::PREEMPTABLE, "volcano.sh/preemptable"),
        (keys::COOLDOWN_TIME, "volcano.sh/cooldown-time"),
        (keys::REVOCABLE_ZONE, "volcano.sh/revocable-zone"),
        (keys::JDB_MIN_AVAILABLE, "volcano.sh/jdb-min-available"),
        (keys::JDB_MAX_UNAVAILABLE, "volcano.sh/jdb-max-unavailable"),
        (keys::TOPOLOGY_MODE, "volcano.sh/network-topology-mode"),
        (keys::TOPOLOGY_HIGHEST_TIER, "volcano.sh/network-topology-highest-tier"),
        (keys::REVISION_HASH, "controller-revision-hash"),
        (keys::DISCOVERY_CONFIG, "volcano-controller.conf"),
        (keys::PROVIDED_NODE_IP, "alpha.kubernetes.io/provided-node-ip"),
        (keys::DELEGATE_HEARTBEAT, "openyurt.io/delegate-heartbeat"),
        (keys::NODE_AUTONOMY, "node.beta.openyurt.io/autonomy"),
        (keys::NODE_BINDING, "apps.openyurt.io/binding"),
        (keys::NODE_AUTONOMY_DURATION, "node.openyurt.io/autonomy-duration"),
        (keys::POD_AUTONOMY, "apps.openyurt.io/autonomy"),
        (keys::ORIGINAL_NOT_READY, "apps.openyurt.io/original-not-ready-toleration-duration"),
        (keys::ORIGINAL_UNREACHABLE, "apps.openyurt.io/original-unreachable-toleration-duration"),
        (keys::MIRROR_POD, "kubernetes.io/config.mirror"),
        (keys::MACHINE_NAME, "cluster.x-k8s.io/machine"),
        (keys::MACHINE_NAMESPACE, "cluster.x-k8s.io/cluster-namespace"),
        (keys::NODE_POOL, "hypershift.openshift.io/nodePool"),
        (keys::NODE_POOL_TAINTS, "hypershift.openshift.io/nodePoolTaints"),
        (keys::MANAGED_LABEL_PREFIX, "managed.hypershift.openshift.io."),
        (keys::LABELS_SYNCED, "hypershift.openshift.io/labelsSynced"),
        (keys::NODE_POOL_APPLIED, "controller-manager.internal/nodepool-applied"),
    ] {
        assert_eq!(constant, value);
    }
}

fn fields() {
    let _ = |it: ObjectKey| {
        let _: (Text, Text) = (it.namespace, it.name);
    };
    let _ = |it: Meta| {
        let _: (&'static Resource, ObjectKey, Text, Text, bool) =
            (it.resource, it.key, it.uid, it.resource_version, it.terminating);
    };
    let _ = |it: Owner| {
        let _: (Text, Text, Text, Text, bool) =
            (it.api_version, it.kind, it.name, it.uid, it.controller);
    };
    let _ = |it: Resource| {
        let _: (&'static str, &'static str, Option<&'static str>, &'static str, &'static str) =
            (it.group, it.version, it.older_version, it.kind, it.plural);
    };
    let _ = |it: ConfigMap| {
        let _: (Meta, Option<String>) = (it.meta, it.discovery_config);
    };
    let _ = |it: HyperNode| {
        let _: (Meta, i64, Pairs, u64, Option<Text>, Box<[Member]>, Option<u64>, Box<[Condition]>) = (
            it.meta,
            it.generation,
            it.labels,
            it.tier,
            it.tier_name,
            it.members,
            it.node_count,
            it.conditions,
        );
    };
    let _ = |it: Member| {
        let _: (MemberKind, Option<Selector>) = (it.kind, it.selector);
    };
    let _ = |it: Condition| {
        let _: (Text, Text, Text, Text, Text, Option<i64>) = (
            it.kind,
            it.status,
            it.reason,
            it.message,
            it.last_transition_time,
            it.observed_generation,
        );
    };
    let _ = |it: Lease| {
        let _: (Meta, Option<Timestamp>, bool) = (it.meta, it.renew_time, it.delegated);
    };
    let _ = |it: Machine| {
        let _: (Meta, Pairs, Pairs, Option<Text>) =
            (it.meta, it.labels, it.annotations, it.node_name);
    };
    let _ = |it: Node| {
        let _: (
            Meta,
            Option<Timestamp>,
            Pairs,
            Pairs,
            Option<Text>,
            Arc<Vec<Taint>>,
            Box<[Address]>,
            Readiness,
            Option<Timestamp>,
        ) = (
            it.meta,
            it.created,
            it.labels,
            it.annotations,
            it.provider_id,
            it.taints,
            it.addresses,
            it.readiness,
            it.readiness_since,
        );
    };
    let _ = |it: Taint| {
        let _: (Text, Text, Text, Option<Timestamp>) = (it.key, it.value, it.effect, it.time_added);
    };
    let _ = |it: Pod| {
        let _: (
            Meta,
            u32,
            Option<Arc<Owner>>,
            Pairs,
            Pairs,
            Option<Text>,
            Text,
            Option<Text>,
            Arc<Vec<Toleration>>,
            Arc<Resources>,
            bool,
            TaintEviction,
        ) = (
            it.meta,
            it.created,
            it.owner,
            it.labels,
            it.annotations,
            it.node_name,
            it.scheduler_name,
            it.priority_class,
            it.tolerations,
            it.usage,
            it.finished,
            it.taint_eviction,
        );
    };
    let _ = |it: Toleration| {
        let _: (Text, Text, Text, Text, Option<i64>) =
            (it.key, it.operator, it.value, it.effect, it.toleration_seconds);
    };
    let _ = |it: PodGroup| {
        let _: (
            Meta,
            Option<Owner>,
            Pairs,
            Pairs,
            u32,
            Arc<Resources>,
            Option<Text>,
            Option<Text>,
            Option<NetworkTopology>,
            bool,
            Arc<Vec<FieldOwner>>,
        ) = (
            it.meta,
            it.owner,
            it.labels,
            it.annotations,
            it.min_member,
            it.min_resources,
            it.queue,
            it.priority_class,
            it.network_topology,
            it.pending,
            it.field_owners,
        );
    };
    let _ = |it: NetworkTopology| {
        let _: (Text, Option<u64>) = (it.mode, it.highest_tier_allowed);
    };
    let _ = |it: FieldOwner| {
        let _: (Text, &'static str, Text) = (it.manager, it.parent, it.name);
    };
    let _ = |it: Workload| {
        let _: (Meta, Pairs, Option<u32>, Option<u32>, Text, Option<Text>) = (
            it.meta,
            it.annotations,
            it.replicas,
            it.concurrent_pods,
            it.pod_selector,
            it.update_revision,
        );
    };
    let _ = |it: Permission| {
        let _: (Option<Text>, &'static str, String, Option<Text>, &'static str) =
            (it.namespace, it.group, it.resource, it.name, it.verb);
    };
    let _ = |it: Webhook| {
        let _: (&'static str, bool, &'static Resource, &'static [Operation]) =
            (it.path, it.mutating, it.resource, it.operations);
    };
    let _ = |it: Needs| {
        let _: (BTreeSet<Permission>, Vec<Webhook>) = (it.permissions, it.webhooks);
    };
    let _ = |it: Request<'_>| {
        let _: (Operation, String, String) = (it.operation, it.namespace, it.name);
    };
    let _ = |it: Verdict| {
        let _: (Option<String>, Vec<Value>, Vec<String>) = (it.denial, it.patch, it.warnings);
    };
    let _ = |it: Keyring| {
        let _: (String, (String, String), Option<(String, String)>) =
            (it.ca_bundle, it.serving, it.staged);
    };
    let _ = |kind, address| Address { kind, address };
    let _ = |namespace, name| ObjectKey { namespace, name };
    let _ = |certificate, key, ca| CertificateFiles { certificate, key, ca };
}

fn variants(text: Text, key: ObjectKey) {
    let _ = [Built::Controllers(Vec::new()), Built::Needs("--flag")];
    let _ = [WriteError::Outdated, WriteError::NotLeading, WriteError::Failed(String::new())];
    let _ = [
        ApiError::Status { code: 0, message: String::new(), retry_after: None },
        ApiError::Connection(String::new()),
        ApiError::Timeout,
        ApiError::Decode(DecodeError::new("")),
    ];
    let _ = [Scope::All, Scope::Namespace(text.clone()), Scope::Object(key)];
    let _ = [StoreState::Syncing(None), StoreState::Current];
    let _ = [StoreState::Interrupted(String::new()), StoreState::Blocked(String::new())];
    let _ = [TaintEviction::None, TaintEviction::Underway, TaintEviction::GivenUp];
    let _ =
        [Selector::Exact(text.clone()), Selector::Regex(text), Selector::Labels(Box::default())];
    let _ = [MemberKind::Node, MemberKind::HyperNode];
    let _ =
        |(Readiness::Ready | Readiness::NotReady | Readiness::Unknown | Readiness::Unreported)| ();
    let _: (Kind<ConfigMap>, Kind<HyperNode>, Kind<Lease>) = (CONFIG_MAPS, HYPER_NODES, LEASES);
    let _: (Kind<Machine>, Kind<Node>, Kind<PodGroup>) = (MACHINES, NODES, POD_GROUPS);
    let _: [Kind<Workload>; 4] = [REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS, JOBS];
}

fn functions() {
    let _: fn(cloud_node::Flags) -> Result<Built> = cloud_node::build;
    let _: fn(hypernode::Flags) -> Result<Built> = hypernode::build;
    let _: fn(nodepool_label::Flags) -> Result<Built> = nodepool_label::build;
    let _: fn(podgroup::Flags) -> Result<Built> = podgroup::build;
    let _: fn(pool_coordinator::Flags) -> Result<Built> = pool_coordinator::build;
    let _: fn(&str) -> Result<Option<Duration>, String> = input::go_duration;
    let _: fn(&str) -> Result<Duration, String> = input::positive_duration;
    let _: fn(&Path, u64) -> Result<String> = input::read_text;
    let _: fn(&str) -> Result<Value> = input::parse_yaml;
    let _: fn(&Path) -> Result<kube::Config> = kubeconfig::from_file;
    let _: fn() -> Result<Option<kube::Config>> = kubeconfig::from_environment;
    let _: [fn(&str) -> bool; 4] =
        [names::is_dns_label, names::is_dns_subdomain, names::is_label_value, names::is_label_key];
    let _: [fn(&str) -> Result<String, &'static str>; 2] = [names::namespace, names::object_name];

    let _: fn() -> Permit = Permit::unlimited;
    let _: fn(Instant) -> Permit = Permit::until;
    let _: fn(&Permit, Instant) = Permit::set_deadline;
    let _: fn(&Permit) -> bool = Permit::is_valid;
    let _: fn(&Resource, &Scope, &[&'static str]) -> Vec<Permission> = Permission::each;
    let _: fn(&'static Resource, ObjectKey, Value, String) -> Change = Change::create;
    let _: [fn(&Meta, Value, String) -> Change; 3] =
        [Change::patch, Change::patch_status, Change::patch_condition];
    let _: fn(&Meta, String) -> Change = Change::delete;
    let _: fn(Change, &'static str) -> Change = Change::announced_as;
    let _: fn(Change, &Meta) -> Change = Change::on_behalf_of;
    let _: fn(&Change) -> &ObjectKey = Change::key;
    let _: fn(&Change) -> &'static str = Change::verb;
    let _: fn(&mut Plan, &Meta, &'static str, String) = Plan::warn;
    let _: fn(&mut Plan, Duration) = Plan::recheck_in;

    let _: fn(kube::Config, &Registry) -> Result<Api, Box<dyn Error + Send + Sync>> = Api::new;
    let _: fn(&Api, kube::Config) -> Result<Api, kube::Error> = Api::for_cluster;
    let _: fn(&Api, Duration, NonZeroU32) -> Api = Api::with_rate_limit;
    let _: fn(&Api) -> Api = Api::without_rate_limit;
    let _: fn(&Api) -> &str = Api::host;
    let _: fn(&Api) -> bool = Api::has_answered;
    let _: fn(&ApiError) -> Option<u16> = ApiError::code;
    let _: fn(&ApiError) -> Option<Duration> = ApiError::retry_after;
    let _: Option<ProtobufDecoder<Pod>> = Pod::DECODE_PROTOBUF;
    let _: fn(Kind<Pod>, &[u8]) -> Result<Pod, DecodeError> = Kind::decode;
    let _: fn(&mut Decoder, &str) -> Text = Decoder::text;
    let _: fn(&mut Decoder, &str) -> Option<Text> = Decoder::optional_text;
    let _: fn(&mut Decoder, u8) -> Arc<u8> = Decoder::share;
    let _: (fn(Text, Text) -> ObjectKey, fn(Text) -> ObjectKey) =
        (ObjectKey::new, ObjectKey::cluster);
    let _: fn(&Meta) -> &Text = Meta::name;
    let _: fn(&Meta) -> Owner = Owner::controlling;
    let _: fn(&Owner, &Resource) -> bool = Owner::is;
    let _: for<'a> fn(&'a Pairs, &str) -> Option<&'a Text> = Pairs::get;
    let _: fn(&Pairs, &str, &str) -> bool = Pairs::has;
    let _: Result<Quantity, InvalidQuantity> = "1".parse();
    let _: bool = Quantity::ONE.plus(Quantity::ONE).times(2).is_zero();
    let _: [fn(&Resource) -> String; 2] = [Resource::api_version, Resource::qualified_name];
    let _: fn(&Resource, &str) -> String = Resource::collection_path;
    let _: fn(&Resource, &ObjectKey) -> String = Resource::object_path;
    let _: fn(&Text) -> &str = Text::as_str;
    let _: fn(&Node, &str) -> bool = Node::has_taint;
    let _: fn(&str, &str, &str) -> Taint = Taint::new;
    let _: fn(&str, &str) -> Address = Address::new;
    let _: fn(&Pod) -> bool = Pod::is_live;
    let _: fn(&Toleration, &Taint) -> bool = Toleration::matches;
    let _ = |it: &HyperNode| it.exact_members(MemberKind::Node).cloned().collect::<Vec<Text>>();
}

fn initialize(setup: &mut Setup<'_>, other: kube::Config) -> Result<Store<Pod>> {
    let _: Store<Pod> = setup.scoped_store(PODS, Scope::All);
    setup.permit_within(&RACKS, &Scope::All, &["get"]);
    setup.permit_status(&RACKS);
    setup.webhook(WEBHOOKS[0].clone(), |request| {
        let _: (&str, &[u8]) = (request.user(), request.subject());
        let verdict = Verdict::deny("no").warn([String::new()]).set(&["spec"], Value::Null);
        verdict.annotate(request, [("key", Value::Null)])
    });
    setup.webhook_probe("/probe");
    let _: &Registry = setup.registry();
    setup.remote_store(other, PODS, Scope::All)
}

async fn host(api: Api, controller: &mut dyn Controller, tasks: &mut JoinSet<()>) -> Result<()> {
    let registry = Registry::new();
    let mut workshop = Workshop::new(api.clone(), &registry, false)?;
    let mut needs: Needs = workshop.initialize(controller)?;
    let _: bool = needs.stores_state().is_synced();
    needs.stores_changed().await;
    let (informers, _): (Informers, Webhooks) = workshop.start(tasks)?;
    informers.moved_past(&RACKS, &ObjectKey::cluster("a"), &[None]).await;
    let runtime = Runtime::start(api, informers, &registry, false, tasks)?;
    let context: Context = runtime.context("name", Permit::unlimited());
    let (queue, writer): (Queue<u8>, Writer) = (context.queue(), context.writer);
    queue.clone().add(1);
    let _: (Option<&Change>, bool) = (Plan::default().changes().next(), writer.is_dry_run());
    let _: Outcome = writer.apply(Plan::default()).await;
    pool_coordinator::cleanup(&writer).await
}

async fn read(
    api: Api,
    flags: hypernode::topology::Flags,
    tasks: &mut JoinSet<()>,
) -> Result<String> {
    let _: bytes::Bytes = api.take_turn().await.get("/").await?;
    let _: bytes::Bytes = api.send(http::Method::POST, "/", MERGE_PATCH, Vec::new()).await?;
    let _: Option<Pod> = api.read_live(PODS, &ObjectKey::cluster("a")).await?;
    let _: Vec<Pod> = api.list_live(PODS, &Scope::All, "").await?;
    let mut factory = InformerFactory::new(api.clone());
    let store: Store<Pod> = factory.store(PODS, Scope::All);
    let _: Informers = factory.start(tasks)?;
    let index: Index<Pod, Text> = store.index(|pod| pod.node_name.clone());
    let _: [Vec<Arc<Pod>>; 2] = [index.clone().get(&Text::default()), store.all()];
    let _: Subscription = store.subscribe(|update: Update<'_, Pod>| {
        let _: [Option<&Pod>; 3] = [update.old, update.new, update.records().next()];
        let _: bool = update.changes(|pod| &pod.labels);
    });
    let (mut status, _): (StoreStatus, Duration) = (store.status(), store.time_watched());
    status.changed().await;
    let _: StoreState = status.state();
    hypernode::topology::run(flags, || Ok(api)).await
}

async fn admit(files: CertificateFiles, keyring: Keyring, listener: TcpListener) -> Result<()> {
    let registry = Registry::new();
    let _: Result<Request<'_>, String> = Request::parse(b"");
    let issuer = Issuer::new("service", "namespace", Duration::MAX);
    let _: Option<(Keyring, &'static str)> = issuer.advance(&keyring, true, Timestamp::MIN)?;
    let certificate = Certificate::new(&registry)?;
    let _: [bool; 3] =
        [certificate.is_loaded(), certificate.set_pem(b"", b"")?, files.load(&certificate)?];
    files.follow(certificate.clone()).await;
    let (mut webhooks, handler): (_, Handler) =
        (Webhooks::new(&registry, false)?, Box::new(|_| Verdict::allow()));
    webhooks.add("/a", || true, handler);
    webhooks.add_probe("/probe");
    let router: axum::Router = webhooks.into_router();
    serve(listener, router, Some(certificate), CancellationToken::new()).await
}
