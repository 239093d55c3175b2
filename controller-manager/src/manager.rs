//! Starts and stops the manager. Probes and webhooks start first, then the stores sync, and then
//! each controller runs while this replica holds its Lease.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Context, Result, anyhow, ensure};
use controllers_framework::{Controller, Initializer, Runtime};
use futures::{FutureExt, future::select_ok};
use prometheus::{Registry, register_int_gauge_vec_with_registry};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shared_informers::{Api, ObjectKey};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};
use webhook_server::{Certificate, DRAIN_TIMEOUT, serve, serve_at_most};

use crate::{
    election::{self, Elector},
    flags::Flags,
    health::Health,
    leadership::Candidate,
    listen::Address,
    supervisor::{Environment, Supervised},
    threads::{self, Threads},
};

const VOLCANOS_HEALTH_ADDRESS: Address = Address::everywhere(11251);
/// Only kubelets and metrics scrapers connect, and each connection costs memory.
const MOST_PROBE_CONNECTIONS: usize = 256;

/// Runs the manager until it receives a signal or fails.
///
/// Each socket, task and connection pool belongs to the runtime on which it was created. That is
/// why the steps alternate between `control` and `services`.
pub(crate) fn run(
    flags: &Flags,
    controllers: Vec<Box<dyn Controller>>,
    Threads { control, services }: &Threads,
) -> Result<()> {
    let listen_for = |kind| control.block_on(async { signal(kind) });
    let (mut terminate, mut interrupt) =
        (listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?);
    flags.election.check()?;
    check_lease_names(flags, &controllers)?;
    raise_open_files_limit();
    let (registry, namespace) = (Registry::new(), flags.cluster.namespace()?);
    let certificate = flags.webhooks.certificate(&registry)?;
    let (api, initializer, controllers) = services.block_on(async {
        let api = flags.cluster.connect(&registry)?;
        let mut initializer = Initializer::new(api.clone(), &registry, flags.dry_run)?;
        let controllers = initialize(&mut initializer, controllers)?;
        anyhow::Ok((api, initializer, controllers))
    })?;

    if let Some(flag) = controllers.iter().find_map(|it| it.needs.webhook_server_for) {
        let is_served = flags.webhooks.webhook_address.is_some();
        anyhow::ensure!(is_served || flags.dry_run, "{flag} needs --webhook-address");
    }

    let probes = control.block_on(bind_probes(flags, certificate.as_ref()))?;
    let webhook_listener = match &flags.webhooks.webhook_address {
        Some(address) => Some(services.block_on(address.bind("--webhook-address"))?),
        None => None,
    };
    let names: Vec<_> = controllers.iter().map(|supervised| supervised.controller.name()).collect();
    info!(
        version = env!("CARGO_PKG_VERSION"),
        controllers = names.join(","),
        api_server = api.host(),
        dry_run = flags.dry_run,
        "starting"
    );

    let (stop_working, stop_serving) = (CancellationToken::new(), CancellationToken::new());
    let (mut background, mut servers) = (JoinSet::new(), JoinSet::new());
    let runtime = services.block_on(async {
        let (informers, webhooks) = initializer.start(&mut background)?;
        if let Some(listener) = webhook_listener {
            let router = webhooks.into_router();
            servers.spawn(serve(listener, router, certificate.clone(), stop_serving.clone()));
        }
        let runtime =
            Runtime::start(api.clone(), informers, &registry, flags.dry_run, &mut background)?;
        if let Some(certificate) = certificate.clone() {
            let source = flags.webhooks.clone();
            background.spawn(source.keep_current(certificate, namespace.clone(), runtime.clone()));
        }
        anyhow::Ok(runtime)
    })?;

    control.block_on(async {
        let has_taken_part = Arc::new(AtomicBool::new(!flags.elects()));
        let shared = Environment {
            runtime,
            flags: flags.supervision,
            isolate: threads::isolate,
            shutdown: stop_working.clone(),
        };
        let candidate = |members| Candidate {
            members,
            shared: shared.clone(),
            has_taken_part: has_taken_part.clone(),
        };
        let mut candidates =
            start_candidates(flags, &namespace, &controllers, &api, &registry, candidate)?;
        let health = Health {
            api,
            certificate,
            controllers: controllers.clone(),
            has_taken_part,
            shutdown: stop_working.clone(),
        };
        let health = health.into_router(&registry)?;
        for (listener, certificate) in probes {
            let (routes, stop) = (health.clone(), stop_serving.clone());
            servers.spawn(serve_at_most(MOST_PROBE_CONNECTIONS, listener, routes, certificate, stop));
        }

        // None of these tasks should end. If one does, a restart is safer than stale stores.
        let result = tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            Err(error) = check_inputs(&controllers) => Err(error),
            Some(ended) = background.join_next() => Err(anyhow!("a background task ended: {ended:?}")),
            Some(ended) = candidates.join_next() => Err(anyhow!("an election ended: {ended:?}")),
            Some(ended) = servers.join_next() => Err(anyhow!("a server ended: {ended:?}")),
        };
        info!("stopping");
        stop_working.cancel();
        while candidates.join_next().await.is_some() {}
        stop_serving.cancel();
        // The servers enforce this timeout themselves, but cannot if a module blocks their thread.
        timeout(DRAIN_TIMEOUT, async { while servers.join_next().await.is_some() {} }).await.ok();
        result
    })
}

