//! The results of reconciles and subcommands.

use std::{fmt, time::Duration};

/// The result of a reconcile.
///
/// `Ok(None)` means that the key is done, and `Ok(Some(delay))` requeues the key after the delay.
/// An error is retried with backoff, unless it has a [`Retry`] as its context.
pub type Outcome = anyhow::Result<Option<Duration>>;

/// Overrides how a failed reconcile is retried.
///
/// Attach it to the error with `anyhow::Context`. The failure is still logged and counted.
///
/// ```
/// use anyhow::Context;
/// use controllers_framework::{Outcome, Retry};
///
/// fn reconcile(replicas: &str) -> Outcome {
///     let _replicas: u32 = replicas.parse().context(Retry::Never)?;
///     Ok(None)
/// }
///
/// assert_eq!(reconcile("many").unwrap_err().downcast_ref(), Some(&Retry::Never));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// Do not retry until the key is queued again, for example because its object changes.
    Never,
    /// Retry after this delay, or sooner if the key is queued again.
    After(Duration),
    /// Do not retry before this delay has passed, even if the key is queued again. Other keys are
    /// not delayed.
    NotBefore(Duration),
}

impl fmt::Display for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("no retry until something changes"),
            Self::After(delay) | Self::NotBefore(delay) => write!(f, "next try in {delay:?}"),
        }
    }
}

/// An error with which a subcommand prints its output and then exits with a failure status.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CheckFailed {
    /// The text to print to standard output.
    pub output: String,
    /// The error message to print to standard error.
    pub message: String,
}
