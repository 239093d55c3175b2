//! Derives a queue's state from its parent's state, its PodGroups and its newest Command.

use std::{sync::Arc, time::Duration};

use controllers_framework::{Change, Plan};
use jiff::Timestamp;
use serde_json::json;
use shared_informers::ObjectKey;

use crate::api::{CLOSED_BY_PARENT, Command, Queue, QueueState, after, time_between};

const ROOT: &str = "root";
const OPEN: &str = "OpenQueue";
const CLOSE: &str = "CloseQueue";
/// How long `OpenQueue` waits for a closed parent, which is about as long as Volcano retries.
/// Without a limit, a queue could open unexpectedly days later.
const WAIT_FOR_PARENT: Duration = Duration::from_secs(180);
/// Volcano's field manager. Volcano applies the state without force, so it must still own the field
/// if a user switches back.
const FIELD_MANAGER: &str = "queue-controller";

pub(super) struct Situation {
    pub(super) queue: Arc<Queue>,
    pub(super) parent: Option<Arc<Queue>>,
    /// Whether the queue has any PodGroup, in any phase.
    pub(super) has_groups: bool,
    /// The queue's Commands, oldest first.
    pub(super) commands: Vec<Arc<Command>>,
    pub(super) now: Timestamp,
}

pub(super) fn parent_of(queue: &Queue) -> Option<ObjectKey> {
    let parent = queue.parent.clone().unwrap_or(ROOT.into());
    (*queue.meta.name() != ROOT).then(|| ObjectKey::cluster(parent))
}

pub(super) fn plan(situation: &Situation) -> Plan {
    let Situation { queue, parent, commands, now, .. } = situation;
    let mut plan = Plan::default();
    let order = newest_order(commands);
    let closed_parent = parent.as_ref().filter(|parent| parent.is_closed_or_closing());
    let (state, by_parent, reason) = next_state(situation, order.map(|it| it.action.as_str()));

    let mark = |is_on: bool| {
        let patch = json!({"metadata": {"annotations": {CLOSED_BY_PARENT: is_on.to_string()}}});
        Change::patch(&queue.meta, patch, reason)
    };
    let opens = state == QueueState::Open && queue.is_closed_or_closing();
    // While a queue is closed, the annotation says whether it reopens with its parent.
    plan.then((by_parent != queue.is_closed_by_parent && !opens).then(|| mark(by_parent)));
    plan.then((queue.state != Some(state)).then(|| set_state(queue, state, reason)).flatten());
    plan.then(opens.then(|| mark(false)));

    // Delete the newest Command last. Otherwise an older one could be left, and be executed.
    let others = commands.iter().filter(|it| order.is_none_or(|order| order.meta != it.meta));
    plan.then(
        others.map(|command| command.removal("is not its queue's newest open or close Command")),
    );
    if let Some(order) = order {
        let mut left = Duration::ZERO;
        if let Some(parent) = closed_parent.filter(|_| order.action == OPEN) {
            let message = format!("it cannot open before its parent {} does", parent.meta.name());
            plan.warn(&queue.meta, OPEN, message);
            left = time_between(*now, after(order.created, WAIT_FOR_PARENT));
        }
        if left.is_zero() {
            plan.then([order.removal("has been dealt with")]);
        } else {
            plan.recheck_in(left);
        }
    }
    // Set the parent last, because admission may reject it and the state does not depend on it.
    if queue.parent.is_none() && parent_of(queue).is_some() {
        plan.then([Change::patch(
            &queue.meta,
            json!({"spec": {"parent": ROOT}}),
            "it has no parent",
        )]);
    }
    plan
}

/// Forecasts which child queues will open or close with this queue, for the `plan` command.
pub(super) fn forecast(situation: &Situation, children: &[Arc<Queue>], plan: &mut Plan) {
    let Situation { queue, commands, .. } = situation;
    let (state, ..) = next_state(situation, newest_order(commands).map(|it| it.action.as_str()));
    let closes = matches!(state, QueueState::Closing | QueueState::Closed);
    for child in children.iter().filter(|_| closes != queue.is_closed_or_closing()) {
        if closes != child.is_closed_or_closing() && (closes || child.is_closed_by_parent) {
            let (verb, parent) = (if closes { "closes" } else { "opens" }, queue.meta.name());
            plan.forecast(&child.meta, format!("it {verb} right after its parent {parent}"));
        }
    }
}

fn newest_order(commands: &[Arc<Command>]) -> Option<&Arc<Command>> {
    commands.iter().rfind(|command| [OPEN, CLOSE].contains(&command.action.as_str()))
}

/// Returns the next state, whether the queue is closed because of its parent, and the reason.
fn next_state(situation: &Situation, order: Option<&str>) -> (QueueState, bool, &'static str) {
    let Situation { queue, parent, has_groups, .. } = situation;
    let is_parent_closed = parent.as_ref().is_some_and(|parent| parent.is_closed_or_closing());
    let is_parent_open = parent.as_ref().is_some_and(|it| it.state == Some(QueueState::Open));
    let closed = match queue.state {
        Some(QueueState::Closed) => QueueState::Closed,
        _ if *has_groups => QueueState::Closing,
        _ => QueueState::Closed,
    };
    match (order, queue.is_closed_or_closing()) {
        (Some(CLOSE), _) if parent_of(queue).is_some() => (closed, false, "a Command closes it"),
        (Some(OPEN), _) if !is_parent_closed => (QueueState::Open, false, "a Command opens it"),
        (_, false) if is_parent_closed => (closed, true, "its parent is closed"),
        (_, false) => (queue.state.unwrap_or(QueueState::Open), false, "nothing closes it"),
        (_, true) if queue.is_closed_by_parent && is_parent_open => {
            (QueueState::Open, false, "its parent is open again")
        }
        (_, true) => (closed, queue.is_closed_by_parent, "its last PodGroup is gone"),
    }
}

fn set_state(queue: &Queue, state: QueueState, reason: &str) -> Option<Change> {
    let change = Change::apply_status(&queue.meta, &json!({"state": state}), reason).ok()?;
    let change = change.as_field_manager(FIELD_MANAGER);
    Some(match state {
        QueueState::Open => change.refused_as(OPEN),
        _ => change.refused_as(CLOSE).with_event(
            &queue.meta,
            CLOSE,
            format!("it is {state:?}: {reason}"),
        ),
    })
}
