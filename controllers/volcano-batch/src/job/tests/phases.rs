use super::*;

#[test]
fn a_job_gets_pods_only_once_its_group_is_admitted_and_passes_through_each_phase() {
    let mut world = World::new(&[task("a", 2)], json!({}));
    while world.step() {}
    world.set_group("Pending").step();
    assert!(world.group.is_some() && world.pods.is_empty());

    world.set_group("Inqueue").start_pods().end("a-0", &[0]).wait(90).end("a-1", &[0]).settle();
    assert_eq!(world.phases, [Pending, Running, Completed]);
    let status = &world.job.json()["status"];
    assert_eq!((&status["succeeded"], &status["running"]), (&json!(2), &Value::Null));
    assert_eq!(status["taskStatusCount"], json!({"a": {"phase": {"Succeeded": 2}}}));
    assert_eq!((&status["runningDuration"], &status["minAvailable"]), (&json!("1m30s"), &json!(2)));
    assert_eq!(Vec::from_iter(world.status().conditions.iter().map(|it| it.status)), world.phases);
    assert!(world.group.is_none() && world.status().controlled_resources.is_empty());
}

#[test]
fn a_finished_job_is_never_written_again() {
    let mut world = World::with_policies(&[on("PodEvicted", "RestartJob")]);
    let before = world.end("a-0", &[0]).end("a-1", &[7]).settle().status();
    assert_eq!(
        world.why(),
        "PodFailed: fewer than 2 pods of the task a succeeded: pod job-a-1 failed with exit code 7"
    );
    assert_eq!((before.phase(), before.counts.succeeded, before.counts.failed), (Failed, 1, 1));

    world.wait(60).delete("a-0").delete("a-1").command("RestartJob").settle();
    assert_eq!(world.status(), before);
    assert!(world.created.is_empty() && world.commands.is_empty() && world.decide().is_routine);
}

#[test]
fn the_minimums_decide_whether_a_job_has_failed() {
    let tasks = [with(task("a", 2), json!({"minAvailable": 1})), task("b", 1)];
    for (spec, codes, expected) in [
        (json!({"minAvailable": 2}), [0, 1, 0], Completed),
        (json!({"minAvailable": 2}), [0, 0, 1], Failed),
        // The tasks' minimums do not apply if `minAvailable` is below their sum.
        (json!({"minAvailable": 1}), [0, 1, 1], Completed),
        (json!({"minAvailable": 1}), [1, 1, 1], Failed),
        (json!({"minAvailable": 1, "minSuccess": 3}), [0, 0, 1], Failed),
    ] {
        let mut world = World::running(&tasks, spec.clone());
        for (name, code) in ["a-0", "a-1", "b-0"].into_iter().zip(codes) {
            assert_eq!(world.status().phase(), Running);
            world.end(name, &[code]);
        }
        assert_eq!(world.settle().status().phase(), expected, "{spec} {codes:?}");
    }
}

#[test]
fn enough_successes_complete_a_job_and_stop_its_other_pods() {
    let mut world = World::running(&[task("a", 3)], json!({"minSuccess": 1}));
    let finished = world.end("a-1", &[0]).settle().status();
    assert_eq!((finished.phase(), finished.counts.terminating), (Completed, 2));

    // A pod that exits with 0 on SIGTERM does not count as a success.
    let last = world.wait(5).end("a-0", &[0]).settle().finish_deletions().settle().status();
    assert_eq!(
        (last.counts.succeeded, last.counts.is_still(), last.state),
        (1, true, finished.state)
    );
    assert_eq!(world.names(), ["a-1"]);
}

#[test]
fn scaling_adds_and_removes_the_last_pods_and_raises_nothing() {
    let mut world = World::with_policies(&[on("*", "TerminateJob")]);
    let mut scale = |replicas: u32| {
        world.job = world
            .job
            .clone()
            .spec(&json!({"minAvailable": replicas, "tasks": [task("a", replicas)]}));
        world.start_pods();
        assert_eq!((world.status().phase(), world.counters()), (Running, (0, 0)));
        assert_eq!(world.group_spec()["minTaskMember"]["a"], replicas);
        world.names().join(" ")
    };
    assert_eq!([3, 1, 0, 2].map(&mut scale), ["a-0 a-1 a-2", "a-0", "", "a-0 a-1"]);
}

#[test]
fn a_job_whose_gang_waits_again_is_pending_again() {
    let mut world = World::with_policies(&[]);
    world.remove("a-0").settle();
    assert_eq!((&world.phases[..], &world.created[..]), (&[Pending][..], &["a-0".to_owned()][..]));
}

#[test]
fn a_huge_job_gets_its_pods_in_parts_that_each_task_shares() {
    let mut world = World::new(&[task("a", 2_000_000_000), task("b", 3)], json!({}));
    world.step();
    let missing = world.set_group("Inqueue").decide().missing;
    assert_eq!((missing.len(), missing.iter().filter(|slot| slot.task == 1).count()), (500, 3));
}

#[test]
fn only_the_counts_of_a_large_job_whose_pods_are_starting_wait_to_be_written() {
    let pause = |world: &World| {
        let pause = world.decide().draft.pause(&world.job.build(), world.now);
        pause.map(|pause| pause.as_secs())
    };
    let starting = |pods, gang| {
        let mut world = World::new(&[task("a", pods)], json!({"minAvailable": gang}));
        world.settle().edit("a-0", |pod| pod.running_on("node"));
        world
    };
    assert_eq!(pause(&starting(199, 199)), None);
    assert_eq!(pause(&starting(400, 1)), None, "the Job is Running now");
    assert_eq!(pause(starting(400, 400).end("a-0", &[0])), None, "the success must be stored");

    let mut world = starting(400, 400);
    assert_eq!(pause(&world), Some(2));
    assert_eq!(pause(world.wait(1)), Some(1));
    assert_eq!(pause(world.wait(1)), None);
    world.now -= Duration::from_secs(60);
    assert_eq!(pause(&world), None, "the last write was by a clock that is ahead");

    let mut world = starting(400, 1);
    world.settle().edit("a-1", |pod| pod.running_on("node"));
    assert_eq!(pause(&world), Some(2));
    world.pods.values_mut().for_each(|pod| *pod = pod.clone().running_on("node"));
    assert_eq!(pause(&world), None, "the last pod has started");
}
