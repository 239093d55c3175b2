//! Pauses a controller's writes while the API server is rejecting them with HTTP 429.

use std::time::Duration;

use parking_lot::Mutex;
use shared_informers::{ApiError, ObjectKey};
use tokio::time::{Instant, sleep_until};

use super::receipt::is_overload;

/// If this many different objects in a row get a 429, the cause is the server and not one object.
const OBJECTS_BEFORE_A_PAUSE: usize = 3;
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Overload(Mutex<State>);

#[derive(Default)]
struct State {
    turned_away: Vec<ObjectKey>,
    paused_until: Option<Instant>,
}

impl Overload {
    pub(super) async fn wait(&self) {
        let paused_until = || self.0.lock().paused_until.filter(|until| *until > Instant::now());
        while let Some(until) = paused_until() {
            sleep_until(until).await;
        }
    }

    pub(super) fn note_answer(&self, key: &ObjectKey, error: Option<&ApiError>) {
        let mut state = self.0.lock();
        let Some(error) = error.filter(|error| is_overload(error)) else {
            return state.turned_away.clear();
        };
        if state.turned_away.len() < OBJECTS_BEFORE_A_PAUSE && !state.turned_away.contains(key) {
            state.turned_away.push(key.clone());
        }
        if state.turned_away.len() == OBJECTS_BEFORE_A_PAUSE {
            let until = Instant::now() + error.retry_after().unwrap_or(DEFAULT_PAUSE);
            state.paused_until = state.paused_until.max(Some(until));
        }
    }
}
