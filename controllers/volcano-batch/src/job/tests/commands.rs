use super::*;

#[test]
fn suspending_resuming_and_restarting_use_up_no_retries() {
    let mut world = World::with_policies(&[on("PodEvicted", "RestartJob")]);
    world.end("a-1", &[0]).settle();
    for _ in 0..3 {
        world.command("AbortJob").start_pods().command("ResumeJob").start_pods();
    }
    assert_eq!(world.phases[..5], [Aborting, Aborted, Restarting, Pending, Running]);
    assert_eq!(world.created, ["a-0"; 3], "the pod that has succeeded does not run again");
    world.command("RestartJob").start_pods();
    assert_eq!(
        (world.status().phase(), world.status().retry_count, world.created.len()),
        (Running, 0, 5)
    );
}

#[test]
fn a_command_that_was_executed_and_not_deleted_is_not_executed_again() {
    let mut world = World::with_policies(&[]);
    let mut step = world.command("RestartJob").decide();
    world.store(&mut step);
    world.restart_manager().start_pods();
    assert_eq!((world.counters(), world.commands.len(), world.created.len()), ((1, 0), 0, 2));
}

#[test]
fn commands_take_effect_in_their_order_and_none_later_than_its_turn() {
    let last = |actions: &[&str]| {
        let mut world = World::with_policies(&[]);
        let phase = actions
            .iter()
            .fold(&mut world, |world, action| world.command(action))
            .start_pods()
            .status()
            .phase();
        assert!(world.commands.is_empty());
        phase
    };
    assert_eq!(last(&["AbortJob", "ResumeJob"]), Running);
    assert_eq!(last(&["ResumeJob", "AbortJob"]), Aborted);
    assert_eq!(last(&["RestartJob", "AbortJob"]), Aborted, "Volcano loses this one");
    assert_eq!(last(&["TerminateJob", "RestartJob", "ResumeJob"]), Terminated);
    assert_eq!(last(&["RestartPod", "Dance"]), Running);
}
