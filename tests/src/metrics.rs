//! Reads Prometheus' text format.

use anyhow::{Context, Result, ensure};

const CHANGES: &str = "controller_manager_changes_total";

fn series<'a>(text: &'a str, name: &'a str, labels: &'a [&str]) -> impl Iterator<Item = f64> + 'a {
    text.lines()
        .filter_map(move |line| line.strip_prefix(name))
        .filter(|rest| rest.starts_with(['{', ' ']))
        .filter(|rest| labels.iter().all(|label| rest.contains(label)))
        .filter_map(|rest| rest.rsplit(' ').next()?.parse().ok())
}

/// Adds up the series of a metric that contain each of `labels`. It is an error if there is none,
/// or a misspelt name would pass for a count of 0.
pub fn metric_sum(text: &str, name: &str, labels: &[&str]) -> Result<f64> {
    series(text, name, labels)
        .reduce(|sum, value| sum + value)
        .with_context(|| format!("there is no series of {name} with {labels:?}"))
}

/// How many changes a manager has made. That counter has no series before the first.
pub(crate) fn changes(text: &str, labels: &[&str]) -> f64 {
    series(text, CHANGES, labels).fold(0.0, |sum, value| sum + value)
}

/// Checks that no controller of a manager stands by, and that no key waits or is worked on.
pub(crate) fn check_idle(text: &str) -> Result<()> {
    for (name, labels) in [
        ("controller_manager_controller_state", &["standby"][..]),
        ("workqueue_depth", &[]),
        ("controller_runtime_active_workers", &[]),
    ] {
        ensure!(metric_sum(text, name, labels)? == 0.0, "{name} {labels:?} is not 0");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_metric_or_label_is_an_error() {
        let text = "calls{code=\"200\"} 2\ncalls{code=\"500\"} 1\ncalls_later 7\n";
        assert_eq!(metric_sum(text, "calls", &[]).unwrap(), 3.0);
        assert_eq!(metric_sum(text, "calls", &["500"]).unwrap(), 1.0);
        metric_sum(text, "call", &[]).unwrap_err();
        metric_sum(text, "calls", &["404"]).unwrap_err();
    }

    #[test]
    fn a_manager_with_an_active_worker_is_not_idle() {
        let with_workers = |count: u8| {
            check_idle(&format!(
                "controller_manager_controller_state{{state=\"standby\"}} 0\n\
                 workqueue_depth 0\n\
                 controller_runtime_active_workers {count}\n"
            ))
        };
        with_workers(0).unwrap();
        with_workers(1).unwrap_err();
    }
}
