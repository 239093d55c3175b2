use super::*;

/// Repeats a change for a minute. Returns the time until its first error other than `Outdated`.
async fn first_error(fixture: &Fixture, change: impl Fn() -> Change) -> Option<Duration> {
    let began = Instant::now();
    while began.elapsed() < SECOND * 60 {
        let (outcome, _) = fixture.apply([change()]).await;
        if !is_outdated(&outcome) {
            assert_eq!(retry_of(&outcome), None);
            return Some(began.elapsed());
        }
        sleep(SECOND).await;
    }
    None
}

fn answering(code: u16, live: Value) -> Fixture {
    Fixture::new(move |sent| match (sent.method.as_str(), &live) {
        ("GET", Value::Number(code)) => Reply::Error(code.as_u64().unwrap() as u16, "no"),
        ("GET", _) => Reply::Metadata(live.clone()),
        _ => Reply::Error(code, "no"),
    })
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_an_error_once_it_is_clear_that_it_cannot_pass() {
    let status: fn() -> Change = || Change::patch_status(&meta("a"), json!({}), "");
    for (change, code, live, seconds, explanation) in [
        (status, 404, json!({}), 1, "no status subresource"),
        (status, 404, json!(403), 10, "every retry"),
        (|| patch("a"), 409, json!({"resourceVersion": "1"}), 1, "has not changed"),
        (|| create("a"), 409, json!({}), 10, "another object has its name"),
        (|| create("a"), 409, json!(404), 10, "every retry"),
    ] {
        let fixture = answering(code, live);
        assert_eq!(first_error(&fixture, change).await, Some(SECOND * seconds), "{explanation}");
        let events = fixture.events().await;
        assert!(events[0].starts_with("a WriteRefused") && events[0].contains(explanation));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_store_or_a_predecessor_on_its_way_out_is_no_error() {
    let status: fn() -> Change = || Change::patch_status(&meta("a"), json!({}), "");
    for (change, code, live) in [
        (status, 404, json!(404)),
        (status, 404, json!(503)),
        (status, 404, json!({"uid": "successor"})),
        (status, 409, json!({"resourceVersion": "7"})),
        (|| create("a"), 409, json!({"deletionTimestamp": "2025-01-01T00:00:00Z"})),
    ] {
        let fixture = answering(code, live);
        assert_eq!(first_error(&fixture, change).await, None);
        assert_eq!(fixture.events().await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn races_lost_on_ever_new_versions_cost_no_read() {
    let fixture = answering(409, json!({}));
    let change = || {
        let mut meta = meta("a");
        meta.resource_version = fixture.sent("PATCH").len().to_string().into();
        Change::patch(&meta, json!({}), "")
    };
    assert_eq!((first_error(&fixture, change).await, fixture.sent("GET").len()), (None, 0));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_change_is_terminal_only_if_it_says_so_and_nothing_else_failed() {
    let fixture = Fixture::new(|sent| Reply::Error(sent.name.parse().unwrap(), "no"));
    let terminal = |code| patch(code).terminal_if_invalid();
    for (changes, expected) in [
        (vec![terminal("422")], Some(Retry::Never)),
        (vec![patch("422")], None),
        (vec![terminal("403")], None),
        (vec![terminal("422"), terminal("409")], None),
    ] {
        assert_eq!(retry_of(&fixture.apply(changes).await.0), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_fails_makes_its_changes_and_comes_back_only_for_its_recheck() {
    let fixture = Fixture::new(|_| Reply::Version("2"));
    for (recheck, expected) in [(None, Retry::Never), (Some(SECOND), Retry::After(SECOND))] {
        let mut plan = Plan::default();
        plan.fail(&meta("a"), "BadSpec", "it has no tasks");
        plan.then([patch("a")]);
        recheck.inspect(|delay| plan.recheck_in(*delay));
        assert_eq!(fixture.writer.apply(plan).await.unwrap_err().downcast_ref(), Some(&expected));
    }
    assert_eq!(fixture.sent("PATCH").len(), 2);
    assert_eq!(fixture.events().await, ["a BadSpec it has no tasks"]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_no_object_is_an_error_and_no_panic() {
    let fixture = Fixture::new(|_| Reply::Version("2"));
    for body in [json!([]), json!({"metadata": 1})] {
        let (outcome, _) = fixture.apply([Change::patch(&meta("a"), body.clone(), "")]).await;
        assert!(outcome.unwrap_err().to_string().contains("must be JSON objects"));
        assert!(Change::create_object(PODS.resource, &body, "").is_err());
    }
    let node = Change::apply(PODS.resource, testing::node("a").json(), "");
    assert_eq!(node.unwrap_err().to_string(), "cannot write a Pod: it is a Node");
    assert_eq!(fixture.sent.lock().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_change_has_its_events_once_it_is_made_and_its_own_reason_if_it_is_refused() {
    let fixture = Fixture::new(|sent| match sent.name.as_str() {
        "bad" => Reply::Error(403, "no"),
        _ => Reply::Version("2"),
    });
    let update = |name| {
        let change = Change::update(&meta(name), json!({}), "").on_behalf_of(&meta("owner"));
        change.with_event(&meta("owner"), "Updated", name).refused_as("FailedUpdate")
    };
    assert!(fixture.apply([update("good"), update("bad")]).await.0.is_err());
    let mut events = fixture.events().await;
    events.sort();
    let refusal = "owner FailedUpdate cannot update Pod default/bad: no (HTTP 403)";
    assert_eq!(events, [refusal, "owner Updated good"]);
    assert_eq!(fixture.sent("PUT")[0].body["metadata"]["resourceVersion"], "1");
}
