use tokio::time::timeout;

use super::*;

const WEBHOOK: &str = "admission webhook \"w\" denied the request: busy";
const OVERLOAD: &str = "Too many requests, please try again later.";

#[tokio::test(start_paused = true)]
async fn a_429_for_one_object_or_from_a_webhook_holds_up_no_other_key() {
    for (message, objects) in [(OVERLOAD, 1), (WEBHOOK, 100)] {
        let fixture = Fixture::new(move |sent| match sent.name.as_str() {
            "other" => Reply::Version("2"),
            _ => Reply::Later(message, 30),
        });
        for number in (0..objects).cycle().take(100) {
            let (outcome, _) = fixture.apply([patch(&number.to_string())]).await;
            assert_eq!(retry_of(&outcome), Some(Retry::NotBefore(SECOND * 30)));
        }
        fixture.apply([patch("other")]).await.0.unwrap();
        assert!(fixture.sent("PATCH").iter().all(|sent| sent.at.is_zero()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_turns_everything_away_is_left_alone_until_it_recovers() {
    let fixture = Fixture::new(|sent| match sent.at < SECOND * 10 {
        true => Reply::Later(OVERLOAD, 2),
        false => Reply::Version("2"),
    });
    let worker = async |worker| {
        for key in 0..100 {
            drop(fixture.apply([patch(&format!("{worker}-{key}"))]).await);
        }
    };
    join_all((0..16).map(worker)).await;
    let sent = fixture.sent("PATCH");
    let turned_away = sent.iter().filter(|sent| sent.at < SECOND * 10).count();
    assert!(turned_away <= 5 * 16, "{turned_away} requests in five pauses");
    assert_eq!(sent.last().unwrap().at, SECOND * 10);
}

#[tokio::test(start_paused = true)]
async fn a_large_plan_gives_up_on_a_server_that_is_away() {
    let fixture = Fixture::new(|_| Reply::Error(503, "away"));
    fixture.apply((0..1000).map(|number| patch(&number.to_string()))).await.0.unwrap_err();
    assert!(fixture.sent("PATCH").len() <= 16);
}

fn hanging() -> Fixture {
    Fixture::new(|sent| match sent.namespace.starts_with("hangs") {
        true => Reply::Slow(SECOND * 10),
        false => Reply::Version("2"),
    })
}

#[tokio::test(start_paused = true)]
async fn neither_namespaces_nor_a_plan_that_hang_take_every_slot() {
    let keys = |key: fn(u32) -> String| Vec::from_iter((0..100).map(key));
    for (keys, per_plan, in_flight) in [
        (keys(|number| format!("hangs/{number}")), 1, 12),
        (keys(|number| format!("hangs-{}/{number}", number / 50)), 1, 15),
        (keys(|number| format!("hangs-{number}/pod")), 100, 12),
    ] {
        let (fixture, began) = (hanging(), Instant::now());
        let plans =
            keys.chunks(per_plan).map(|keys| fixture.apply(keys.iter().map(|key| patch(key))));
        let other = async {
            sleep(SECOND).await;
            assert_eq!(fixture.sent("PATCH").len(), in_flight);
            fixture.apply([patch("other/pod")]).await.0.unwrap();
            assert_eq!(began.elapsed(), SECOND);
        };
        let (outcomes, ()) = tokio::join!(join_all(plans), other);
        assert!(outcomes.iter().all(|(outcome, _)| outcome.is_ok()));
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_sixteen_are_in_flight_and_cancelled_plans_give_their_slots_back() {
    let fixture = hanging();
    for round in 1..=3 {
        let plans = (0..100).map(|number| fixture.apply([patch(&format!("hangs-{number}/pod"))]));
        assert!(timeout(SECOND, join_all(plans)).await.is_err());
        assert_eq!(fixture.sent("PATCH").len(), 16 * round);
    }
}
