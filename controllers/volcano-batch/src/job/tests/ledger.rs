use super::*;
use crate::job::{
    ledger::{KEY, Ledger, PodState, Slot, is_overwritten},
    policies::{Action, Event},
};

/// A ledger in format 1. Every later release must be able to read it, so never edit it.
const STORED: &str = concat!(
    r#"{"format":1,"seal":"Running 1735689600 2 1 0 3 1 1 2 0","#,
    r#""pods":{"a":{"live":"0-1,7","leaving":"2","succeeded":"3","failed":"4","earlier":"5","removing":"6"}},"#,
    r#""timers":[{"event":"PodFailed","action":"RestartTask","due":"2025-01-01T00:05:00Z","task":"a","pods":"4"},"#,
    r#"{"event":"Unknown","action":"AbortJob","due":"2025-01-01T00:06:00Z"}],"#,
    r#""restarted":{"a":"6-7"},"released":["b"],"commands":["uid"],"replicas":[8,1],"teardown":true,"settling":true,"groupUnknown":true}"#,
);

fn job_with(ledger: &str) -> std::sync::Arc<Job> {
    let status = json!({
        "state": {"phase": "Running", "lastTransitionTime": "2025-01-01T00:00:00Z"},
        "version": 2, "retryCount": 1, "running": 3, "succeeded": 1, "failed": 1, "terminating": 2,
        "controlledResources": {KEY: ledger},
    });
    World::new(&[task("a", 8), task("b", 1)], json!({})).job.status(&status).build()
}

#[test]
fn format_1_is_read_whole_and_written_the_same() {
    let job = job_with(STORED);
    let ledger = Ledger::read(&job.status, &job.spec).unwrap();
    use PodState::*;
    let states = [Live, Live, Leaving, Succeeded, Failed, Earlier, Removing, Live];
    assert_eq!(Vec::from_iter(ledger.pods.values().copied()), states);
    assert_eq!(
        ledger.timers[&(Event::PodFailed, Some(Slot { task: 0, index: 4 }))].action,
        Action::RestartTask
    );

    let mut status = job.status.clone();
    status.controlled_resources.clear();
    ledger.write(&mut status, &job.spec);
    assert_eq!(status.controlled_resources[KEY], STORED);
}

#[test]
fn one_that_cannot_be_read_counts_as_none_and_as_no_rival() {
    let edits = [
        ("0-1,7", "1-0"),
        ("0-1,7", "0-4000000000"),
        ("0-1,7", ""),
        (r#""format":1"#, r#""format":2"#),
        ("{", ""),
    ];
    for (old, new) in edits {
        let job = job_with(&STORED.replace(old, new));
        assert_eq!(
            (Ledger::read(&job.status, &job.spec), is_overwritten(&job.status)),
            (None, false),
            "{new}"
        );
    }
}
