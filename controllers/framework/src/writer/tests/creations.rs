use std::collections::HashSet;

use tokio::time::timeout;

use super::*;

pub(super) fn generated() -> Change {
    let pod = json!({"metadata": {"namespace": "default", "generateName": "web-"}});
    Change::create_object(PODS.resource, &pod, "a test").unwrap().on_behalf_of(&meta("owner"))
}

type Names = Arc<Mutex<HashSet<String>>>;

/// Returns a mock server that stores the names of created pods, with a store that stays empty.
/// `first` overrides the response to the first creation, and says whether that pod is stored.
fn keeping_names(first: Option<(Reply, bool)>) -> (Fixture, Names) {
    let (names, first) = (Names::default(), Mutex::new(first));
    let stored = names.clone();
    let fixture = Fixture::new(move |sent| {
        let mut names = stored.lock();
        match (sent.method.as_str(), names.contains(&sent.name)) {
            ("GET", true) => Reply::Version("1"),
            ("GET", false) => Reply::Error(404, "not found"),
            (_, true) => Reply::Error(409, "already exists"),
            (_, false) => {
                let (reply, takes_effect) =
                    first.lock().take().unwrap_or((Reply::Version("1"), true));
                names.extend(takes_effect.then(|| sent.name.clone()));
                reply
            }
        }
    });
    fixture.show(&[]);
    (fixture, names)
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_no_store_shows_is_never_repeated_and_becomes_a_warning() {
    let named = || create("web").on_behalf_of(&meta("owner"));
    for change in [named, generated] {
        let ((fixture, _), began) = (keeping_names(None), Instant::now());
        while began.elapsed() < SECOND * 24 * 3600 {
            sleep(fixture.apply([change()]).await.0.unwrap().unwrap()).await;
        }
        assert_eq!(fixture.sent("POST").len(), 1);
        assert!(fixture.sent("GET").iter().all(|read| read.is_list), "it may lack the verb get");
        assert!(fixture.events().await[0].starts_with("owner CreationNotSeen Pod default/web"));
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_is_missing_is_created() {
    let (fixture, names) = keeping_names(None);
    fixture.apply([generated(), generated()]).await.0.unwrap();
    let (_, receipt) = fixture.apply([generated(), generated(), generated()]).await;
    assert_eq!(statuses(&receipt), ["AlreadyDone", "AlreadyDone", "Written"]);

    names.lock().remove(receipt.results[0].key.name.as_str());
    fixture.apply([generated(), generated(), generated()]).await.0.unwrap();
    assert_eq!((names.lock().len(), fixture.sent("POST").len()), (3, 4));

    fixture.apply([generated().on_behalf_of(&meta("another"))]).await.0.unwrap();
    assert_eq!(names.lock().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_may_have_missed_a_late_creation_is_decided_again() {
    let (fixture, names) = keeping_names(None);
    let (_, receipt) = fixture.apply([generated()]).await;
    fixture.show(&[(&receipt.results[0].key.name, "1")]);
    assert!(is_outdated(&fixture.apply([generated()]).await.0));
    assert_eq!(names.lock().len(), 1);
    fixture.apply([generated()]).await.0.unwrap();
    assert_eq!(names.lock().len(), 2, "this decision saw the first, and wants another");
}

#[tokio::test(start_paused = true)]
async fn a_lost_answer_or_a_cancelled_reconcile_leads_to_one_object() {
    for takes_effect in [true, false] {
        let hour = Reply::Slow(SECOND * 3600);
        for first in [Reply::Error(500, "lost"), Reply::Error(504, "lost"), hour] {
            let (fixture, names) = keeping_names(Some((first, takes_effect)));
            let lost = timeout(SECOND, fixture.apply([generated()])).await;
            assert!(!lost.is_ok_and(|(outcome, _)| outcome.is_ok()));
            fixture.apply([generated()]).await.0.unwrap();
            let asked: HashSet<_> =
                fixture.sent("POST").into_iter().map(|sent| sent.name).collect();
            assert_eq!((asked.len(), &asked), (1, &*names.lock()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_store_each_plan_is_taken_at_its_word() {
    let (fixture, names) = keeping_names(None);
    fixture.store.0.send_replace(None);
    for _ in 0..2 {
        assert_eq!(fixture.apply([generated()]).await.0.unwrap(), None);
    }
    assert_eq!(names.lock().len(), 2);
}

fn numbered(numbers: impl IntoIterator<Item = u32>) -> Vec<Change> {
    numbers.into_iter().map(|number| create(&number.to_string())).collect()
}

type IsBad = fn(u32) -> bool;

fn refusing(is_bad: IsBad) -> Fixture {
    Fixture::new(move |sent| match is_bad(sent.name.parse().unwrap()) {
        true => Reply::Error(403, "exceeded quota"),
        false => Reply::Slow(SECOND),
    })
}

#[tokio::test(start_paused = true)]
async fn batches_start_with_one_and_double() {
    let fixture = refusing(|_| false);
    fixture.apply(numbered(0..39)).await.0.unwrap();
    let sent = fixture.sent("POST");
    let batches = sent.chunk_by(|one, other| one.at == other.at).map(<[_]>::len);
    assert_eq!(Vec::from_iter(batches), [1, 2, 4, 8, 12, 12]);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_creations_over_quota_cost_five_requests_and_spare_other_namespaces() {
    let fixture = Fixture::new(|sent| match sent.namespace.as_str() {
        "default" => Reply::Error(403, "exceeded quota"),
        _ => Reply::Version("1"),
    });
    let (outcome, receipt) =
        fixture.apply(numbered(0..1000).into_iter().chain([create("other/a")])).await;
    assert_eq!((retry_of(&outcome), fixture.sent("POST").len()), (None, 6));
    assert_eq!(statuses(&receipt).iter().filter(|status| *status == "Skipped").count(), 995);
    assert_eq!(receipt.written, [meta("other/a").key].into());
}

#[tokio::test(start_paused = true)]
async fn refused_creations_do_not_starve_the_others() {
    let patterns: [(IsBad, u32); 5] = [
        (|number| number == 0, 1),
        (|number| number % 50 == 0, 1),
        (|number| number < 100, 1),
        (|number| number >= 100, 1),
        (|number| !(50..150).contains(&number), 50),
    ];
    for (is_bad, most_tries) in patterns {
        let (fixture, mut missing, mut tries) = (refusing(is_bad), Vec::from_iter(0..200), 0);
        while missing.iter().any(|number| !is_bad(*number)) {
            tries += 1;
            assert!(tries <= most_tries, "{missing:?}");
            let (_, receipt) = fixture.apply(numbered(missing.clone())).await;
            missing.retain(|number| !receipt.written.contains(&meta(&number.to_string()).key));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_under_generated_names_are_one_warning() {
    let fixture = Fixture::new(|_| Reply::Error(403, "exceeded quota"));
    fixture.apply((0..100).map(|_| generated())).await.0.unwrap_err();
    assert_eq!(
        fixture.events().await,
        ["owner WriteRefused cannot create Pod default/web-*: exceeded quota (HTTP 403)"]
    );
}
