//! The controller's work queue. Each fabric is read in a separate task, while discovery and status
//! updates share one task.

use std::{fmt, time::Duration};

use anyhow::Result;
use controllers_framework::{Context, Outcome, Queue, Runnable, Setup, Writer};
use futures::future::try_join_all;
use jiff::Timestamp;
use shared_informers::{
    ObjectKey, Store,
    records::{HyperNode, Node},
};
use tokio::sync::Mutex;

use super::{
    conflicts::ConflictBackoff,
    discovery::Discovery,
    projection::{self, Projection},
    shared_cache::SharedCache,
    sources::{Source, watch_file},
    status::{self, InvalidGauge},
};
use crate::kinds::{HYPER_NODES, NODES};

/// A delay that lets a burst of changes, such as a relabelled rack, arrive before reconciling.
const SETTLING_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Task {
    /// These share a task, so that no status describes a partly updated tree.
    DiscoveryAndStatus,
    Read(Source),
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DiscoveryAndStatus => f.write_str("tree"),
            Self::Read(source) => write!(f, "{source}"),
        }
    }
}

pub(super) struct Reconciler {
    nodes: Store<Node>,
    hypernodes: Store<HyperNode>,
    discovery: Discovery,
    cache: SharedCache,
    status_backoff: Mutex<ConflictBackoff>,
    invalid: InvalidGauge,
}

impl Reconciler {
    pub(super) fn new(
        setup: &mut Setup<'_>,
        config_map: ObjectKey,
        cache: SharedCache,
    ) -> Result<Self> {
        Ok(Self {
            nodes: setup.store(NODES),
            hypernodes: setup.store(HYPER_NODES),
            discovery: Discovery::new(setup, config_map)?,
            cache,
            status_backoff: Mutex::default(),
            invalid: InvalidGauge::register(setup.registry())?,
        })
    }
}

impl Runnable for Reconciler {
    async fn run(&self, context: Context) -> Result<()> {
        let queue = context.queue();
        let _term = (self.discovery.begin_term(), self.invalid.begin_term());
        // `plan` reads the fabrics inside the tree's task, so that it never sees only some of them.
        let fabrics = if context.writer.is_planning() { &[][..] } else { &Source::FABRICS };
        let _subscriptions = [
            queue.follow(&self.nodes, |update| {
                update.changes(|node| &node.labels).then_some(Task::DiscoveryAndStatus)
            }),
            queue.follow(&self.hypernodes, |_| [Task::DiscoveryAndStatus]),
            queue.follow(self.discovery.settings.config_maps(), move |_| {
                fabrics.iter().copied().map(Task::Read).chain([Task::DiscoveryAndStatus])
            }),
        ];
        let queue = &queue;
        let files = fabrics.iter().map(|&source| {
            watch_file(
                move || self.discovery.settings.file_of(source),
                move || queue.add(Task::Read(source)),
            )
        });
        let workers = fabrics.len() + 1;
        let work = queue.run(workers, |task| self.reconcile(task, queue, &context.writer));
        tokio::try_join!(work, try_join_all(files)).map(drop)
    }
}

impl Reconciler {
    async fn reconcile(&self, task: Task, queue: &Queue<Task>, writer: &Writer) -> Outcome {
        if let Task::Read(source) = task {
            return self
                .discovery
                .read(source, || queue.add(Task::DiscoveryAndStatus), writer)
                .await;
        }
        let read = if writer.is_planning() {
            self.discovery.read_all(writer).await
        } else {
            tokio::time::sleep(SETTLING_TIME).await;
            Ok(())
        };
        let (nodes, mut projection) = (self.nodes.all(), Projection::default());
        // A discovery error must not block the status updates, so it is returned only at the end.
        let discovered =
            self.discovery.update(&self.hypernodes, &nodes, &mut projection, writer).await;

        let hypernodes = projection.applied_to(self.hypernodes.all());
        let hierarchy = self.cache.hierarchy(hypernodes, None, nodes).await?;
        self.invalid.note(&hierarchy);
        let about = |name: &str| hierarchy.position(name).map(|at| &hierarchy.0[at].record.meta);
        let mut plan = status::plan(&hierarchy, Timestamp::now());
        projection::drop_unborn(&mut plan);
        let mut backoff = self.status_backoff.lock().await;
        let (reported, _) = backoff.apply(plan, status::goal(&hierarchy), about, writer).await;
        read?;
        Ok(discovered?.into_iter().chain(reported?).min())
    }
}
