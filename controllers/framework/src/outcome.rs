//! How a reconcile ends.

use std::{fmt, time::Duration};

/// Done, to be repeated after a time, or failed. A failure is retried with backoff, unless it has a
/// [`Retry`] as context.
pub type Outcome = anyhow::Result<Option<Duration>>;

/// Says how a failed reconcile is retried. The failure is logged and counted all the same.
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
    /// Only when the key is added again, as when its object changes.
    Never,
    /// After this time, or sooner if the key is added again.
    After(Duration),
    /// After this time at the earliest, even if the key is added again. Other keys go on.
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

/// The error of a subcommand that has something to print, and must then exit with a failure.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CheckFailed {
    /// What goes to standard output.
    pub output: String,
    /// What goes to standard error.
    pub message: String,
}
