//! Wraps a provider and turns its panics, timeouts and malformed answers into errors, so that
//! these faults cannot cause a Node to be deleted.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use async_trait::async_trait;
use controllers_framework::Setup;
use futures::FutureExt;
use shared_informers::Api;
use tokio::time::timeout;

use crate::provider::{Lookup, Provider, Purpose, Query};

pub(super) struct Guarded(pub(super) Arc<dyn Provider>);

#[async_trait]
impl Provider for Guarded {
    fn initialize(&self, setup: &mut Setup<'_>) {
        self.0.initialize(setup);
    }

    async fn initialize_for_explain(&self, api: &Api) -> anyhow::Result<()> {
        self.0.initialize_for_explain(api).await
    }

    async fn look_up(&self, queries: &[Query], purpose: Purpose) -> Vec<Lookup> {
        let (call, limit) = (async { self.0.look_up(queries, purpose).await }, self.time_limit());
        let problem = match timeout(limit, AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(answers)) if answers.len() == queries.len() => {
                return answers.into_iter().map(checked).collect();
            }
            // If one answer is missing, every later answer would be applied to the wrong Node.
            Ok(Ok(answers)) => {
                format!("it gave {} answers to {} queries", answers.len(), queries.len())
            }
            Ok(Err(_)) => "it panicked".into(),
            Err(_) => format!("it gave no answer within {limit:?}"),
        };
        vec![Lookup::Error(problem); queries.len()]
    }

    async fn confirm_not_found(&self, query: &Query) -> bool {
        let call = AssertUnwindSafe(async { self.0.confirm_not_found(query).await });
        matches!(timeout(self.time_limit(), call.catch_unwind()).await, Ok(Ok(true)))
    }

    fn time_limit(&self) -> Duration {
        self.0.time_limit()
    }

    fn revision(&self) -> u64 {
        self.0.revision()
    }

    fn has_editable_labels(&self) -> bool {
        self.0.has_editable_labels()
    }

    fn id_for_name(&self, name: &str) -> Option<String> {
        self.0.id_for_name(name)
    }

    fn longest_monitor_period(&self) -> Duration {
        self.0.longest_monitor_period()
    }

    fn account(&self, provider_id: &str) -> &'static str {
        self.0.account(provider_id)
    }

    fn canonical_id(&self, provider_id: &str) -> String {
        self.0.canonical_id(provider_id)
    }
}

fn checked(answer: Lookup) -> Lookup {
    match &answer {
        Lookup::Running(instance) | Lookup::Stopped(instance)
            if instance.provider_id.is_empty() =>
        {
            Lookup::Error("it gave an instance without an ID".into())
        }
        _ => answer,
    }
}
