//! The reasons why a Job cannot get its pods yet.

use controllers_framework::{ChangeStatus, Receipt};

use super::{group, plugins, volumes};
use crate::api::Status;

pub(super) const INVALID: &str = "InvalidJob";
pub(super) const QUEUE_MISSING: &str = "QueueMissing";
pub(super) const FAILED_CREATE: &str = "FailedCreate";

/// A problem that keeps a Job from getting its pods. The Job waits, and does not fail.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Obstacle {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Obstacle {
    pub(super) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// Returns an obstacle for the first change that the API server rejected, if any.
    pub(super) fn of_refusal(reason: &'static str, receipt: &Receipt) -> Option<Self> {
        receipt.results.iter().find_map(|result| match &result.status {
            ChangeStatus::Refused { message, .. } => {
                Some(Self::new(reason, format!("{message:.1000}")))
            }
            _ => None,
        })
    }

    pub(super) fn show_in(&self, status: &mut Status) {
        status.set_reason(self.reason, &self.message);
    }
}

/// Removes a resolved obstacle from the status. `FailedCreate` stays while `lacks_pods` is true.
pub(super) fn clear(status: &mut Status, lacks_pods: bool) {
    let reason = status.state.reason.as_str();
    let others = [INVALID, QUEUE_MISSING, plugins::REFUSAL, volumes::REFUSAL, group::REFUSAL];
    if others.contains(&reason) || (reason == FAILED_CREATE && !lacks_pods) {
        status.set_reason("", "");
    }
}
