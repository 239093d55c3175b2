//! The benchmark's command line.

use std::{io, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum, value_parser};
use controllers_framework::input::positive_duration;

use crate::contender::Role;

/// Fills a local control plane, and measures this manager and the programs that it replaces on it
#[derive(Parser)]
#[command(name = "cargo benchmark")]
pub struct Flags {
    /// The number of Nodes, each with a Lease
    #[arg(long, default_value = "5000", value_parser = value_parser!(u32).range(40..=5000))]
    pub nodes: u32,

    /// The number of pods outside Jobs. Ten share a ReplicaSet, and a quarter use Volcano's scheduler
    #[arg(long, default_value = "30000", value_parser = value_parser!(u32).range(300..=150_000))]
    pub pods: u32,

    /// The number of finished Volcano Jobs. A tenth as many more are running, and each has four pods
    #[arg(long, default_value = "2000", value_parser = value_parser!(u32).range(..=20_000))]
    pub jobs: u32,

    /// A build of Volcano's vc-controller-manager to compare with
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    pub volcano: Option<PathBuf>,

    /// Any other program to compare with, as a shell command that reads $KUBECONFIG. Repeatable
    #[arg(long, value_name = "COMMAND")]
    pub peer: Vec<String>,

    /// The programs to measure, comma-separated [default: all that are available]
    #[arg(long, value_name = "PROGRAM", value_delimiter = ',')]
    pub programs: Vec<Role>,

    /// The parts to run, comma-separated [default: all]
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    pub only: Vec<Part>,

    /// How many times each figure is measured. The tables show the median
    #[arg(long, value_name = "N", default_value = "3", value_parser = value_parser!(u32).range(1..=99))]
    pub runs: u32,

    /// How long each steady load lasts
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = positive_duration)]
    pub window: Duration,

    /// How long Jobs and pods come and go
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = positive_duration)]
    pub churn: Duration,

    /// The manager to measure [default: a release build of this checkout]
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    pub binary: Option<PathBuf>,

    /// The drop-in to measure [default: --binary, or else a release build with only Volcano's controllers]
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    pub drop_in: Option<PathBuf>,

    /// The build of pod-watchers for the part `hosted` [default: a release build]
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    pub pod_watchers: Option<PathBuf>,

    /// Another build of the manager to measure in the same roles, such as the one before a change
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    pub baseline: Option<PathBuf>,

    /// Draw the headline figures of the drop-in and Volcano into this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,

    /// Leave the cluster up until Ctrl-C, and print how to start each program, for use with a profiler
    #[arg(long)]
    pub keep: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Memory, CPU and time from start to settled
    Start,
    /// The same on a cluster where nothing changes, which costs more on an old etcd
    IdleStart,
    /// Memory at a start when colocation and node autonomy need every pod to be cached
    AllPods,
    /// The time that plan and explain take
    Commands,
    /// CPU under Lease renewals and pod updates
    Steady,
    /// Bare pods, a large Deployment, and a Node that moves
    Bursts,
    /// One large Volcano Job, its restart, and many small Jobs
    Jobs,
    /// The webhooks' latency
    Webhooks,
    /// Memory while every store is listed again
    Relist,
    /// Memory while Jobs and pods come and go under names that never repeat
    Churn,
    /// Ten hosted kube-runtime controllers, against ten processes, on a separate cluster
    Hosted,
    /// Time, CPU and memory at ten times the size, on separate clusters
    Growth,
}

impl Flags {
    pub fn has(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }

    pub fn needs_the_large_cluster(&self) -> bool {
        let has_own_cluster = |part: &Part| matches!(part, Part::Growth | Part::Hosted);
        self.only.is_empty() || !self.only.iter().all(has_own_cluster)
    }

    /// The numbers of a part's runs. There are none if the part is not selected.
    pub fn runs_of(&self, part: Part) -> impl Iterator<Item = u32> + use<> {
        0..if self.has(part) { self.runs } else { 0 }
    }
}

/// A wrong path should fail before the cluster is filled, which takes minutes.
fn existing_file(path: &str) -> io::Result<PathBuf> {
    std::fs::metadata(path).and_then(|_| std::path::absolute(path))
}
