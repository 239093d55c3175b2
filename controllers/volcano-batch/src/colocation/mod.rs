//! Copies each ColocationConfiguration onto the pods that it selects, for Volcano's node agent.

mod plan;

use std::{fmt, sync::Arc};

use anyhow::Result;
use controllers_framework::{Context, Outcome, Plan, Queue, Runnable, Setup, Writer};
use shared_informers::{Filter, Index, ObjectKey, Scope, Store, Text, records::Pod};

use self::plan::{CONFIGURATIONS, Configuration, PODS, PODS_WITHOUT_LABELS};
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
    /// Every pod with its labels. It is empty until the cluster has a configuration.
    pods: Store<Pod>,
    /// The pods that have settings. These may need a reset even if there is no configuration.
    configured_pods: Store<Pod>,
    pods_by_namespace: Index<Pod, Text>,
    configurations: Store<Configuration>,
    configurations_by_namespace: Index<Configuration, Text>,
}

pub(crate) fn new(setup: &mut Setup<'_>) -> impl Runnable + use<> {
    setup.permit(PODS.resource, &["get", "patch"]);
    let configurations = setup.store(CONFIGURATIONS);
    let pods =
        setup.filtered_store(PODS, Scope::All, Filter::all().once(&configurations, |_| true));
    let configured = Filter::all().with_any_annotation(plan::ANNOTATIONS);
    Colocation {
        configured_pods: setup.filtered_store(PODS_WITHOUT_LABELS, Scope::All, configured),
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
            queue.follow(&self.configured_pods, |update| {
                update.changes(|pod| &pod.annotations).then(|| Key::Pod(update.key.clone()))
            }),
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
        let configurations = self.configurations_by_namespace.get(&key.namespace);
        // A selector needs the pod's labels. The pod is queued again when `pods` gets it.
        let unlabelled = || self.configured_pods.get(key).filter(|_| configurations.is_empty());
        let mut pod = self.pods.get(key).or_else(unlabelled);
        if pod.as_ref().is_some_and(|pod| pod.labels.is_abridged()) {
            pod = writer.api().read_live(PODS.without_limits(), key).await?.map(Arc::new);
        }
        let Some(pod) = pod else { return Ok(None) };
        writer.apply(plan::for_pod(&pod, &configurations)).await
    }
}
