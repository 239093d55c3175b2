//! Filters that depend on another store.
//!
//! The server has one set of objects, which the second store reads as Nodes.

use super::*;
use crate::records::{NODES, Node};

/// Keeps only the pods of `web`, until an object named `switch` exists.
async fn follow_until_switch(server: &Server) -> Store<Pod> {
    server.put("db", pod("db"));
    server.put("web", pod("web"));
    let mut factory = server.factory();
    let nodes = factory.store(NODES, Scope::All);
    let (is_web, is_switch) =
        (|pod: &Pod| app_of(pod) == "web", |node: &Node| *node.meta.name() == "switch");
    let filter = Filter::all().matching_until(is_web, &nodes, is_switch);
    let pods = factory.filtered_store(PODS, Scope::All, filter);
    start(factory).await;
    pods
}

fn lists_of_pods(server: &Server) -> usize {
    server.asked(|asked| asked.is_list() && asked.url.contains("/pods")).len()
}

#[tokio::test(start_paused = true)]
async fn the_first_such_record_costs_one_list_and_later_ones_cost_none() {
    let server = Server::new();
    let pods = follow_until_switch(&server).await;
    pass(60).await;
    assert_eq!((names(&pods).join(" "), lists_of_pods(&server)), ("web".into(), 1));

    server.put("switch", pod("db"));
    pass(2).await;
    assert_eq!((names(&pods).join(" "), lists_of_pods(&server)), ("db switch web".into(), 2));
    assert_eq!(state(&pods), StoreState::Current);

    server.delete("switch");
    server.put("later", pod("db"));
    pass(2).await;
    assert_eq!(names(&pods), ["db", "later", "web"]);
    server.put("switch", pod("db"));
    pass(60).await;
    assert_eq!(lists_of_pods(&server), 2);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_exists_at_the_start_costs_no_second_list() {
    let server = Server::new();
    server.put("switch", pod("db"));
    server.state().refusal = Some(("/nodes", 429));
    let pods = follow_until_switch(&server).await;
    assert_eq!(state(&pods), StoreState::Syncing(None));
    server.state().refusal = None;
    pass(60).await;
    assert_eq!((names(&pods).join(" "), lists_of_pods(&server)), ("db switch web".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_missing_type_keeps_the_predicate_and_one_that_cannot_be_listed_ends_it() {
    for (code, seconds, expected) in [(404, 0, "web"), (500, 10, "db web")] {
        let server = Server::new();
        server.state().refusal = Some(("/nodes", code));
        let pods = follow_until_switch(&server).await;
        pass(seconds).await;
        assert_eq!((names(&pods).join(" "), state(&pods)), (expected.into(), StoreState::Current));
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_has_not_started_adds_no_field_to_the_shared_records() {
    let server = Server::new();
    server.put("web", pod("web"));
    let mut factory = server.factory();
    let nodes = factory.store(NODES, Scope::All);
    let later = Filter::all().once(&nodes, |node| *node.meta.name() == "switch");
    let labelled = factory.filtered_store(LABELLED_PODS, Scope::All, later);
    let bare = factory.store(PODS.keeping(Fields::NONE), Scope::All);
    start(factory).await;
    let key = ObjectKey::cluster("web");
    assert!(labelled.all().is_empty() && bare.get(&key).unwrap().labels.get("app").is_none());

    server.put("switch", pod("db"));
    pass(2).await;
    assert_eq!(names(&labelled), ["switch", "web"]);
    assert!(labelled.get(&key).unwrap().labels.has("app", "web"));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_no_longer_needed_leaves_only_the_store_that_excludes_it() {
    let server = Server::new();
    for name in ["a", "a-done", "b"] {
        server.put(name, pod(name));
    }
    let mut factory = server.factory();
    let (nodes, of_b) = (
        factory.store(NODES, Scope::All),
        factory.filtered_store(PODS, Scope::All, labels("app=b")),
    );
    let is_done = |pod: &Pod, nodes: &Store<Node>| {
        nodes.get(&ObjectKey::cluster(format!("{}-done", pod.meta.name()))).is_some()
    };
    let pods = factory.filtered_store(PODS, Scope::All, Filter::all().excluding(&nodes, is_done));
    start(factory).await;
    assert_eq!(names(&pods), ["a-done", "b"]);

    server.put("b-done", pod("db"));
    pass(6).await;
    assert_eq!(
        (names(&pods).join(" "), names(&of_b).join(" ")),
        ("a-done b-done".into(), "b".into())
    );
    pass(60).await;
    assert_eq!((state(&pods), lists_of_pods(&server)), (StoreState::Current, 1));
}