/// Logs each controller whose Lease name is invalid, and which will therefore wait forever. Fails
/// only if that leaves no controller to run.
fn check_lease_names(flags: &Flags, controllers: &[Box<dyn Controller>]) -> Result<()> {
    let names = controllers.iter().filter(|_| flags.elects()).map(|it| it.name());
    let refusals = Vec::from_iter(names.filter_map(|name| flags.election.check_name(name).err()));
    let leaves_none = refusals.len() == controllers.len();
    for refusal in refusals {
        ensure!(!leaves_none, refusal);
        error!("{refusal}");
    }
    Ok(())
}

/// Raises the soft limit on open files to the hard limit, as Go programs do. Under the usual limit
/// of 1,024, idle webhook connections could leave no file descriptor for an election or a probe.
fn raise_open_files_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        debug!(%error, "cannot raise the limit on open files");
    }
}

async fn bind_probes(
    flags: &Flags,
    certificate: Option<&Certificate>,
) -> Result<Vec<(TcpListener, Option<Certificate>)>> {
    let mut probes = vec![(flags.listen_address.bind("--listen-address").await?, None)];
    if let Some(address) =
        flags.healthz_address.clone().or(flags.enable_healthz.then_some(VOLCANOS_HEALTH_ADDRESS))
    {
        let certificate = certificate.filter(|_| flags.webhooks.files().is_some());
        probes.push((address.bind("--healthz-address").await?, certificate.cloned()));
    }
    Ok(probes)
}

pub(crate) fn initialize(
    initializer: &mut Initializer,
    controllers: Vec<Box<dyn Controller>>,
) -> Result<Vec<Arc<Supervised>>> {
    let initialize = |mut controller: Box<dyn Controller>| {
        let needs = initializer.initialize(&mut *controller).with_context(|| controller.name())?;
        Ok(Arc::new(Supervised::new(controller, needs)))
    };
    controllers.into_iter().map(initialize).collect()
}

/// Checks the controllers' input files. A controller with an invalid file waits, so this fails only
/// if no controller is left to run.
pub(crate) async fn check_inputs(controllers: &[Arc<Supervised>]) -> Result<()> {
    let checks = controllers.iter().map(|supervised| supervised.needs.check_inputs().boxed());
    select_ok(checks).await.map(drop)
}

/// Starts one [`Candidate`] for each Lease.
fn start_candidates(
    flags: &Flags,
    namespace: &str,
    controllers: &[Arc<Supervised>],
    api: &Api,
    registry: &Registry,
    candidate: impl Fn(Vec<Arc<Supervised>>) -> Candidate,
) -> Result<JoinSet<()>> {
    let is_leading = register_int_gauge_vec_with_registry!(
        "leader_election_master_status",
        "1 while this replica holds a Lease.",
        &["name"],
        registry
    )?;
    let mut by_lease: BTreeMap<ObjectKey, Vec<_>> = BTreeMap::new();
    for supervised in controllers {
        if let Some(reason) = &supervised.needs.skipped {
            warn!(controller = supervised.controller.name(), reason, "not judged in a dry run");
            continue;
        }
        by_lease
            .entry(flags.election.lease_of(supervised.controller.name(), namespace))
            .or_default()
            .push(supervised.clone());
    }
    let (mut candidates, identity) = (JoinSet::new(), election::identity());
    let api = api.with_own_connections();
    for (lease, members) in by_lease {
        let election = flags.elects().then(|| {
            let is_leading = is_leading.with_label_values(&[lease.name.as_str()]);
            (Elector::new(&api, lease, identity.clone(), flags.election.clone()), is_leading)
        });
        candidates.spawn(candidate(members).run(election));
    }
    Ok(candidates)
}
