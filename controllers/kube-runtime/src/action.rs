//! Converts kube-runtime's `Action` into the queue's `Outcome`.

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result, anyhow};
use controllers_framework::{Outcome, Retry};
use kube::runtime::controller::Action;

/// Converts the action that a successful `reconcile` returned.
pub(crate) fn succeeded(action: &Action) -> Outcome {
    requeue_after(action)
}

/// Converts an error and the action of `error_policy`. The queue adds no backoff of its own.
pub(crate) fn failed(error: impl Display, action: &Action) -> Outcome {
    Err(anyhow!("{error}").context(requeue_after(action)?.map_or(Retry::Never, Retry::After)))
}

/// Returns an action's requeue delay. `Action` has no getter, so this parses its `Debug` output,
/// which contains text such as `Some(1.5s)`.
fn requeue_after(action: &Action) -> Result<Option<Duration>> {
    if *action == Action::await_change() {
        return Ok(None);
    }
    let text = format!("{action:?}");
    let delay = || {
        let (delay, _) = text.split_once("Some(")?.1.split_once(')')?;
        let units = [("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
        let in_unit =
            |(unit, seconds)| Some(delay.strip_suffix(unit)?.parse::<f64>().ok()? * seconds);
        let seconds = units.into_iter().find_map(in_unit)?;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    delay().map(Some).with_context(|| format!("cannot read the delay of {text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_of_an_action_is_read_in_every_unit() {
        assert_eq!(succeeded(&Action::await_change()).unwrap(), None);
        let nanos = [0, 7, 1_500, 250_000_000, 1_500_000_000, 300_000_000_000];
        for delay in nanos.map(Duration::from_nanos).into_iter().chain([Duration::MAX]) {
            assert_eq!(succeeded(&Action::requeue(delay)).unwrap(), Some(delay));
        }
    }

    #[test]
    fn the_error_policy_decides_about_the_retry() {
        let minute = Duration::from_secs(60);
        for (action, retry) in [
            (Action::await_change(), Retry::Never),
            (Action::requeue(minute), Retry::After(minute)),
        ] {
            let error = failed("broken", &action).unwrap_err();
            assert_eq!(error.downcast_ref(), Some(&retry));
            assert_eq!(error.root_cause().to_string(), "broken");
        }
    }
}
