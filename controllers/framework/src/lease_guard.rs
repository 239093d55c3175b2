use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A controller's permission to write, which expires unless its deadline is extended.
///
/// If a process is frozen until after its Lease has expired, any of its tasks may be the first to
/// resume. Each write therefore checks this guard, instead of relying on being cancelled in time.
#[derive(Clone, Debug)]
pub struct LeaseGuard(Arc<Mutex<Option<Instant>>>);

impl LeaseGuard {
    /// Creates a guard that never expires, for a process that runs without leader election.
    pub fn unlimited() -> Self {
        Self(Arc::default())
    }

    /// Creates a guard that is valid until `deadline`.
    pub fn until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(deadline))))
    }

    /// Sets the deadline of this guard and of all its clones.
    pub fn set_deadline(&self, deadline: Instant) {
        *self.0.lock() = Some(deadline);
    }

    /// Returns `true` if the guard has not expired, so that a write may start.
    pub fn is_valid(&self) -> bool {
        self.0.lock().is_none_or(|deadline| Instant::now() < deadline)
    }
}
