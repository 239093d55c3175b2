use super::*;

fn after(first: &[&str], iteration: &str) -> Value {
    with(task("last", 2), json!({"dependsOn": {"name": first, "iteration": iteration}}))
}

fn minimums(world: &World) -> Value {
    let spec = world.group_spec();
    json!([spec["minMember"], spec["minTaskMember"], spec["minResources"]["cpu"]])
}

fn ready(is_ready: bool) -> impl Fn(Builder<Pod>) -> Builder<Pod> {
    move |pod| pod.running_on("node").status(&json!({"containerStatuses": [{"ready": is_ready}]}))
}

#[test]
fn a_dependent_task_joins_the_gang_when_its_turn_comes_and_stays_until_a_whole_restart() {
    let mut world = World::new(
        &[task("a", 1), after(&["a"], "")],
        json!({"policies": [on("Unknown", "RestartJob")]}),
    );
    world.settle().edit("a-0", ready(false)).settle();
    assert_eq!(
        (minimums(&world), world.names()),
        (json!([1, {"a": 1, "last": 0}, "1"]), vec!["a-0"])
    );

    // The manager dies between raising the minimums and creating the pods.
    let mut step = world.edit("a-0", ready(true)).decide();
    world.store(&mut step);
    assert_eq!(minimums(&world), json!([3, {"a": 1, "last": 2}, "3"]));
    world.edit("a-0", ready(false)).set_group("Pending").settle().set_group("Unknown").settle();
    assert_eq!((world.names(), world.counters()), (vec!["a-0", "last-0", "last-1"], (0, 0)));

    world
        .start_pods()
        .set_group("Running")
        .settle()
        .set_group("Unknown")
        .settle()
        .finish_deletions()
        .settle();
    assert_eq!((world.names(), world.counters()), (vec!["a-0"], (1, 1)));
}

#[test]
fn any_needs_one_of_the_tasks_and_a_success_counts() {
    for (iteration, expected) in [("any", 4), ("all", 2)] {
        let mut world =
            World::new(&[task("a", 1), task("b", 1), after(&["a", "b"], iteration)], json!({}));
        assert_eq!(world.settle().end("a-0", &[0]).settle().pods.len(), expected);
    }
}

#[test]
fn a_gang_that_leaves_the_dependent_task_out_keeps_its_size() {
    let mut world = World::new(&[task("a", 2), after(&["a"], "")], json!({"minAvailable": 2}));
    assert_eq!(world.settle().group_spec()["minMember"], 2);
}

#[test]
fn only_successes_that_are_gone_lower_the_minimums() {
    let partitions = json!({"partitionPolicy": {"partitionSize": 2, "minPartitions": 2}});
    let mut world = World::running(&[with(task("a", 4), partitions)], json!({}));
    let sub_groups =
        |world: &World| world.group_spec()["subGroupPolicy"][0]["minSubGroups"].clone();
    world.end("a-0", &[0]).end("a-1", &[0]).settle();
    assert_eq!((minimums(&world), sub_groups(&world)), (json!([4, {"a": 4}, "4"]), json!(2)));
    world.remove("a-0").remove("a-1").settle();
    assert_eq!((minimums(&world), sub_groups(&world)), (json!([2, {"a": 2}, "2"]), json!(1)));
}

#[test]
fn a_tasks_surplus_of_successes_does_not_lower_the_minimum_of_another() {
    let tasks = [with(task("a", 3), json!({"minAvailable": 1})), task("b", 2)];
    let mut world = World::running(&tasks, json!({"minAvailable": 3}));
    world.end("a-0", &[0]).end("a-1", &[0]).settle().remove("a-0").remove("a-1").settle();
    assert_eq!(minimums(&world), json!([2, {"a": 0, "b": 2}, "2"]));
}

#[test]
fn resources_are_taken_by_priority_and_minimums_first() {
    let gpus = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": "10", "example.com/gpu": "1"}}}]});
    let big = with(task("big", 3), json!({"minAvailable": 1, "template": {"spec": gpus}}));
    let tasks = [with(task("small", 3), json!({"minAvailable": 2})), big];
    for (min_available, priorities, cpu) in
        [(2, [0, 0], "2"), (2, [0, 1], "20"), (4, [0, 0], "13"), (4, [0, 1], "22")]
    {
        let mut situation = World::new(&tasks, json!({"minAvailable": min_available})).situation();
        situation.priorities = priorities.into();
        let Upkeep::Provide(wanted) = machine::step(&situation).upkeep else { unreachable!() };
        assert_eq!(wanted.min_resources["cpu"].to_string(), cpu);
        assert_eq!(
            wanted.min_resources.get("example.com/gpu"),
            wanted.min_resources.get("requests.example.com/gpu")
        );
    }
}

#[test]
fn a_device_class_is_asked_for_only_under_its_name_in_a_quota() {
    let requests = json!({"deviceclass.resource.kubernetes.io/gpu": "2"});
    let spec = json!({"containers": [{"name": "main", "resources": {"requests": requests}}]});
    let mut world =
        World::new(&[with(task("a", 3), json!({"template": {"spec": spec}}))], json!({}));
    assert_eq!(
        world.settle().group_spec()["minResources"],
        json!({"pods": "3", "count/pods": "3", "requests.deviceclass.resource.kubernetes.io/gpu": "6"})
    );
}

#[test]
fn a_dependency_is_a_dead_end_only_if_nothing_will_replace_the_pods_that_it_needs() {
    let dead_end = |iteration: &str, policies: Value| {
        let needs = json!({"dependsOn": {"name": ["a", "b"], "iteration": iteration}});
        let tasks = [task("a", 1), task("b", 1), with(task("c", 1), needs)];
        let mut world = World::new(&tasks, json!({"policies": policies}));
        world.step();
        world.group = world.group.take().map(|it| it.status(&json!({"phase": "Inqueue"})));
        world.step();
        assert_eq!(world.decide().dead_end, None);
        world.pods.entry("a-0".into()).and_modify(|pod| *pod = pod.clone().phase("Failed"));
        world.decide().dead_end
    };
    let expected = "task c cannot start, since it waits for a (0 of 1 pods ready or succeeded, \
                    1 failed) and b (0 of 1 pods ready or succeeded)";
    assert_eq!(dead_end("all", json!([])).as_deref(), Some(expected));
    assert_eq!(dead_end("any", json!([])), None);
    let later = with(on("PodFailed", "RestartPod"), json!({"timeout": "1m"}));
    for policy in [on("PodFailed", "RestartPod"), on("PodFailed", "AbortJob"), later] {
        assert_eq!(dead_end("all", json!([policy])), None, "{policy}");
    }
}
