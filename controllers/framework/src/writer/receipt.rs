//! What became of a plan.

use std::collections::HashSet;

use shared_informers::ObjectKey;

/// Why a plan was not applied in full.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// An object changed since the decision was made. Deciding again is all that it takes.
    #[error("an object changed meanwhile")]
    Outdated,
    /// The controller's Lease may have passed to another replica.
    #[error("this replica no longer leads")]
    NotLeading,
    /// The API server refused a change, or did not answer.
    #[error("{0}")]
    Failed(String),
}

/// What became of the objects of a plan.
#[derive(Default)]
pub struct Receipt {
    /// Those that were written.
    pub written: HashSet<ObjectKey>,
    /// Those that the API server would not let us write, as opposed to being unable to.
    pub refused: HashSet<ObjectKey>,
}

/// Why one change was not made.
pub(super) enum Failure {
    Refused(String),
    Other(WriteError),
}

impl Receipt {
    /// Notes why a change to `key` was not made, and keeps the graver of two errors in `result`.
    pub(super) fn note_failure(
        &mut self,
        key: &ObjectKey,
        failure: Failure,
        result: &mut Result<(), WriteError>,
    ) {
        match failure {
            Failure::Other(WriteError::Outdated) if result.is_err() => {}
            Failure::Other(error) => *result = Err(error),
            Failure::Refused(message) => {
                self.refused.insert(key.clone());
                *result = Err(WriteError::Failed(message));
            }
        }
    }
}
