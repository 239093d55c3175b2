//! Shows the progress of `plan` on standard error.

use std::{
    io::{IsTerminal, Write, stderr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use controllers_framework::Pass;
use prometheus::Registry;
use tokio::time::{Instant, timeout};

use super::report::series;
use crate::supervisor::Supervised;

/// The time between progress lines. On a small cluster, `plan` finishes before the first one.
const PERIOD: Duration = Duration::from_secs(2);
/// Moves to the start of the line, clears it, and turns off line wrapping.
const REWRITE_LINE: &str = "\r\x1b[K\x1b[?7l";
const WRAP_LINES: &str = "\x1b[?7h";

/// Prints progress to standard error until `work` is done. On a terminal, each update overwrites
/// the previous line.
pub(super) async fn show<T>(
    passes: &[(Arc<Supervised>, Pass)],
    registry: &Registry,
    work: impl Future<Output = T>,
) -> T {
    let (started, mut work, is_terminal) = (Instant::now(), pin!(work), stderr().is_terminal());
    let (start, end) = if is_terminal { (REWRITE_LINE, WRAP_LINES) } else { ("", "\n") };
    loop {
        if let Ok(result) = timeout(PERIOD, &mut work).await {
            if is_terminal {
                write!(stderr(), "{start}{end}").ok();
            }
            return result;
        }
        let objects: u64 =
            series(registry, "controller_manager_informer_objects").iter().map(|it| it.1).sum();
        let mut line =
            format!("{} s: {objects} objects in the stores", started.elapsed().as_secs());
        for (states, label) in
            [(&["syncing", "waiting"][..], "syncing"), (&["running"], "deciding")]
        {
            let those = passes.iter().filter(|(supervised, _)| {
                states.contains(&supervised.state().0) && supervised.needs.obstacles().is_empty()
            });
            let names = Vec::from_iter(those.map(|(supervised, pass)| {
                match (supervised.controller.name(), pass.count_changes()) {
                    (name, 0) => name.into(),
                    (name, changes) => format!("{name} ({changes} so far)"),
                }
            }));
            if !names.is_empty() {
                line += &format!("; {label}: {}", names.join(", "));
            }
        }
        write!(stderr(), "{start}{line}{end}").ok();
    }
}
