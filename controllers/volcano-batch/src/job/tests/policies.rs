use super::*;

fn after(timeout: &str, event: &str, action: &str) -> Value {
    with(on(event, action), json!({"timeout": timeout}))
}

#[test]
fn a_job_runs_max_retry_times_and_keeps_the_last_failure() {
    let mut world = World::with_policies(&[on("PodFailed", "RestartJob")]);
    for retries in 1..=2 {
        let status = world.end("a-1", &[7]).step().then(|| world.status()).unwrap();
        assert_eq!((status.phase(), status.counts.terminating), (Restarting, 2));
        world.start_pods();
        assert_eq!((world.counters(), world.why()), ((retries, retries), ": ".into()));
    }
    world.end("a-1", &[7]).start_pods();
    assert_eq!(world.phases[..3], [Restarting, Pending, Running]);
    assert_eq!(world.phases[6..], [Restarting, Failed]);
    assert_eq!(
        world.why(),
        "MaxRetryReached: pod job-a-1 failed with exit code 7, and all 3 tries are used up"
    );
    assert_eq!(
        (world.names(), world.status().counts.failed, world.created.len()),
        (vec!["a-1"], 1, 4)
    );
}

#[test]
fn each_stop_passes_through_its_phase_and_spares_finished_pods() {
    for (action, phases) in [
        ("AbortJob", [Aborting, Aborted]),
        ("TerminateJob", [Terminating, Terminated]),
        ("CompleteJob", [Completing, Completed]),
    ] {
        let mut world = World::with_policies(&[on("PodFailed", action)]);
        assert_eq!(world.end("a-0", &[1]).settle().phases, phases[..1]);
        assert_eq!(world.start_pods().phases, phases);
        assert_eq!((world.names(), world.counters()), (vec!["a-0"], (1, 0)));
        assert_eq!(
            world.announcements,
            [format!("{action}, since pod job-a-0 failed with exit code 1")]
        );
    }
}

#[test]
fn the_tasks_policies_come_first_and_an_exit_code_matches_any_container() {
    let own = json!({"policies": [{"exitCode": 3, "action": "AbortJob"}]});
    let of_job =
        json!({"policies": [{"events": ["PodEvicted", "PodFailed"], "action": "TerminateJob"}]});
    for (pod, codes, expected) in
        [("a-0", [0, 3], Aborting), ("a-0", [0, 4], Terminating), ("b-0", [3, 3], Terminating)]
    {
        let mut world =
            World::running(&[with(task("a", 1), own.clone()), task("b", 1)], of_job.clone());
        assert_eq!(world.end(pod, &codes).settle().phases, [expected]);
    }
}

#[test]
fn a_targeted_restart_takes_only_its_pods() {
    let partitioned = with(task("a", 4), json!({"partitionPolicy": {"partitionSize": 2}}));
    for (action, expected) in [
        ("RestartPod", &["a-0", "a-1"][..]),
        ("RestartPartition", &["a-0", "a-1"]),
        ("RestartTask", &["a-0", "a-1", "a-2", "a-3"]),
    ] {
        let mut world = World::running(
            &[partitioned.clone(), task("b", 1)],
            json!({"policies": [on("*", action)]}),
        );
        world.end("a-3", &[0]).settle().end("a-0", &[1]).remove("a-1").set_group("Running");
        // The restart briefly leaves the gang incomplete, which must not raise a second event.
        world.settle().set_group("Unknown").start_pods().created.sort();
        assert_eq!((world.created.join(" "), world.counters()), (expected.join(" "), (0, 1)));
        assert_eq!(
            (world.status().phase(), world.group.unwrap().json()["status"]["phase"].as_str()),
            (Running, Some("Unknown"))
        );
    }
}

#[test]
fn a_pod_that_succeeds_between_its_mark_and_its_deletion_does_not_run_again() {
    let mut world = World::with_policies(&[]);
    let mut step = world.command("AbortJob").decide();
    world.store(&mut step);
    world.edit("a-0", |pod| pod.annotation(OUT_OF_SYNC, "true")).end("a-0", &[0]);
    // The next manager finds the pod marked and succeeded, but not yet deleted.
    let mut step = world.restart_manager().decide();
    world.store(&mut step);
    world.set_deletion("a-0", 0).start_pods().command("ResumeJob").start_pods();
    assert_eq!((world.status().counts.succeeded, world.created), (1, vec!["a-1".into()]));
}

