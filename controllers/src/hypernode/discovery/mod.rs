//! From a configuration and what its sources report, to writes.

mod config;
mod guard;
mod metrics;
pub(super) mod naming;
mod rewrite;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use shared_informers::{
    Meta, ObjectKey, Scope, Store, Subscription,
    records::{CONFIG_MAPS, ConfigMap, HYPER_NODES, HyperNode, Node},
};

use self::{
    config::{Config, Entry, Input},
    metrics::Metrics,
};
use super::{
    contest::Contest,
    sources::{Layout, Source},
};
use crate::{Outcome, Plan, Setup, Writer};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// Long, because a UFM may lock an account that keeps failing to log in.
const LONGEST_RETRY: Duration = Duration::from_secs(300);

pub(super) struct Discovery {
    config_maps: Store<ConfigMap>,
    /// Kept on standbys too, so that one which takes over knows the last good configuration.
    settings: Arc<Mutex<Option<Settings>>>,
    _settings_subscription: Subscription,
    readings: Mutex<HashMap<Source, Reading>>,
    trees: tokio::sync::Mutex<HashMap<Source, TreeState>>,
    metrics: Metrics,
}

#[derive(Clone)]
struct Settings {
    config_map: Meta,
    last_good: Arc<Config>,
    error: Option<String>,
}

#[derive(Default)]
struct Reading {
    last_good: Option<Arc<Layout>>,
    failures: u32,
}

#[derive(Default)]
struct TreeState {
    /// The layout that Nodes are placed by, while a newer one may be held.
    accepted: Option<Arc<Layout>>,
    contest: Contest,
}

impl Discovery {
    pub(super) fn new(setup: &mut Setup<'_>, config_map: ObjectKey) -> Result<Self> {
        let config_maps = setup.scoped_store(CONFIG_MAPS, Scope::Object(config_map));
        let settings: Arc<Mutex<Option<Settings>>> = Arc::default();
        let shared = settings.clone();
        let subscription = config_maps.subscribe(move |update| {
            let mut settings = shared.lock();
            let last_good = settings.take().map(|before| before.last_good).unwrap_or_default();
            *settings = update.new.map(|ConfigMap { meta, discovery_config, .. }| {
                match Config::parse(
                    discovery_config.as_deref().unwrap_or_default(),
                    &meta.key.namespace,
                ) {
                    Ok(config) => {
                        Settings { config_map: meta.clone(), last_good: config.into(), error: None }
                    }
                    Err(error) => Settings {
                        config_map: meta.clone(),
                        last_good,
                        error: Some(format!("{error:#}")),
                    },
                }
            });
        });
        Ok(Self {
            config_maps,
            settings,
            _settings_subscription: subscription,
            readings: Mutex::default(),
            trees: Default::default(),
            metrics: Metrics::register(setup.registry())?,
        })
    }

    pub(super) fn config_maps(&self) -> &Store<ConfigMap> {
        &self.config_maps
    }

    /// Forgets what was read in an earlier term: another replica may have seen newer fabrics since.
    pub(super) fn begin_term(&self) -> impl Send + use<> {
        self.readings.lock().clear();
        if let Ok(mut trees) = self.trees.try_lock() {
            trees.clear();
        }
        self.metrics.cleared_on_drop()
    }

    /// Reads a fabric, if it is configured, and says when to do so again.
    pub(super) async fn read(&self, source: Source, writer: &Writer) -> Outcome {
        let settings = self.settings.lock().clone();
        let entry = settings
            .as_ref()
            .and_then(|settings| Some((settings, settings.last_good.entry(source)?)));
        let Some((settings, Entry { input: Input::Fabric(fabric), interval, .. })) = entry else {
            self.readings.lock().remove(&source);
            return Ok(None);
        };
        let graph = fabric.read(writer.api()).await;

        let mut plan = Plan::default();
        {
            let mut readings = self.readings.lock();
            let reading = readings.entry(source).or_default();
            match graph {
                Ok(graph) => {
                    *reading =
                        Reading { last_good: Some(Arc::new(Layout::Fabric(graph))), failures: 0 };
                    self.metrics.note_read(source);
                    plan.recheck_in(*interval);
                }
                Err(error) => {
                    plan.warn(
                        &settings.config_map,
                        "DiscoveryFailed",
                        format!("source {source} changes nothing: {error:#}"),
                    );
                    let backoff = FIRST_RETRY.saturating_mul(2u32.saturating_pow(reading.failures));
                    plan.recheck_in(backoff.min(LONGEST_RETRY).min(*interval / 2));
                    reading.failures += 1;
                }
            }
        }
        writer.apply(plan).await
    }

