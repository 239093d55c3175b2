//! Ties a filter to another store: a gate opens for good once that store holds a certain record.

use std::{future::pending, sync::Arc, time::Duration};

use futures::future::select_all;
use tokio::{sync::watch, time::timeout};

use crate::{Record, Store, StoreState, StoreStatus, Subscription};

/// How long a first list waits for the other store.
const PATIENCE: Duration = Duration::from_secs(10);

/// Lists wait for its source while it is closed, and its opening causes a new list.
pub(crate) struct Gate {
    is_open: watch::Sender<bool>,
    source: StoreStatus,
    _subscription: Subscription,
}

/// The gates of one watch that were closed when its last list began.
pub(crate) struct ClosedGates(pub(crate) Vec<Arc<Gate>>);

impl Gate {
    pub(crate) fn new<T: Record>(
        source: &Store<T>,
        opens: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Arc<Self> {
        let is_open = watch::Sender::new(false);
        let opener = is_open.clone();
        let _subscription = source.subscribe(move |update| {
            if !*opener.borrow() && update.new.is_some_and(&opens) {
                opener.send_replace(true);
            }
        });
        Arc::new(Self { is_open, source: source.status(), _subscription })
    }

    /// A gate that no record opens. It makes the first list wait for `source`, and if that wait
    /// times out, nothing else changes.
    pub(crate) fn waiting_for<T: Record>(source: &Store<T>) -> Arc<Self> {
        Self::new(source, |_| false)
    }

    pub(crate) fn is_open(&self) -> bool {
        *self.is_open.borrow()
    }

    async fn opened(&self) {
        self.is_open.subscribe().wait_for(|is_open| *is_open).await.ok();
    }

    /// Waits for the source's first list, so that a gate that opens at start-up costs no second
    /// list. If that takes too long, the gate opens, since keeping every object is always correct.
    async fn decide(&self) {
        let mut source = self.source.clone();
        let source_is_listed = async {
            while matches!(source.state(), StoreState::Syncing(_)) {
                source.changed().await;
            }
        };
        let decided = async {
            tokio::select! {
                () = source_is_listed => {}
                () = self.opened() => {}
            }
        };
        if timeout(PATIENCE, decided).await.is_err() {
            self.is_open.send_replace(true);
        }
    }
}

impl ClosedGates {
    /// Call this before each list. The list brings the objects behind every gate that is open now.
    pub(crate) async fn before_list(&mut self) {
        futures::future::join_all(self.0.iter().map(|gate| gate.decide())).await;
        self.0.retain(|gate| !gate.is_open());
    }

    /// Completes when one of the gates opens, so that the stores need a new list.
    pub(crate) fn any_opened(&self) -> impl Future<Output = ()> + use<> {
        let gates = self.0.clone();
        async move {
            if gates.is_empty() {
                return pending().await;
            }
            select_all(gates.iter().map(|gate| Box::pin(gate.opened()))).await;
        }
    }
}
