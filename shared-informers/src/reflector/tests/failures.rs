//! Servers that refuse, lag or fall silent, and slow links.

use super::*;
use crate::records::MACHINES;

const SLOW_LINK: u32 = 34 << 10;

fn padded(bytes: usize) -> Value {
    json!({"metadata": {"annotations": {"padding": "x".repeat(bytes)}}})
}

async fn follow_pods(server: &Server) -> Store<Pod> {
    let mut factory = server.factory();
    let pods = factory.store(PODS, Scope::All);
    start(factory).await;
    pods
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_where_it_ended_and_an_expired_one_lists_again() {
    let server = Server::new();
    server.put("a", pod("web"));
    let pods = follow_pods(&server).await;
    server.put("b", pod("web"));
    pass(60).await;
    let watches = server.asked(Asked::is_watch);
    assert!(watches.len() == 3 || watches.len() == 4, "{watches:?}");
    assert!(watches[1..].iter().all(|watch| watch.url.ends_with("resourceVersion=2")));
    assert_eq!(server.asked(Asked::is_list).len(), 1);

    server.state().refusal = Some(("watch", 410));
    pass(30).await;
    server.delete("a");
    pass(30).await;
    assert!(matches!(state(&pods), StoreState::Interrupted(_)));
    assert_eq!(names(&pods), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_keeps_failing_is_retried_ever_more_slowly() {
    let server = Server::new();
    server.state().refusal = Some(("labelSelector", 500));
    let mut factory = server.factory();
    let pods = factory.filtered_store(PODS, Scope::All, labels("app"));
    start(factory).await;
    pass(120).await;
    let attempts = server.asked(Asked::is_list).len();
    assert!((8..=14).contains(&attempts), "{attempts}");
    assert_eq!(
        state(&pods),
        StoreState::Syncing(Some("cannot follow pods: refused (HTTP 500)".into()))
    );
    server.state().refusal = None;
    pass(31).await;
    assert_eq!(state(&pods), StoreState::Current);
}

#[tokio::test(start_paused = true)]
async fn a_missing_type_is_waited_for_and_found_in_its_older_version() {
    let server = Server::new();
    server.state().refusal = Some(("machines", 404));
    server.put("m", json!({}));
    let mut factory = server.factory();
    let machines = factory.store(MACHINES, Scope::All);
    start(factory).await;
    pass(60).await;
    let reason = "the CRD machines.cluster.x-k8s.io is not installed";
    assert_eq!(state(&machines), StoreState::Blocked(reason.into()));
    server.state().refusal = Some(("v1beta2", 404));
    pass(4).await;
    assert_eq!((state(&machines), machines.all().len()), (StoreState::Current, 1));
    assert_eq!(server.api.list_live(MACHINES, &Scope::All, "").await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn samples_find_a_stale_watch_and_no_fault_in_what_a_filter_leaves_out() {
    let of_two = || Filter::all().field_in("spec.schedulerName", ["web", "cache"]);
    type Change = fn(&Server);
    let changes: [Change; 3] = [
        |server| drop(server.put("new", pod("web"))),
        |server| drop(server.put("held", pod("db"))),
        |server| server.delete("held"),
    ];
    let filters = [Filter::all(), of_two(), of_two().matching(|_| true)];
    for (filter, change) in filters.iter().flat_map(|it| changes.map(|c| (it, c))) {
        let server = Server::new();
        server.put("held", pod("web"));
        server.put("other", pod("db"));
        let mut factory = server.factory();
        let pods = factory.filtered_store(PODS, Scope::All, filter.clone());
        start(factory).await;
        for n in 0..10 {
            server.put(&format!("other-{n}"), pod("db"));
            pass(10).await;
        }
        assert_eq!((state(&pods), server.asked(Asked::is_list).len()), (StoreState::Current, 1));

        server.state().are_watches_stale = true;
        change(&server);
        pass(60).await;
        let behind = server.api.metrics.drifts.with_label_values(&["pods", "behind"]).get();
        assert_eq!((behind, server.asked(Asked::is_list).len()), (1, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_on_a_slow_link_starts_over_with_gzip_and_takes_as_long_as_it_needs() {
    let server = Server::new();
    // The first objects are small, so that the list detects the slow link and the sample does not.
    (0..32).for_each(|n| drop(server.put(&format!("a{n}"), json!({}))));
    (0..100).for_each(|n| drop(server.put(&format!("b{n}"), padded(50_000))));
    server.state().bytes_per_second = Some(SLOW_LINK);
    let pods = follow_pods(&server).await;
    pass(120).await;
    assert_eq!(state(&pods), StoreState::Syncing(None));
    pass(40).await;
    assert_eq!((state(&pods), pods.all().len()), (StoreState::Current, 132));
    let lists = server.asked(Asked::is_list);
    assert_eq!(Vec::from_iter(lists.iter().map(|list| list.allows_gzip)), [false, true]);

    server.state().bytes_per_second = None;
    pass(11 * 60).await;
    server.state().requests.clear();
    pass(60).await;
    assert!(server.asked(|asked| asked.allows_gzip).is_empty(), "a fast link pays for gzip");
}

#[tokio::test(start_paused = true)]
async fn what_piles_up_during_a_slow_list_is_worked_off_and_not_listed_again() {
    let server = Server::new();
    (0..32).for_each(|n| drop(server.put(&format!("a{n}"), json!({}))));
    (0..60).for_each(|n| drop(server.put(&format!("b{n}"), padded(50_000))));
    server.state().bytes_per_second = Some(SLOW_LINK);
    let pods = follow_pods(&server).await;
    // The list takes 90 s, and the changes fill more than half of the link.
    let mut states = Vec::new();
    for _ in 0..180 {
        server.put("busy", padded(40_000));
        pass(2).await;
        states.push(state(&pods));
    }
    assert_eq!(server.asked(Asked::is_list).len(), 2, "one without gzip, and one with it");
    let is_stale = |state: &StoreState| matches!(state, StoreState::Interrupted(_));
    assert!(states[65..95].iter().all(is_stale), "it is trusted while it is far behind");
    assert!(states[160..].iter().all(|state| *state == StoreState::Current));
}

#[tokio::test(start_paused = true)]
async fn pages_shrink_while_they_break_off_and_grow_when_the_list_outlasts_its_token() {
    let server = Server::new();
    (0..600).for_each(|n| drop(server.put(&n.to_string(), padded(5000))));
    let take_page_sizes = || {
        let lists = server.asked(|asked| asked.url.contains("labelSelector"));
        let mut sizes = Vec::from_iter(lists.iter().filter_map(|list| list.number("limit")));
        server.state().requests.clear();
        sizes.dedup();
        sizes
    };
    server.state().cut = Some("labelSelector");
    let mut factory = server.factory();
    let pods = factory.filtered_store(PODS, Scope::All, labels("!app"));
    start(factory).await;
    pass(30).await;
    assert_eq!(take_page_sizes(), [500, 100, 20, 4]);

    server.state().cut = None;
    server.state().refusal = Some(("continue", 410));
    pass(130).await;
    assert_eq!(take_page_sizes(), [4, 20, 100, 500]);
    server.state().refusal = None;
    pass(31).await;
    assert_eq!((state(&pods), pods.all().len()), (StoreState::Current, 600));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_breaks_just_after_a_large_first_object_falls_back_on_pages() {
    let server = Server::new();
    server.put("0", padded(100_000));
    (1..600).for_each(|n| drop(server.put(&n.to_string(), padded(100))));
    server.state().reset = Some(("labelSelector=%21app&resourceVersion", 8));
    let mut factory = server.factory();
    let pods = factory.filtered_store(PODS, Scope::All, labels("!app"));
    start(factory).await;
    let sizes = Vec::from_iter(server.asked(Asked::is_list).iter().map(|it| it.number("limit")));
    assert_eq!(sizes, [None, Some(500), Some(500)]);
    assert_eq!((state(&pods), pods.all().len()), (StoreState::Current, 600));
}

#[tokio::test(start_paused = true)]
async fn a_sample_and_a_watch_that_make_progress_are_not_cut_off() {
    let server = Server::new();
    server.state().bytes_per_second = Some(SLOW_LINK);
    let pods = follow_pods(&server).await;
    server.put("large", padded(1_500_000));
    pass(50).await;
    assert_eq!(names(&pods), ["large"], "the event took twice as long as a watch lasts");
    pass(200).await;
    assert_eq!((state(&pods), server.asked(Asked::is_list).len()), (StoreState::Current, 1));
    assert!(server.asked(Asked::is_watch).len() > 2);
}

#[tokio::test(start_paused = true)]
async fn an_object_over_the_size_limit_is_reported_and_the_store_recovers_once_it_is_gone() {
    let server = Server::new();
    let pods = follow_pods(&server).await;
    server.put("huge", padded(33 << 20));
    pass(1).await;
    let reason = "cannot follow pods: cannot read the API server's answer: it has an object larger \
        than 32 MiB";
    assert_eq!(state(&pods), StoreState::Interrupted(reason.into()));
    server.delete("huge");
    server.put("a", pod("web"));
    pass(5).await;
    assert_eq!((state(&pods), names(&pods)), (StoreState::Current, vec!["a".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_sample_list_or_watch_that_falls_silent_is_given_up() {
    for (stalled, within) in [("limit=32", 6), ("labelSelector", 66), ("watch", 31)] {
        let server = Server::new();
        server.put("a", padded(50_000));
        server.state().stall = Some(stalled);
        let mut factory = server.factory();
        let pods = factory.filtered_store(PODS, Scope::All, labels("!app"));
        start(factory).await;
        pass(within - 1).await;
        let trouble = format!("{:?}", state(&pods));
        let has_given_up =
            trouble.contains("did not answer in time") || server.asked(Asked::is_list).len() > 1;
        assert!(has_given_up, "{stalled}: {trouble}");
        server.state().stall = None;
        pass(100).await;
        assert_eq!((state(&pods), pods.all().len()), (StoreState::Current, 1));
    }
}

async fn lose_samples(server: &Server, count: usize) {
    let samples = || server.asked(|asked| asked.url.ends_with("limit=32")).len();
    let before = samples();
    server.state().stall = Some("limit=32");
    while samples() < before + count {
        pass(1).await;
    }
    server.state().stall = None;
}

#[tokio::test(start_paused = true)]
async fn the_list_after_a_lost_sample_waits_until_answers_are_quick() {
    // Two lost samples in a row count as an outage, after which the relist does not wait.
    for (lost, lists_under_load) in [(1, 1), (2, 2)] {
        let server = Server::new();
        server.put("a", pod("web"));
        let pods = follow_pods(&server).await;
        let outcome = || (state(&pods), server.asked(Asked::is_list).len());
        lose_samples(&server, lost).await;
        // At this rate an answer takes about 4 s.
        server.state().bytes_per_second = Some(30);
        pass(120).await;
        assert_eq!(outcome(), (StoreState::Current, lists_under_load), "{lost} lost");
        server.state().bytes_per_second = None;
        pass(1200).await;
        assert_eq!(outcome(), (StoreState::Current, 2), "{lost} lost");
    }
}

#[tokio::test(start_paused = true)]
async fn lost_samples_bring_one_list_in_ten_minutes_and_none_is_forgotten() {
    let server = Server::new();
    server.put("a", pod("web"));
    let pods = follow_pods(&server).await;
    let outcome = || (state(&pods), server.asked(Asked::is_list).len());
    for _ in 0..5 {
        lose_samples(&server, 1).await;
        pass(30).await;
        assert_eq!(outcome(), (StoreState::Current, 2));
    }
    pass(1800).await;
    assert_eq!(outcome(), (StoreState::Current, 3));
}

#[tokio::test(start_paused = true)]
async fn during_a_list_that_was_put_off_the_store_is_stale_and_its_clock_stands() {
    let server = Server::new();
    server.put("a", pod("web"));
    let mut factory = server.factory();
    let pods = factory.filtered_store(PODS, Scope::All, labels("app"));
    start(factory).await;
    for _ in 0..2 {
        lose_samples(&server, 1).await;
        pass(30).await;
    }
    server.state().stall = Some("labelSelector");
    // Keep watches working, since a stalled watch would also cause a relist.
    server.state().stall_spares_watches = true;
    while server.asked(Asked::is_list).len() < 3 {
        assert_eq!(state(&pods), StoreState::Current);
        pass(1).await;
    }
    let watched = pods.time_watched();
    pass(50).await;
    assert_eq!(pods.time_watched(), watched);
    assert!(matches!(state(&pods), StoreState::Interrupted(_)), "{:?}", state(&pods));
    server.state().stall = None;
    pass(60).await;
    assert_eq!(state(&pods), StoreState::Current);
}

#[tokio::test(start_paused = true)]
async fn a_failed_sample_brings_a_list_but_a_throttled_one_does_not() {
    for (code, lists) in [(500, 2), (504, 2), (429, 1)] {
        let server = Server::new();
        server.put("a", pod("web"));
        let pods = follow_pods(&server).await;
        server.state().refusal = Some(("limit=32", code));
        pass(60).await;
        server.state().refusal = None;
        pass(60).await;
        let outcome = (state(&pods), server.asked(Asked::is_list).len());
        assert_eq!(outcome, (StoreState::Current, lists), "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn objects_that_no_store_keeps_still_reveal_a_stale_watch() {
    type Change = fn(&Server);
    // Only the first change is within a sample.
    let changes: [Change; 3] = [
        |server| drop(server.put("pod-00", pod("cache"))),
        |server| drop(server.put("pod-99", pod("db"))),
        |server| server.delete("pod-39"),
    ];
    for change in changes {
        let server = Server::new();
        (0..40).for_each(|n| drop(server.put(&format!("pod-{n:02}"), pod("db"))));
        let mut factory = server.factory();
        let pods = factory.filtered_store(PODS, Scope::All, Filter::all().matching(|_| false));
        start(factory).await;
        for n in 0..10 {
            server.put(&format!("pod-{n:02}"), pod("web"));
            server.put(&format!("pod-5{n}"), pod("web"));
            server.delete(&format!("pod-1{n}"));
            pass(10).await;
        }
        assert_eq!((state(&pods), server.asked(Asked::is_list).len()), (StoreState::Current, 1));

        (60..70).for_each(|n| drop(server.put(&format!("pod-0{n}"), pod("db"))));
        pass(1).await;
        server.state().are_watches_stale = true;
        change(&server);
        pass(60).await;
        assert_eq!(server.api.metrics.drifts.with_label_values(&["pods", "behind"]).get(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_object_that_passes_a_plain_function_must_be_in_the_store() {
    for (name, drifts) in [("wanted", 1), ("unwanted", 0)] {
        let server = Server::new();
        let mut factory = server.factory();
        let filter = labels::<Pod>("app=web").matching_fn(|pod| *pod.meta.name() == "wanted");
        factory.filtered_store(PODS, Scope::All, filter);
        start(factory).await;
        server.put("first", pod("web"));
        server.put("second", pod("web"));
        pass(1).await;
        server.restore(name, pod("web"));
        pass(60).await;
        assert_eq!(server.api.metrics.drifts.with_label_values(&["pods", "behind"]).get(), drifts);
    }
}
