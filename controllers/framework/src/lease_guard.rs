use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The right to write, which runs out by itself.
///
/// A process that was frozen past its Lease may wake in any task, so each write checks this and
/// does not rely on being cancelled first.
#[derive(Clone, Debug)]
pub struct LeaseGuard(Arc<Mutex<Option<Instant>>>);

impl LeaseGuard {
    /// For a process that has no rival.
    pub fn unlimited() -> Self {
        Self(Arc::default())
    }

    /// Valid until `deadline`.
    pub fn until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(deadline))))
    }

    /// Moves the deadline, for all clones.
    pub fn set_deadline(&self, deadline: Instant) {
        *self.0.lock() = Some(deadline);
    }

    /// Whether a write may start now.
    pub fn is_valid(&self) -> bool {
        self.0.lock().is_none_or(|deadline| Instant::now() < deadline)
    }
}
