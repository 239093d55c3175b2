use super::*;

#[test]
fn restarts_that_join_one_under_way_share_its_retry() {
    let mut world = World::running(&[task("a", 30)], json!({"policies": [on("*", "RestartPod")]}));
    (0..20).for_each(|index| _ = world.remove(&format!("a-{index}")));
    world.step();
    assert_eq!((world.status().phase(), world.announcements.len()), (Restarting, 10));
    world.end("a-20", &[1]).start_pods();
    assert_eq!((world.counters(), world.created.len()), ((0, 1), 21));
    assert_eq!(world.end("a-0", &[1]).start_pods().counters(), (0, 2));

    let policies = [on("PodEvicted", "RestartPod"), on("PodFailed", "RestartJob")];
    let mut world = World::with_policies(&policies);
    assert_eq!(world.remove("a-0").end("a-1", &[1]).start_pods().counters(), (1, 1));
}

fn of_twelve(min_available: u32, action: &str) -> World {
    let spec = json!({"minAvailable": min_available, "policies": [on("*", action)]});
    World::running(&[task("a", 12)], spec)
}

#[test]
fn pods_that_are_lost_one_after_the_other_share_a_retry_until_they_are_back() {
    for min_available in [4, 12] {
        let mut world = of_twelve(min_available, "RestartPod");
        for index in 0..8 {
            world.remove(&format!("a-{index}")).restart_manager().settle();
        }
        assert_eq!((world.start_pods().counters(), world.created.len()), ((0, 1), 8));
        assert_eq!(world.end("a-8", &[1]).settle().counters(), (0, 2));
    }
}

#[test]
fn pods_that_are_deleted_together_share_a_retry_however_slowly_they_go() {
    let mut world = of_twelve(4, "RestartPod");
    let names = Vec::from_iter((0..8).map(|index| format!("a-{index}")));
    names.iter().for_each(|name| _ = world.delete(name));
    for name in &names {
        world.settle().remove(name).settle().edit(name, |pod| pod.running_on("node"));
    }
    assert_eq!(world.counters(), (0, 1));
    assert_eq!(world.end("a-8", &[1]).settle().counters(), (0, 2));
}

#[test]
fn a_pod_that_always_fails_ends_the_job_although_another_never_goes() {
    for (action, min_available) in [("RestartPod", 12), ("RestartPod", 4), ("RestartTask", 12)] {
        let mut world = of_twelve(min_available, action);
        world.delete("a-11").settle();
        for retries in 1..=3 {
            assert_eq!(world.end("a-0", &[1]).settle().counters().1, retries, "{action}");
        }
        assert_eq!(world.status().phase(), Failed);
    }
}

#[test]
fn a_pod_that_never_starts_ends_the_job_although_another_never_goes() {
    let policy = with(on("PodPending", "RestartPod"), json!({"timeout": "3s"}));
    let mut world = World::with_policies(&[policy]);
    world.delete("a-1").remove("a-0").settle();
    for retries in 1..=3 {
        assert_eq!(world.wait(3).settle().counters().1, retries);
    }
    assert_eq!(world.status().phase(), Failed);
}

#[test]
fn a_retry_remembers_only_pods_that_existed() {
    let mut world = World::with_policies(&[on("PodFailed", "RestartTask")]);
    world.job = world.job.clone().spec(&json!({"tasks": [task("a", 2_000_000_000)]}));
    assert_eq!(world.end("a-0", &[1]).decide().draft.ledger.restarted.len(), 2);
}
