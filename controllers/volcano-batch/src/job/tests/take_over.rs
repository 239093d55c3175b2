use super::*;
use crate::job::{ledger::KEY, rivals::Rivals};

impl World {
    /// Removes the ledger, as if Volcano had run the Job so far.
    fn without_ledger(mut self) -> Self {
        self.job = self.job.status(&json!({"controlledResources": {KEY: null}}));
        self
    }
}

#[test]
fn a_start_is_no_event() {
    let policy = with(on("*", "RestartJob"), json!({"timeout": "1s"}));
    let mut world = World::with_policies(&[policy]).without_ledger();
    let before = world.status().state;
    world.set_group("Unknown").wait(60).settle().wait(60).settle();
    assert!(world.announcements.is_empty() && world.created.is_empty());
    assert_eq!(world.status().state, before);
}

#[test]
fn without_a_ledger_a_missing_pod_raises_nothing_and_a_failed_one_does() {
    let world = || World::with_policies(&[on("*", "AbortJob")]).without_ledger();
    let mut missing = world();
    assert_eq!(missing.remove("a-0").restart_manager().settle().created, ["a-0"]);
    assert_eq!(world().end("a-0", &[1]).settle().phases, [Aborting]);
}

#[test]
fn marked_pods_and_those_of_an_older_version_raise_nothing_and_only_the_marked_go() {
    let mut world = World::running(&[task("a", 4)], json!({"policies": [on("*", "AbortJob")]}))
        .without_ledger();
    world.job = world.job.status(&json!({"version": 2}));
    world.edit("a-0", |pod| pod.annotation(OUT_OF_SYNC, "true").annotation(JOB_VERSION, "2"));
    world.end("a-0", &[1]).end("a-1", &[1]).start_pods().remove("a-2").start_pods();
    assert_eq!((world.created.join(" "), world.announcements.len()), ("a-0 a-2".into(), 0));
    assert_eq!(world.names(), ["a-0", "a-1", "a-2", "a-3"]);
}

#[test]
fn the_pods_of_an_earlier_job_of_the_same_name_are_waited_for() {
    let mut world = World::new(&[task("a", 2)], json!({}));
    let earlier = world.job.clone().with(&json!({"metadata": {"uid": "earlier"}})).build();
    world
        .pods
        .insert("a-0".into(), pod("job-a-0").of_kind(PODS).owned_by(&earlier.meta).phase("Failed"));
    assert_eq!((world.settle().created.join(" "), world.status().counts.failed), ("a-1".into(), 0));
    assert_eq!(world.remove("a-0").settle().created, ["a-1", "a-0"]);
}

#[test]
fn a_write_by_another_manager_voids_the_ledger_and_holds_the_job_for_a_minute() {
    let mut world = World::with_policies(&[on("PodEvicted", "AbortJob")]);
    let rivals = Rivals::new(&[world.job.build()], world.now);
    let hold =
        |world: &mut World| rivals.hold(&world.job.build(), world.now).map(|left| left.as_secs());
    assert_eq!(hold(&mut world), None);
    for running in [1, 0] {
        world.job = world.job.clone().status(&json!({"running": running}));
        assert_eq!((hold(&mut world), hold(world.wait(59))), (Some(60), Some(1)));
    }
    assert_eq!(hold(world.wait(1)), None);
    // A manager that starts now sees that the other write is old, and does not wait.
    assert_eq!(
        Rivals::new(&[world.job.build()], world.now).hold(&world.job.build(), world.now),
        None
    );
    assert_eq!(world.remove("a-0").settle().phases, [Pending]);
}
