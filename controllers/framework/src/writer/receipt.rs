//! The results of applying a plan.

use std::{collections::HashSet, time::Duration};

use shared_informers::{ApiError, ObjectKey, Resource, Text};

use crate::{Change, Operation, Retry};

/// The error returned when a plan was not applied in full.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// An object has changed since the decision was made. The next reconcile decides again.
    #[error("an object changed after the controller read it")]
    Outdated,
    /// The controller's Lease may have passed to another replica.
    #[error("this replica no longer leads")]
    NotLeading,
    /// The API server rejected a change, or did not respond.
    #[error("{0}")]
    Failed(String),
}

/// The results of a plan's changes, filled in by
/// [`Writer::apply_with_receipt`](crate::Writer::apply_with_receipt).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Receipt {
    /// One result for each change, in the order of [`Plan::changes`](crate::Plan::changes).
    pub results: Vec<ChangeResult>,
    /// The objects that were written.
    pub written: HashSet<ObjectKey>,
    /// The objects whose change was [rejected](ChangeStatus::Refused). Changes that failed because
    /// the API server was unavailable are not included.
    pub refused: HashSet<ObjectKey>,
}

/// The result of one change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChangeResult {
    /// The type of the object.
    pub resource: &'static Resource,
    /// The object's key, including the generated name if the object got one.
    pub key: ObjectKey,
    /// The kind of write that the change was.
    pub operation: Operation,
    /// Whether the change was made, and if not, why.
    pub status: ChangeStatus,
    is_terminal: bool,
}

/// Whether a change was made, and if not, why.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ChangeStatus {
    /// The API server made the change.
    #[non_exhaustive]
    Written {
        /// The object's UID. The response to a deletion may lack it.
        uid: Option<Text>,
        /// The object's new resourceVersion, or `None` if the object is gone.
        resource_version: Option<Text>,
    },
    /// Nothing had to be written. For example, an earlier plan has created the object, or the API
    /// server ignores the fields that the change would set.
    AlreadyDone,
    /// A dry run logged the change, or the API server confirmed that it would allow the change.
    DryRun,
    /// The change was not attempted, because other changes failed.
    Skipped,
    /// The object changed since the decision was made.
    Outdated,
    /// The change was not attempted, because the Lease may have passed to another replica.
    NotLeading,
    /// The API server or a webhook rejected the change. The writer records a Warning about it.
    #[non_exhaustive]
    Refused {
        /// The HTTP status code.
        code: u16,
        /// A description of the change, with the server's error message.
        message: String,
        /// The delay from the response's `Retry-After` header, if any.
        retry_after: Option<Duration>,
    },
    /// The API server is overloaded or did not respond. The change may still have been made.
    #[non_exhaustive]
    Failed {
        /// A description of the change and of the error.
        message: String,
        /// The delay from the response's `Retry-After` header, if any.
        retry_after: Option<Duration>,
    },
}

impl ChangeStatus {
    /// Returns `true` if the change counts as successful, so that later stages may start.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Written { .. } | Self::AlreadyDone | Self::DryRun)
    }

    pub(super) fn refused(change: &Change, code: u16, cause: &str) -> Self {
        let message = format!("cannot {} {}: {cause}", change.verb(), change.target);
        Self::Refused { code, message, retry_after: None }
    }

    pub(super) fn of_error(change: &Change, error: &ApiError) -> Self {
        let message = format!("cannot {} {}: {error}", change.verb(), change.target);
        let retry_after = error.retry_after();
        match error.code() {
            // Codes from 502 up mean an outage, which is not specific to this object. A 500 counts
            // as a rejection, because that is the code for an unreachable webhook.
            Some(code @ ..502) if !is_overload(error) => {
                Self::Refused { code, message, retry_after }
            }
            _ => Self::Failed { message, retry_after },
        }
    }
}

/// Returns `true` for a 429 from the API server itself. When the API server passes on a webhook's
/// 429, the message starts with "admission webhook".
pub(super) fn is_overload(error: &ApiError) -> bool {
    matches!(error, ApiError::Status { code: 429, message, .. }
        if !message.starts_with("admission webhook"))
}

impl ChangeResult {
    pub(super) fn new(change: &Change, status: ChangeStatus) -> Self {
        let is_invalid = matches!(status, ChangeStatus::Refused { code: 422, .. });
        Self {
            resource: change.resource(),
            key: change.key().clone(),
            operation: change.operation,
            status,
            is_terminal: is_invalid && change.is_terminal_if_invalid,
        }
    }
}

impl Receipt {
    /// Adds the results of a plan. Returns the most serious error among them, with a `Retry` if the
    /// usual backoff does not apply. `terminal` is the `Retry` for errors that retrying cannot fix.
    pub(super) fn add(
        &mut self,
        results: Vec<ChangeResult>,
        terminal: Retry,
    ) -> Option<(WriteError, Option<Retry>)> {
        let (mut error, mut wait, mut is_terminal) = (None, None, true);
        for result in &results {
            match &result.status {
                ChangeStatus::Written { .. } => drop(self.written.insert(result.key.clone())),
                ChangeStatus::Refused { .. } => drop(self.refused.insert(result.key.clone())),
                _ => {}
            }
            match &result.status {
                ChangeStatus::Outdated => error = error.or(Some(WriteError::Outdated)),
                ChangeStatus::NotLeading => error = Some(WriteError::NotLeading),
                ChangeStatus::Refused { message, retry_after, .. }
                | ChangeStatus::Failed { message, retry_after } => {
                    error = Some(WriteError::Failed(message.clone()));
                    wait = wait.max(*retry_after);
                }
                _ => continue,
            }
            is_terminal &= result.is_terminal;
        }
        self.results.extend(results);
        let wait = wait.filter(|wait| !wait.is_zero()).map(Retry::NotBefore);
        Some((error?, wait.or(is_terminal.then_some(terminal))))
    }
}
