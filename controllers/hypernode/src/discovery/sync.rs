//! Reconciles one source's HyperNodes, working around any writes that the API server refuses.

use std::{collections::HashSet, sync::Arc, time::Duration};

use controllers_framework::{ChangeStatus, Outcome, Receipt, WriteError, Writer};
use jiff::Timestamp;
use shared_informers::{
    Store, Text,
    records::{HyperNode, MemberKind, Node},
};

use super::{
    super::{
        conflicts::ConflictBackoff,
        projection::Projection,
        sources::{Layout, SOURCE_LABEL, StoredTree},
    },
    config::Entry,
    decision::{Decision, Inputs},
    live, rewrite,
    settings::Settings,
};

/// The delay before a write that the API server ignored is sent again. Polling is needed because a
/// CRD upgrade causes no watch event on HyperNodes.
const RECHECK_IGNORED_AFTER: Duration = Duration::from_secs(10 * 60);

/// The state that is kept for a source between reconciles.
#[derive(Default)]
pub(super) struct TreeState {
    /// The layout in use. It stays in use while a newer layout is held.
    accepted: Option<Arc<Layout>>,
    backoff: ConflictBackoff,
    /// The HyperNodes whose writes were refused since the last pass that succeeded.
    refused: HashSet<Text>,
    is_held: bool,
    is_failing: bool,
}

/// One pass over all sources.
pub(super) struct Syncer<'a> {
    pub(super) settings: &'a Settings,
    pub(super) hypernodes: &'a Store<HyperNode>,
    pub(super) nodes: &'a [Arc<Node>],
    pub(super) writer: &'a Writer,
    /// The Nodes placed by the sources that have been synced so far.
    pub(super) placed: HashSet<Text>,
    pub(super) projection: &'a mut Projection,
}

impl TreeState {
    pub(super) fn is_healthy(&self) -> bool {
        !self.is_held && !self.is_failing && !self.backoff.is_contested()
    }
}

impl Syncer<'_> {
    pub(super) async fn sync(
        &mut self,
        entry: &Entry,
        newest: Option<Arc<Layout>>,
        state: &mut TreeState,
    ) -> Outcome {
        let mut inputs = Inputs {
            entry,
            config_map: &self.settings.config_map,
            newest,
            accepted: state.accepted.clone(),
            frozen: HashSet::new(),
            now: Timestamp::now(),
        };
        // A refused write stops the plan, so plan the rest again around the refused HyperNodes. The
        // first error is returned and causes a requeue, which retries them.
        let mut outcome = Ok(None);
        loop {
            let frozen_before = inputs.frozen.len();
            let attempt = self.attempt(&mut inputs, state).await;
            outcome = outcome.and(attempt);
            if inputs.frozen.len() == frozen_before {
                break;
            }
        }
        if outcome.is_ok() {
            state.refused.clear();
        }
        state.refused.extend(inputs.frozen);
        match outcome.as_ref().map_err(|error| error.downcast_ref()) {
            // A conflict does not show whether the remaining writes would have succeeded.
            Err(Some(WriteError::Outdated)) => {}
            _ => state.is_failing = outcome.is_err(),
        }
        outcome
    }

    async fn attempt(&mut self, inputs: &mut Inputs<'_>, state: &mut TreeState) -> Outcome {
        let existing = self.hypernodes.all();
        let mut decision = inputs.decide(&existing, self.nodes);
        self.note_placed(&decision, &StoredTree::of(inputs.entry.source, &existing));

        // Before Volcano 1.14 the CRD drops `tierName`, so each HyperNode always seems to need it.
        let mut has_ignored = self.writer.remove_ignored(&mut decision.plan);
        // An accepted layout is never checked again, so accepting one also needs live reads.
        let matters = decision.plan.changes().next().is_some() || decision.layout != state.accepted;
        if matters && !self.writer.is_dry_run() {
            drop(decision);
            let text = self.settings.text.as_deref();
            match live::decide(inputs, text, self.nodes, self.writer.api()).await? {
                Some(confirmed) => decision = confirmed,
                None => return Ok(Some(live::STALE_STORE_RECHECK)),
            }
            has_ignored |= self.writer.remove_ignored(&mut decision.plan);
        }
        let Decision { layout, is_held, tree, plan, .. } = decision;
        inputs.accepted.clone_from(&layout);
        (state.accepted, state.is_held) = (layout, is_held);
        if self.writer.is_dry_run() {
            self.projection.add(&plan, &existing)?;
        }

        let mut receipt = Receipt::default();
        let doubtful = rewrite::doubtful_changes(&plan, &state.refused);
        let probed = self.writer.probe(doubtful, &mut receipt).await;
        inputs.frozen.extend(receipt.refused.into_iter().map(|key| key.name));
        probed?;

        // An edit to a hand-written parent is a legitimate cause of writes, so it changes the goal.
        let hand_written = existing.iter().filter(|other| other.labels.get(SOURCE_LABEL).is_none());
        let mut versions: Vec<_> =
            hand_written.map(|other| (&other.meta.uid, other.generation)).collect();
        versions.sort();
        let about = |_: &str| Some(inputs.config_map);
        let (outcome, receipt) =
            state.backoff.apply(plan, (tree, versions), about, self.writer).await;
        has_ignored |= receipt.results.iter().any(|it| it.status == ChangeStatus::AlreadyDone);
        inputs.frozen.extend(receipt.refused.into_iter().map(|key| key.name));
        Ok(outcome?.into_iter().chain(has_ignored.then_some(RECHECK_IGNORED_AFTER)).min())
    }

    fn note_placed(&mut self, decision: &Decision, stored: &StoredTree<'_>) {
        self.placed.extend(decision.tree.iter().flat_map(|domain| &domain.nodes).cloned());
        if decision.layout.is_none() {
            let listed = stored.iter().flat_map(|leaf| leaf.exact_members(MemberKind::Node));
            self.placed.extend(listed.cloned());
        }
    }
}
