//! From a configuration and what its sources report, to writes.

mod config;
mod decision;
mod dropped;
mod guard;
mod live;
mod metrics;
pub(super) mod naming;
mod redraw;
mod rewrite;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use controllers_framework::{Outcome, Plan, Setup, Writer};
use parking_lot::Mutex;
use shared_informers::{
    Meta, ObjectKey, Scope, Store, Subscription,
    records::{CONFIG_MAPS, ConfigMap, HyperNode, Node},
};

use self::{
    config::{Config, Entry, Input},
    metrics::Metrics,
    redraw::{Pass, TreeState},
};
use super::sources::{Fabric, Layout, Source, name_some};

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
    /// As it is in the ConfigMap, good or not.
    text: Option<Arc<str>>,
    last_good: Arc<Config>,
    error: Option<String>,
}

struct Reading {
    /// What was read. It says nothing about a fabric that is configured later.
    fabric: Fabric,
    last_good: Option<Arc<Layout>>,
    failures: u32,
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
                let text = discovery_config.as_deref();
                let (last_good, error) =
                    match Config::parse(text.unwrap_or_default(), &meta.key.namespace) {
                        Ok(config) => (config.into(), None),
                        Err(error) => (last_good, Some(format!("{error:#}"))),
                    };
                Settings { config_map: meta.clone(), text: text.map(Into::into), last_good, error }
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

    /// The file that a source is configured to read.
    pub(super) fn file_of(&self, source: Source) -> Option<PathBuf> {
        match &self.settings.lock().as_ref()?.last_good.entry(source)?.input {
            Input::Fabric(fabric) => fabric.path().map(Into::into),
            Input::Labels(_) => None,
        }
    }

    /// Reads a fabric, if it is configured, and says when to do so again. It calls `on_news`
    /// unless the read went as the one before.
    pub(super) async fn read(
        &self,
        source: Source,
        on_news: impl Fn(),
        writer: &Writer,
    ) -> Outcome {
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
            readings.retain(|known, reading| *known != source || reading.fabric == *fabric);
            let unread = || Reading { fabric: fabric.clone(), last_good: None, failures: 0 };
            let reading = readings.entry(source).or_insert_with(unread);
            match graph {
                Ok(graph) => {
                    let layout = Some(Arc::new(Layout::Fabric(graph)));
                    if reading.last_good != layout || reading.failures > 0 {
                        (reading.last_good, reading.failures) = (layout, 0);
                        on_news();
                    }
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
                    if reading.failures == 1 {
                        on_news();
                    }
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
        let Some(settings @ Settings { config_map, last_good, error, .. }) = &settings else {
            self.metrics.note_unplaced(None);
            return Ok(None);
        };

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

        let mut pass = Pass { settings, hypernodes, nodes, writer, placed: HashSet::new() };
        let (mut outcomes, mut has_heard_all) = (Vec::new(), !last_good.entries.is_empty());
        for entry in &last_good.entries {
            let news = self.news_of(entry);
            has_heard_all &= news.is_some();
            let (newest, is_failing) = news.unwrap_or_default();
            let state = trees.entry(entry.source).or_default();
            outcomes.push(pass.redraw(entry, newest, state).await);
            self.metrics.note_health(entry.source, !is_failing && state.is_healthy());
        }

        let names = nodes.iter().map(|node| node.meta.name());
        let unplaced: Vec<_> = names.filter(|name| !pass.placed.contains(*name)).collect();
        let (count, all) = (unplaced.len(), nodes.len());
        self.metrics.note_unplaced(has_heard_all.then_some(count));
        if let Some(names) = name_some(unplaced.into_iter()).filter(|_| has_heard_all) {
            let message = format!("no source places {count} of the {all} Nodes: {names}");
            notes.warn(config_map, "UnplacedNodes", message);
        }
        outcomes.push(writer.apply(notes).await);
        Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }

    /// A source's newest layout, and whether its last read failed. `None` before the first read.
    fn news_of(&self, entry: &Entry) -> Option<(Option<Arc<Layout>>, bool)> {
        match &entry.input {
            Input::Labels(layout) => Some((Some(layout.clone()), false)),
            Input::Fabric(fabric) => {
                let readings = self.readings.lock();
                let reading =
                    readings.get(&entry.source).filter(|known| known.fabric == *fabric)?;
                Some((reading.last_good.clone(), reading.failures > 0))
            }
        }
    }
}
