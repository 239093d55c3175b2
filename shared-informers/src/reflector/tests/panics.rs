//! A reader's bug fails that reader's store and no other.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::{DecodeError, Decoder, InformerFactory, Meta, health::guarded};

fn refuse_poison(pod: &Pod) {
    assert!(app_of(pod) != "poison", "a bug");
}

fn failed(reason: &str) -> StoreState {
    StoreState::Failed(format!("{reason} panicked on Pod bad: a bug"))
}

/// A server, a factory, and the store of a reader that has no bug.
fn with_bystander() -> (Server, InformerFactory, Store<Pod>) {
    let server = Server::new();
    let mut factory = server.factory();
    let bystander = factory.store(PODS, Scope::All);
    (server, factory, bystander)
}

async fn assert_unharmed(server: &Server, bystander: &Store<Pod>, pods: usize) {
    pass(90).await;
    assert_eq!((state(bystander), bystander.all().len()), (StoreState::Current, pods));
    assert_eq!(server.asked(Asked::is_list).len(), 1);
}

#[derive(PartialEq)]
struct Picky(Pod);

const PICKY: Kind<Picky> = Kind::new(PODS.resource);

impl Record for Picky {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let pod = Pod::decode(json, decoder)?;
        refuse_poison(&pod);
        if app_of(&pod) == "odd" { Err(DecodeError::new("it is odd")) } else { Ok(Self(pod)) }
    }

    fn meta(&self) -> &Meta {
        &self.0.meta
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_panics_is_told_later_what_it_missed() {
    let (server, mut factory, bystander) = with_bystander();
    let pods = factory.store(PODS, Scope::All);
    let (_subscription, log) = listen(&pods, refuse_poison);
    let (_other, heard_by_other) = listen(&bystander, |_| ());
    server.put("changed", pod("1"));
    server.put("gone", pod("1"));
    start(factory).await;
    log.lock().clear();

    for (name, app) in [("bad", "poison"), ("changed", "2"), ("changed", "3"), ("brief", "1")] {
        server.put(name, pod(app));
    }
    server.delete("brief");
    server.delete("gone");
    assert_unharmed(&server, &bystander, 2).await;
    assert_eq!((state(&pods), log.lock().len()), (failed("a subscriber"), 0));
    assert_eq!(heard_by_other.lock().len(), 8);

    server.put("bad", pod("mended"));
    pass(1).await;
    log.lock().sort();
    assert_eq!(*log.lock(), ["bad: none -> mended", "changed: 1 -> 3", "gone: 1 -> none"]);
    assert_eq!(state(&pods), StoreState::Current);
}

#[tokio::test(start_paused = true)]
async fn a_failure_also_ends_when_a_retry_succeeds_or_the_subscription_is_dropped() {
    let (server, mut factory, _) = with_bystander();
    let [lucky, dropped] = [(); 2].map(|()| factory.store(PODS, Scope::All));
    let is_first = AtomicBool::new(true);
    let (_kept, log) = listen(&lucky, move |_| assert!(!is_first.swap(false, Relaxed), "a bug"));
    let (subscription, _) = listen(&dropped, refuse_poison);
    server.put("bad", pod("poison"));
    start(factory).await;
    assert_eq!([state(&lucky), state(&dropped)], [(); 2].map(|()| failed("a subscriber")));
    pass(10).await;
    drop(subscription);
    assert_eq!([state(&lucky), state(&dropped)], [StoreState::Current, StoreState::Current]);
    assert_eq!(*log.lock(), ["bad: none -> poison"]);
}

#[tokio::test(start_paused = true)]
async fn an_index_that_lacks_records_answers_nothing_until_it_is_whole_again() {
    let (server, mut factory, bystander) = with_bystander();
    let pods = factory.store(PODS, Scope::All);
    let by_app = pods.index(|pod| {
        refuse_poison(pod);
        Some(app_of(pod).to_owned())
    });
    let count = |app: &str| guarded(|| by_app.get(&app.into()).len()).ok();
    server.put("moved", pod("web"));
    start(factory).await;
    assert_eq!(count("web"), Some(1));

    for (name, app) in [("bad", "poison"), ("moved", "db"), ("new", "db")] {
        server.put(name, pod(app));
    }
    assert_unharmed(&server, &bystander, 3).await;
    assert_eq!((state(&pods), count("db")), (failed("an index function"), None));

    server.delete("bad");
    pass(1).await;
    assert_eq!((state(&pods), count("web"), count("db")), (StoreState::Current, Some(0), Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_decoder_or_filter_that_panics_fails_its_store_while_the_object_is_there() {
    let (server, mut factory, bystander) = with_bystander();
    let decoded = factory.store(PICKY, Scope::All);
    let not_concerned = factory.filtered_store(PICKY, Scope::All, labels("app=web"));
    let filter = Filter::all().matching(|pod| {
        refuse_poison(pod);
        true
    });
    let filtered = factory.filtered_store(PODS, Scope::All, filter);
    server.put("bad", pod("web"));
    start(factory).await;

    server.put("bad", pod("poison"));
    assert_unharmed(&server, &bystander, 1).await;
    assert_eq!([state(&decoded), state(&filtered)], [failed("the decoder"), failed("a filter")]);
    assert_eq!([names(&decoded), names(&filtered)], [["bad"]; 2], "it was taken for deleted");
    assert_eq!((state(&not_concerned), not_concerned.all().len()), (StoreState::Current, 0));

    server.put("bad", pod("mended"));
    pass(1).await;
    assert_eq!([state(&decoded), state(&filtered)], [StoreState::Current, StoreState::Current]);
    assert_eq!(app_of(&decoded.all()[0].0), "mended");
}

#[tokio::test(start_paused = true)]
async fn an_object_that_one_record_cannot_read_is_skipped_for_that_record_alone() {
    let server = Server::new();
    let mut factory = server.factory();
    let (picky, bystander) = (factory.store(PICKY, Scope::All), factory.store(PODS, Scope::All));
    server.put("a", pod("odd"));
    start(factory).await;
    server.put("b", pod("web"));
    assert_unharmed(&server, &bystander, 2).await;
    assert_eq!((state(&picky), names(&picky)), (StoreState::Current, vec!["b".into()]));
}

#[tokio::test(start_paused = true)]
async fn code_that_panics_on_everything_rests_until_the_next_list() {
    let (server, mut factory, bystander) = with_bystander();
    let (calls, has_bug) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(true)));
    let (counted, is_broken) = (calls.clone(), has_bug.clone());
    let filter = Filter::all().matching(move |_| {
        counted.fetch_add(1, Relaxed);
        if is_broken.load(Relaxed) {
            std::panic::resume_unwind(Box::new("a bug"));
        }
        true
    });
    let filtered = factory.filtered_store(PODS, Scope::All, filter);
    (0..300).for_each(|n| drop(server.put(&n.to_string(), pod("web"))));
    start(factory).await;
    assert_unharmed(&server, &bystander, 300).await;
    assert!(matches!(state(&filtered), StoreState::Failed(_)));
    assert_eq!(calls.load(Relaxed), 100);

    has_bug.store(false, Relaxed);
    server.state().refusal = Some(("watch", 410));
    pass(30).await;
    server.state().refusal = None;
    pass(30).await;
    assert_eq!((state(&filtered), filtered.all().len()), (StoreState::Current, 300));
}