    /// Brings every source's HyperNodes in line with its layout and the Nodes.
    pub(super) async fn update(
        &self,
        hypernodes: &Store<HyperNode>,
        nodes: &[Arc<Node>],
        writer: &Writer,
    ) -> Outcome {
        let settings = self.settings.lock().clone();
        let is_configured = |source| {
            settings.as_ref().is_some_and(|settings| settings.last_good.entry(source).is_some())
        };
        let mut trees = self.trees.lock().await;
        trees.retain(|source, _| is_configured(*source));
        self.metrics.note_config(
            settings.as_ref().is_none_or(|settings| settings.error.is_none()),
            is_configured,
        );
        let Some(Settings { config_map, last_good, error }) = &settings else { return Ok(None) };

        let mut notes = Plan::default();
        if let Some(error) = error {
            notes.warn(
                config_map,
                "InvalidConfiguration",
                format!("keeping the last good configuration: {error}"),
            );
        }
        last_good
            .remarks
            .iter()
            .for_each(|remark| notes.warn(config_map, "IgnoredConfiguration", remark));
        let mut outcomes = Vec::new();
        for entry in &last_good.entries {
            let state = trees.entry(entry.source).or_default();
            self.consider(entry, state, &hypernodes.all(), nodes, config_map, &mut notes);
            outcomes.push(redraw(entry.source, state, hypernodes, nodes, config_map, writer).await);
        }
        outcomes.push(writer.apply(notes).await);
        Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }

    /// Accepts a source's newest layout, or holds it with a Warning.
    fn consider(
        &self,
        entry: &Entry,
        state: &mut TreeState,
        existing: &[Arc<HyperNode>],
        nodes: &[Arc<Node>],
        config_map: &Meta,
        notes: &mut Plan,
    ) {
        let source = entry.source;
        let (newest, is_failing) = match &entry.input {
            Input::Labels(layout) => (Some(layout.clone()), false),
            Input::Fabric(_) => {
                let readings = self.readings.lock();
                readings.get(&source).map_or((None, false), |reading| {
                    (reading.last_good.clone(), reading.failures > 0)
                })
            }
        };
        let is_new = |newest: &&Arc<Layout>| state.accepted.as_ref() != Some(newest);
        let objection = newest
            .as_ref()
            .filter(is_new)
            .and_then(|newest| guard::objection(entry, newest, existing, nodes));
        self.metrics.note_health(source, !is_failing && objection.is_none());
        match objection {
            Some(objection) => notes.warn(
                config_map,
                "DiscoveryHeld",
                format!("source {source} is held: {objection}"),
            ),
            None => state.accepted = newest.or(state.accepted.take()),
        }
    }
}

async fn redraw(
    source: Source,
    state: &mut TreeState,
    hypernodes: &Store<HyperNode>,
    nodes: &[Arc<Node>],
    config_map: &Meta,
    writer: &Writer,
) -> Outcome {
    let Some(layout) = &state.accepted else { return Ok(None) };
    let tree = layout.tree(source, nodes);
    let plan_for = |existing: &[Arc<HyperNode>]| {
        rewrite::plan(source, naming::name(source, &tree, existing), existing, config_map)
    };
    let mut plan = plan_for(&hypernodes.all());
    if plan.changes().next().is_some() && !writer.is_dry_run() {
        // A write is conditional on its own object only, but whether it is safe depends on others.
        let live = writer.api().list_live(HYPER_NODES, &Scope::All, "").await?;
        plan = plan_for(&live.into_iter().map(Arc::new).collect::<Vec<_>>());
    }
    if tree.is_empty() && !nodes.is_empty() && matches!(**layout, Layout::Fabric(_)) {
        plan.warn(
            config_map,
            "NoNodeFound",
            format!("no host of source {source} has the name of a Node"),
        );
    }
    state.contest.apply(plan, &tree, |_| Some(config_map), writer).await
}
