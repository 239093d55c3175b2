//! Runs the configured sources: reads their fabrics, and syncs their trees.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Result, bail};
use controllers_framework::{Outcome, Plan, Setup, Writer};
use futures::future::try_join_all;
use shared_informers::{
    ObjectKey, Store,
    records::{HyperNode, Node},
};

use super::{
    config::{Entry, Input},
    leftovers,
    metrics::Metrics,
    readings::Readings,
    settings::{Settings, SettingsWatcher},
    sync::{Syncer, TreeState},
};
use crate::{
    projection::Projection,
    sources::{Source, name_some},
};

pub(crate) struct Discovery {
    pub(crate) settings: SettingsWatcher,
    config_map: ObjectKey,
    readings: Readings,
    trees: tokio::sync::Mutex<HashMap<Source, TreeState>>,
    metrics: Metrics,
}

impl Discovery {
    pub(crate) fn new(setup: &mut Setup<'_>, config_map: ObjectKey) -> Result<Self> {
        Ok(Self {
            settings: SettingsWatcher::new(setup, config_map.clone()),
            config_map,
            readings: Readings::default(),
            trees: Default::default(),
            metrics: Metrics::register(setup.registry())?,
        })
    }

    /// Starts a term as leader, and returns a guard that clears the metrics when it is dropped.
    ///
    /// Discards what was read in earlier terms, since another leader may have seen newer data.
    pub(crate) fn begin_term(&self) -> impl Send + use<> {
        self.readings.clear();
        if let Ok(mut trees) = self.trees.try_lock() {
            trees.clear();
        }
        self.metrics.cleared_on_drop()
    }

    /// Reads a source's fabric, if it is configured, and returns when to read it again. Calls
    /// `on_news` if the result differs from that of the previous read.
    pub(crate) async fn read(
        &self,
        source: Source,
        on_news: impl Fn(),
        writer: &Writer,
    ) -> Outcome {
        let settings = self.settings.current();
        let entry = settings
            .as_ref()
            .and_then(|settings| Some((settings, settings.last_good.entry(source)?)));
        let Some((settings, entry @ Entry { input: Input::Fabric(fabric), .. })) = entry else {
            self.readings.forget(source);
            return Ok(None);
        };
        let graph = fabric.read(writer.api()).await;

        let mut plan = Plan::default();
        match &graph {
            Ok(_) => self.metrics.note_read(source),
            Err(error) => {
                let message = format!("cannot read source {source}: {error:#}");
                plan.warn(&settings.config_map, "DiscoveryFailed", message);
            }
        }
        let recorded = self.readings.record(entry, fabric, graph);
        if recorded.is_news {
            on_news();
        }
        if !writer.is_planning() {
            plan.recheck_in(recorded.read_again_in);
        }
        writer.apply(plan).await
    }

    /// Reads every enabled fabric for the `plan` command. Each is read only once, because UFM may
    /// lock an account after repeated failed logins.
    ///
    /// A failed read is an error here, whereas a running manager keeps using the last good result.
    pub(crate) async fn read_all(&self, writer: &Writer) -> Result<()> {
        let Some(Settings { last_good, error, .. }) = self.settings.current() else {
            return Ok(());
        };
        if let Some(error) = error {
            bail!("the configuration in ConfigMap {} cannot be used: {error}", self.config_map);
        }
        let unread = last_good.entries.iter().filter(|entry| self.readings.latest(entry).is_none());
        try_join_all(Vec::from_iter(unread.map(|it| self.read(it.source, || (), writer)))).await?;
        for Entry { source, .. } in &last_good.entries {
            if let Some(error) = self.readings.last_error(*source) {
                bail!("source {source} cannot be read: {error}");
            }
        }
        Ok(())
    }

    /// Reconciles every source's HyperNodes with its layout and the Nodes. A dry run adds its
    /// changes to `projection`.
    pub(crate) async fn update(
        &self,
        hypernodes: &Store<HyperNode>,
        nodes: &[Arc<Node>],
        projection: &mut Projection,
        writer: &Writer,
    ) -> Outcome {
        let settings = self.settings.current();
        let is_configured = |source| {
            settings.as_ref().is_some_and(|settings| settings.last_good.entry(source).is_some())
        };
        let mut trees = self.trees.lock().await;
        trees.retain(|source, _| is_configured(*source));
        self.metrics.note_config(
            settings.as_ref().is_none_or(|settings| settings.error.is_none()),
            is_configured,
        );
        let is_off = |it: &Settings| it.error.is_none() && it.last_good.entries.is_empty();
        if writer.is_planning() && settings.as_ref().is_none_or(is_off) {
            writer.apply(leftovers::forecast(&self.config_map, &hypernodes.all())).await?;
        }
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
        // Skip this if the configuration is invalid: the rejected edit may have enabled the source.
        if error.is_none() {
            for notice in leftovers::notices(last_good, &hypernodes.all()) {
                notes.warn(config_map, "LeftoverHyperNodes", notice);
            }
        }

        let mut syncer =
            Syncer { settings, hypernodes, nodes, writer, placed: HashSet::new(), projection };
        let (mut outcomes, mut has_heard_all) = (Vec::new(), !last_good.entries.is_empty());
        for entry in &last_good.entries {
            let news = self.readings.latest(entry);
            has_heard_all &= news.is_some();
            let (newest, is_failing) = news.unwrap_or_default();
            let state = trees.entry(entry.source).or_default();
            outcomes.push(syncer.sync(entry, newest, state).await);
            self.metrics.note_health(entry.source, !is_failing && state.is_healthy());
        }

        let names = nodes.iter().map(|node| node.meta.name());
        let unplaced: Vec<_> = names.filter(|name| !syncer.placed.contains(*name)).collect();
        let (count, all) = (unplaced.len(), nodes.len());
        self.metrics.note_unplaced(has_heard_all.then_some(count));
        if let Some(names) = name_some(unplaced.into_iter()).filter(|_| has_heard_all) {
            let message =
                format!("{count} of the {all} Nodes are not placed by any source: {names}");
            notes.warn(config_map, "UnplacedNodes", message);
        }
        outcomes.push(writer.apply(notes).await);
        Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }
}