#[test]
fn a_restart_that_was_stored_is_finished_by_the_next_manager_and_counted_once() {
    for (action, expected) in [("RestartPod", 1), ("RestartTask", 2), ("RestartJob", 2)] {
        let mut world = World::with_policies(&[on("*", action)]);
        let mut step = world.end("a-0", &[1]).decide();
        world.store(&mut step);
        world.restart_manager().start_pods();
        assert_eq!(
            (world.created.len(), world.status().retry_count, world.status().phase()),
            (expected, 1, Running)
        );
    }
}

#[test]
fn a_pod_that_fails_or_succeeds_on_its_way_out_was_evicted() {
    for (code, is_watched) in [(137, true), (0, true), (0, false)] {
        let mut world =
            World::with_policies(&[on("PodFailed", "TerminateJob"), on("PodEvicted", "AbortJob")]);
        world.delete("a-0").end("a-0", &[code]).settle();
        // The kubelet's final delete request overwrites the time at which the deletion began.
        world.wait(5).set_deletion("a-0", 0).settle();
        assert_eq!((world.status().counts.terminating, world.status().counts.succeeded), (1, 0));
        world.remove("a-0");
        if !is_watched {
            world.restart_manager();
        }
        assert_eq!(world.settle().phases, [Aborting]);
        assert_eq!(world.why(), "PodEvicted: pod job-a-0 was deleted");
    }
}

#[test]
fn a_disruption_before_the_end_is_an_eviction_even_if_nobody_watched() {
    let mut world = World::with_policies(&[]);
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "lastTransitionTime": world.now});
    world.edit("a-0", |pod| pod.status(&json!({"conditions": [condition]})));
    world.wait(2).end("a-0", &[0]).set_deletion("a-0", 0).settle().remove("a-0").settle();
    assert_eq!(world.created, ["a-0"]);
}

#[test]
fn the_success_of_an_earlier_jobs_pod_does_not_count_for_a_pod_of_the_same_name() {
    let mut world = World::with_policies(&[]);
    let earlier = object(JOBS, "default/job").with(&json!({"metadata": {"uid": "earlier"}}));
    world.edit("a-0", |_| pod("job-a-0").of_kind(PODS).owned_by(&earlier.build().meta));
    world.end("a-0", &[0]).remove("a-0").settle();
    assert_eq!(world.created, ["a-0"]);
}

#[test]
fn a_pod_that_has_succeeded_counts_once_it_is_gone_and_does_not_run_again() {
    let ways: [fn(&mut World) -> &mut World; 4] = [
        |world| world.settle().remove("a-0").restart_manager(),
        |world| world.remove("a-0"),
        // A finalizer keeps it.
        |world| world.set_deletion("a-0", 0).settle().remove("a-0").restart_manager(),
        // Its kubelet reported late.
        |world| world.wait(300).set_deletion("a-0", 30).settle().remove("a-0").restart_manager(),
    ];
    for way in ways {
        let mut world =
            World::with_policies(&[on("PodEvicted", "RestartJob"), on("Unknown", "RestartJob")]);
        way(world.end("a-0", &[0])).set_group("Unknown").settle();
        assert_eq!(
            (&world.group_spec()["minMember"], &world.group_spec()["minTaskMember"]["a"]),
            (&json!(1), &json!(1))
        );
        world.end("a-1", &[0]).settle();
        assert_eq!((&world.phases[..], world.status().counts.succeeded), (&[Completed][..], 2));
        assert!(world.created.is_empty());
    }
}

#[test]
fn a_pod_that_fails_and_goes_raises_one_event_that_has_a_policy() {
    let evicted = on("PodEvicted", "AbortJob");
    for (policies, expected) in [
        (vec![evicted.clone(), on("PodFailed", "TerminateJob")], Terminating),
        (vec![evicted.clone(), after("1m", "PodFailed", "TerminateJob")], Pending),
        (vec![evicted], Aborting),
    ] {
        for is_seen_between in [true, false] {
            let mut world = World::with_policies(&policies);
            world.end("a-0", &[1]);
            if is_seen_between {
                world.settle();
            }
            assert_eq!(world.remove("a-0").settle().phases, [expected]);
        }
    }
}

#[test]
fn what_happened_while_no_manager_ran_is_taken_in_its_order() {
    let policies = [
        on("TaskCompleted", "CompleteJob"),
        on("PodFailed", "TerminateJob"),
        on("PodEvicted", "AbortJob"),
    ];
    let world = || World::running(&[task("a", 1), task("b", 2)], json!({"policies": policies}));
    let first = |world: &mut World| world.restart_manager().settle().phases[0];
    assert_eq!(first(world().end("a-0", &[0]).wait(1).end("b-0", &[1]).remove("b-1")), Completing);
    assert_eq!(first(world().end("b-0", &[1]).wait(1).end("a-0", &[0])), Terminating);
    assert_eq!(first(world().end("b-0", &[1]).remove("b-1")), Aborting);
}

