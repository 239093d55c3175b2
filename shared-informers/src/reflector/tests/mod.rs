//! The reflector and its stores, on paused time.

mod failures;
mod gates;
mod panics;
mod server;
mod sharing;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use self::server::{Asked, Server, pass, start};
use crate::{
    Fields, Filter, Kind, ObjectKey, Record, Scope, Store, StoreState, Subscription,
    records::{PODS, Pod},
};

const LABELLED_PODS: Kind<Pod> = PODS.keeping(Fields::NONE.labels(&["app"]));

fn pod(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"schedulerName": app}})
}

fn app_of(pod: &Pod) -> &str {
    &pod.scheduler_name
}

fn labels<R>(selector: &str) -> Filter<R> {
    Filter::all().labels(selector).unwrap()
}

fn names<R: Record>(store: &Store<R>) -> Vec<String> {
    let mut names = Vec::from_iter(store.all().iter().map(|it| it.meta().name().to_string()));
    names.sort();
    names
}

fn state<R: Record>(store: &Store<R>) -> StoreState {
    store.status().state()
}

type Log = Arc<Mutex<Vec<String>>>;

/// Logs each update, such as `a: web -> db`, once `check` has seen its new record.
fn listen(store: &Store<Pod>, check: impl Fn(&Pod) + Send + Sync + 'static) -> (Subscription, Log) {
    let log = Log::default();
    let heard = log.clone();
    let subscription = store.subscribe(move |update| {
        update.new.inspect(|pod| check(pod));
        let [old, new] = [update.old, update.new].map(|pod| pod.map_or("none", app_of));
        heard.lock().push(format!("{}: {old} -> {new}", update.key));
    });
    (subscription, log)
}
