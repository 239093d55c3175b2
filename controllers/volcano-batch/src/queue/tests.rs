use std::time::Duration;

use controllers_framework::{
    Plan,
    testing::{Builder, object},
};
use serde_json::json;

use super::plan::{Situation, forecast, plan};
use crate::api::{CLOSED_BY_PARENT, COMMANDS, QUEUES, Queue};

/// Builds a queue. If `state` ends in `*`, the queue has the closed-by-parent annotation.
fn queue(name: &str, state: &str) -> Builder<Queue> {
    let queue = object(QUEUES, name).status(&json!({"state": state.trim_end_matches('*')}));
    let queue = if name == "root" { queue } else { queue.spec(&json!({"parent": "up"})) };
    queue.annotation(CLOSED_BY_PARENT, &state.ends_with('*').to_string())
}

fn situation(
    queue: &Builder<Queue>,
    parent: &str,
    has_groups: bool,
    actions: &[&str],
) -> Situation {
    let command = |action: &&str| {
        object(COMMANDS, &format!("default/{action}")).with(&json!({"action": action})).build()
    };
    Situation {
        queue: queue.build(),
        parent: Some(self::queue("up", parent).build()),
        has_groups,
        commands: actions.iter().map(command).collect(),
        now: "2025-01-01T00:01:00Z".parse().unwrap(),
    }
}

fn applied(queue: Builder<Queue>, plan: &Plan, writes: usize) -> Builder<Queue> {
    let of_queue = plan.changes().filter(|change| change.resource() == QUEUES.resource);
    of_queue.take(writes).fold(queue, |queue, change| queue.with(&change.body()))
}

#[test]
fn each_state_follows_from_the_stores_and_a_crash_between_writes_changes_nothing() {
    for (before, parent, has_groups, actions, expected) in [
        ("", "Open", false, &[][..], "Open"),
        ("", "", false, &[], "Open"),
        ("", "Closed", false, &[], "Closed*"),
        ("Unknown", "Open", false, &[], "Unknown"),
        ("Open", "Open", true, &["CloseQueue"], "Closing"),
        ("Unknown", "Open", false, &["CloseQueue"], "Closed"),
        ("Closing", "Open", true, &[], "Closing"),
        ("Closing", "Open", false, &[], "Closed"),
        ("Closed", "Open", true, &["CloseQueue"], "Closed"),
        ("Closed", "Open", false, &["CloseQueue", "OpenQueue", "SyncQueue"], "Open"),
        ("Open", "Open", false, &["OpenQueue", "CloseQueue"], "Closed"),
        ("Open", "Closing", true, &[], "Closing*"),
        ("Closed*", "Closing", false, &["OpenQueue"], "Closed*"),
        ("Closed*", "Closed", false, &["CloseQueue"], "Closed"),
        ("Closing*", "Open", true, &[], "Open"),
        ("Closed*", "Open", false, &["CloseQueue"], "Closed"),
    ] {
        let plan_for =
            |queue: &Builder<Queue>| plan(&situation(queue, parent, has_groups, actions));
        for writes_before_crash in 0..3 {
            let start = queue("q", before);
            let halfway = applied(start.clone(), &plan_for(&start), writes_before_crash);
            let end = applied(halfway.clone(), &plan_for(&halfway), 9);
            assert_eq!(end.build(), queue("q", expected).build(), "{before} {parent} {actions:?}");
            assert!(plan(&situation(&end, parent, has_groups, &[])).is_empty());
        }
    }
}

#[test]
fn root_stays_open_and_any_other_queue_gets_it_as_a_parent() {
    let root =
        Situation { parent: None, ..situation(&queue("root", "Open"), "", false, &["CloseQueue"]) };
    assert_eq!(plan(&root).summary(), ["delete CloseQueue"]);
    let orphan = queue("q", "Open").spec(&json!({"parent": null}));
    assert_eq!(
        plan(&situation(&orphan, "Open", false, &[])).bodies(),
        [json!({"spec": {"parent": "root"}})]
    );
}

#[test]
fn an_order_to_open_waits_three_minutes_for_the_parent() {
    let mut situation =
        situation(&queue("q", "Closed"), "Closed", false, &["CloseQueue", "OpenQueue"]);
    let waiting = plan(&situation);
    assert_eq!(
        (waiting.summary(), waiting.recheck()),
        (vec!["delete CloseQueue".into()], Some(Duration::from_secs(120)))
    );
    assert_eq!(waiting.warning("OpenQueue").unwrap(), "it cannot open before its parent up does");
    situation.now += Duration::from_secs(120);
    assert_eq!(plan(&situation).summary(), ["delete CloseQueue", "delete OpenQueue"]);
}

#[test]
fn the_children_that_follow_a_parent_are_forecast() {
    let children = [("open", "Open"), ("with", "Closed*"), ("own", "Closed")];
    let children = children.map(|(name, state)| queue(name, state).build());
    let followers = |state, above| {
        let situation = Situation {
            queue: queue("team", state).build(),
            parent: Some(queue("org", above).build()),
            has_groups: false,
            commands: Vec::new(),
            now: Default::default(),
        };
        let mut plan = Plan::default();
        forecast(&situation, &children, &mut plan);
        Vec::from_iter(plan.forecasts().map(|(key, message)| format!("{key}: {message}")))
    };
    assert_eq!(followers("Open", "Closed"), ["open: it closes right after its parent team"]);
    assert_eq!(followers("Closed*", "Open"), ["with: it opens right after its parent team"]);
    assert!(followers("Open", "Open").is_empty() && followers("Closed*", "Closed").is_empty());
}
