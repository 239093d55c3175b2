//! Copies each ColocationConfiguration onto the pods that it selects, for Volcano's node agent.

mod plan;

use std::{fmt, sync::Arc};

use anyhow::Result;
use controllers_framework::{Context, Outcome, Plan, Queue, Runnable, Setup, Writer};
use shared_informers::{Index, ObjectKey, Store, Text, records::Pod};

use self::plan::{CONFIGURATIONS, Configuration, PODS};
use crate::WORKERS;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Pod(ObjectKey),
    Configuration(ObjectKey),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(key) => key.fmt(f),
            Self::Configuration(key) => write!(f, "{key} (configuration)"),
        }
    }
}

struct Colocation {
    pods: Store<Pod>,
    pods_by_namespace: Index<Pod, Text>,
    configurations: Store<Configuration>,
    configurations_by_namespace: Index<Configuration, Text>,
}

pub(crate) fn new(setup: &mut Setup<'_>) -> impl Runnable + use<> {
    setup.permit(PODS.resource, &["get", "patch"]);
    let (pods, configurations) = (setup.store(PODS), setup.store(CONFIGURATIONS));
    Colocation {
        pods_by_namespace: pods.index(|pod| Some(pod.meta.key.namespace.clone())),
        configurations_by_namespace: configurations.index(|it| Some(it.meta.key.namespace.clone())),
        pods,
        configurations,
    }
}

impl Runnable for Colocation {
    async fn run(&self, context: Context) -> Result<()> {
        let (queue, configurations) = (context.queue(), self.configurations_by_namespace.clone());
        let _subscriptions = [
            queue.follow(&self.configurations, |update| [Key::Configuration(update.key.clone())]),
            queue.follow(&self.pods, move |update| {
                let pod = update
                    .new
                    .filter(|_| update.changes(|it| (&it.meta.uid, &it.labels, &it.annotations)))?;
                let matters = plan::is_configured(pod)
                    || !configurations.get(&update.key.namespace).is_empty();
                matters.then(|| Key::Pod(update.key.clone()))
            }),
        ];
        let reconcile = async |key| match key {
            Key::Pod(key) => self.reconcile_pod(&key, &context.writer).await,
            Key::Configuration(key) => context.writer.apply(self.spread(&key, &queue)).await,
        };
        queue.run(WORKERS, reconcile).await
    }
}

impl Colocation {
    fn spread(&self, key: &ObjectKey, queue: &Queue<Key>) -> Plan {
        for pod in self.pods_by_namespace.get(&key.namespace) {
            queue.add(Key::Pod(pod.meta.key.clone()));
        }
        self.configurations.get(key).map(|it| plan::for_configuration(&it)).unwrap_or_default()
    }

    async fn reconcile_pod(&self, key: &ObjectKey, writer: &Writer) -> Outcome {
        let mut pod = self.pods.get(key);
        if pod.as_ref().is_some_and(|pod| pod.labels.is_abridged()) {
            pod = writer.api().read_live(PODS.without_limits(), key).await?.map(Arc::new);
        }
        let Some(pod) = pod else { return Ok(None) };
        writer
            .apply(plan::for_pod(&pod, &self.configurations_by_namespace.get(&key.namespace)))
            .await
    }
}
