//! Tests of writes that the API server accepts but does not store.

use super::*;

/// The mock server never stores a spec, so it ignores this change.
fn pruned(key: &str) -> Change {
    Change::patch(&meta(key), json!({"spec": {"new": 1}}), "a test").announced_as("Changed")
}

fn unchanging() -> Fixture {
    Fixture::new(|_| Reply::Version("1"))
}

#[tokio::test(start_paused = true)]
async fn an_ignored_write_is_sent_once_for_each_version_and_body() {
    let fixture = unchanging();
    for _ in 0..3 {
        let (outcome, receipt) = fixture.apply([pruned("a")]).await;
        assert_eq!((outcome.unwrap(), statuses(&receipt)), (None, vec!["AlreadyDone".into()]));
        assert!(receipt.written.is_empty());
    }
    assert_eq!((fixture.sent("PATCH").len(), fixture.events().await.len()), (1, 0));

    let mut edited = meta("a");
    edited.resource_version = "7".into();
    let on_another_version = Change::patch(&edited, pruned("a").body(), "");
    let with_another_body = Change::patch(&meta("a"), json!({"spec": {"new": 2}}), "");
    fixture.apply([on_another_version, with_another_body, pruned("b")]).await.0.unwrap();
    assert_eq!(fixture.sent("PATCH").len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_asks_for_nothing_new_is_always_sent() {
    let fixture = unchanging();
    for _ in 0..2 {
        assert_eq!(statuses(&fixture.apply([patch("a")]).await.1), ["Written"]);
    }
    assert_eq!(fixture.sent("PATCH").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_ignored_write_still_guards_later_stages_against_a_stale_store() {
    let fixture = Fixture::new(|sent| match sent.at < SECOND {
        true => Reply::Version("1"),
        false => Reply::Error(409, "modified"),
    });
    fixture.apply([pruned("a")]).await.0.unwrap();
    sleep(SECOND).await;
    let [guarded, mut bare] = [(); 2].map(|()| {
        let mut plan = Plan::of([pruned("a")]);
        plan.then([Change::delete(&meta("b"), "a test")]);
        plan
    });
    assert!(is_outdated(&fixture.writer.apply(guarded).await));
    assert!(fixture.sent("DELETE").is_empty());

    assert!(fixture.writer.remove_ignored(&mut bare));
    assert_eq!((bare.summary(), bare.stages().len()), (vec!["delete b".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn after_ten_minutes_one_write_finds_out_for_all() {
    let upgrade = SECOND * 1000;
    let fixture =
        Fixture::new(move |sent| Reply::Version(if sent.at < upgrade { "1" } else { "2" }));
    for expected in [4, 5] {
        for _ in 0..2 {
            let mut plan = Plan::of(["a", "b", "c"].map(pruned));
            plan.then([pruned("d")]);
            fixture.writer.apply(plan).await.unwrap();
        }
        assert_eq!(fixture.sent("PATCH").len(), expected);
        sleep(SECOND * 600).await;
    }
    for name in ["a", "b", "c", "d"] {
        fixture.apply([pruned(name)]).await.0.unwrap();
    }
    assert_eq!(fixture.sent("PATCH").len(), 9, "after the upgrade, all are sent");
}