#[test]
fn a_task_completes_with_its_last_pod() {
    let mut world = World::running(
        &[task("a", 2), task("b", 1)],
        json!({"policies": [on("TaskCompleted", "CompleteJob")]}),
    );
    assert_eq!(world.end("a-0", &[0]).settle().remove("a-0").settle().phases, []);
    assert_eq!(world.end("a-1", &[0]).settle().phases, [Completing]);
}

#[test]
fn a_task_fails_when_the_restarts_of_its_live_pods_add_up() {
    let restarts = |part: &'static str, count| {
        move |pod: Builder<Pod>| pod.status(&json!({part: [{"restartCount": count}]}))
    };
    for (max_retry, expected) in [(0, &[Aborting][..]), (4, &[]), (-1, &[])] {
        let task = with(task("a", 2), json!({"maxRetry": max_retry}));
        let mut world =
            World::running(&[task], json!({"policies": [on("TaskFailed", "AbortJob")]}));
        assert_eq!(world.edit("a-0", restarts("containerStatuses", 2)).settle().phases, []);
        assert_eq!(
            world.edit("a-1", restarts("initContainerStatuses", 1)).settle().phases,
            expected
        );
    }
}

#[test]
fn a_timer_outlasts_the_manager_and_ends_when_the_pod_runs() {
    for event in ["PodEvicted", "PodPending"] {
        let world = || {
            let mut world = World::with_policies(&[after("5m", event, "AbortJob")]);
            world.remove("a-0").settle().restart_manager().wait(299).settle();
            assert_eq!(
                (world.status().phase(), world.decide().recheck),
                (Pending, Some(Duration::from_secs(1)))
            );
            assert_eq!(world.announcements, [format!("AbortJob in 300s, for {event}")]);
            world
        };
        assert_eq!(world().wait(1).settle().status().state.reason, event);
        let mut recovered = world();
        assert_eq!(
            recovered.edit("a-0", |pod| pod.running_on("node")).wait(600).settle().phases,
            [Pending, Running]
        );
    }
}

#[test]
fn an_action_cancels_the_timers_of_its_scope() {
    let mut world = World::running(
        &[task("a", 2), task("b", 2)],
        json!({"maxRetry": 9, "policies": [after("10s", "PodFailed", "RestartTask")]}),
    );
    world.end("a-0", &[1]).settle().wait(5).end("a-1", &[1]).end("b-0", &[1]).settle();
    assert_eq!((world.wait(5).start_pods().counters(), world.created.len()), ((0, 1), 2));
    assert_eq!(world.wait(5).start_pods().counters(), (0, 2));
    assert_eq!(world.wait(60).settle().created, ["a-0", "a-1", "b-0", "b-1"]);
}

#[test]
fn a_pending_pod_matches_only_a_policy_with_a_timeout() {
    let mut world = World::new(&[task("a", 1)], json!({"policies": [on("*", "AbortJob")]}));
    assert_eq!(world.settle().wait(3600).settle().phases, [Pending]);
}

#[test]
fn a_group_that_turns_unknown_raises_that_once_in_any_version() {
    let mut world = World::with_policies(&[on("Unknown", "RestartJob")]);
    for retries in 1..=2 {
        assert_eq!(world.set_group("Unknown").start_pods().counters(), (retries, retries));
    }
}

#[test]
fn whatever_destroys_or_counts_needs_live_reads() {
    let world = || World::with_policies(&[on("PodFailed", "RestartPod")]);
    assert!(world().decide().is_routine && world().end("a-0", &[0]).decide().is_routine);
    assert!(!world().end("a-0", &[1]).decide().is_routine);
    assert!(!world().remove("a-0").decide().is_routine);
    assert!(!world().command("AbortJob").decide().is_routine);
    assert!(!world().end("a-0", &[0]).end("a-1", &[0]).decide().is_routine);
}

#[test]
fn a_pod_that_only_the_store_still_has_decides_nothing_yet() {
    let mut world = World::with_policies(&[on("*", "RestartJob")]);
    let mut situation = world.remove("a-0").restart_manager().situation();
    situation.ghosts.push("job-a-0".into());
    let step = machine::step(&situation);
    assert!(step.announcements.is_empty() && step.missing.is_empty());
    assert_eq!(step.draft.ledger, World::with_policies(&[]).decide().draft.ledger);
}
