//! Describes what each task with an unmet `dependsOn` is waiting for.

use std::fmt;

use shared_informers::records::PodPhase;

use super::{gang, ledger::Ledger, roster::Roster};
use crate::api::{Spec, Task};

const MOST_NAMED: usize = 3;

pub(super) struct Wait<'a> {
    task: &'a Task,
    needs: Vec<Need<'a>>,
    /// Whether the wait can end only if a user intervenes.
    pub(super) is_hopeless: bool,
}

/// A task that has fewer pods ready or succeeded than its minimum.
struct Need<'a> {
    task: &'a Task,
    ready: usize,
    /// The number of failed pods that no action is about to replace.
    failed: usize,
}

/// Returns the tasks that are still waiting. Call this after [`gang::release`].
pub(super) fn waits<'a>(
    spec: &'a Spec,
    roster: &'a Roster,
    ledger: &'a Ledger,
) -> impl Iterator<Item = Wait<'a>> {
    let positions = spec.positions();
    // Thousands of tasks may depend on the same task, so its counts are cached.
    let mut counts = vec![None; spec.tasks.len()];
    let waiting = (0..spec.tasks.len()).filter(|task| !gang::is_released(spec, ledger, *task));
    waiting.filter_map(move |task| {
        let task = &spec.tasks[task];
        let named = task.depends_on.name.iter().filter_map(|name| positions.get(name.as_str()));
        let needs = named.map(|&other| {
            let (ready, failed) = *counts[other].get_or_insert_with(|| {
                let pods = roster.of_task(other);
                let failed = pods.filter(|(_, member)| member.is_staying_in(PodPhase::Failed));
                (gang::ready_pods(roster, ledger, other), failed.count())
            });
            Need { task: &spec.tasks[other], ready, failed }
        });
        let mut needs = Vec::from_iter(needs.filter(|it| it.ready < it.task.minimum() as usize));
        needs.sort_by_key(|need| !need.is_out_of_reach());
        let decisive = if task.depends_on.needs_only_one() { needs.last() } else { needs.first() };
        // A running timer may still restart the failed pods.
        let is_hopeless = decisive?.is_out_of_reach() && ledger.timers.is_empty();
        Some(Wait { task, needs, is_hopeless })
    })
}

impl Need<'_> {
    fn is_out_of_reach(&self) -> bool {
        (self.task.replicas as usize).saturating_sub(self.failed) < self.task.minimum() as usize
    }
}

impl fmt::Display for Wait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.is_hopeless { "cannot start, since it waits" } else { "waits" };
        let joint = if self.task.depends_on.needs_only_one() { " or " } else { " and " };
        let named = Vec::from_iter(self.needs.iter().take(MOST_NAMED).map(Need::to_string));
        write!(f, "task {} {verb} for {}", self.task.name, named.join(joint))?;
        match self.needs.len() - named.len() {
            0 => Ok(()),
            others => write!(f, "{joint}{others} more"),
        }
    }
}

impl fmt::Display for Need<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { task, ready, failed }, minimum) = (self, self.task.minimum());
        write!(f, "{} ({ready} of {minimum} pods ready or succeeded", task.name)?;
        if minimum > task.replicas {
            write!(f, ", with replicas: {}", task.replicas)?;
        } else if *failed > 0 {
            write!(f, ", {failed} failed")?;
        }
        f.write_str(")")
    }
}
