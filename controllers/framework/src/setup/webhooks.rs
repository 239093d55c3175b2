//! The admission webhooks that a controller serves.

use serde::Serialize;
use shared_informers::Resource;
use webhook_server::{Operation, Request, Verdict};

use crate::Setup;

/// The configuration of an admission webhook: which requests the API server sends to which path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Webhook {
    /// The URL path on the webhook server.
    pub path: &'static str,
    /// Whether the webhook may change the object.
    pub mutating: bool,
    /// The type whose admission requests the webhook receives.
    pub resource: &'static Resource,
    /// The operations for which the API server calls the webhook.
    pub operations: &'static [Operation],
    /// The first part of the webhook's name in its configuration. By default, it is derived from
    /// the path.
    pub name: Option<&'static str>,
    /// What the API server does with a request if the webhook does not respond.
    pub failure_policy: FailurePolicy,
    /// The conditions that a request must all meet for the API server to call the webhook.
    pub match_conditions: Vec<MatchCondition>,
    /// Whether the API server skips the webhook for requests from the manager's service account.
    pub skips_own_requests: bool,
}

/// What the API server does with a request if the webhook does not respond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum FailurePolicy {
    /// The request is allowed. This is the default, so that no workload depends on the manager by
    /// accident.
    Ignore,
    /// The request is rejected.
    Fail,
}

/// A condition that the API server evaluates to decide whether to call a webhook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MatchCondition {
    /// The name of the condition in the API server's errors and metrics.
    pub name: &'static str,
    /// A CEL expression over `object`, `oldObject` and `request`.
    pub expression: String,
}

impl Webhook {
    /// Creates a mutating webhook, which may change objects.
    pub const fn mutating(
        path: &'static str,
        resource: &'static Resource,
        operations: &'static [Operation],
    ) -> Self {
        let mut webhook = Self::validating(path, resource, operations);
        webhook.mutating = true;
        webhook
    }

    /// Creates a validating webhook, which may reject requests.
    pub const fn validating(
        path: &'static str,
        resource: &'static Resource,
        operations: &'static [Operation],
    ) -> Self {
        Self {
            path,
            mutating: false,
            resource,
            operations,
            name: None,
            failure_policy: FailurePolicy::Ignore,
            match_conditions: Vec::new(),
            skips_own_requests: false,
        }
    }

    /// Sets the webhook's name, which must be a DNS label.
    pub fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Sets the failure policy. The default is [`FailurePolicy::Ignore`].
    pub fn with_failure_policy(self, failure_policy: FailurePolicy) -> Self {
        Self { failure_policy, ..self }
    }

    /// Adds a CEL expression that must be true for the API server to call the webhook.
    ///
    /// The handler must not rely on the condition, because the webhook configuration in a cluster
    /// may differ from the one that the manager prints.
    pub fn with_match_condition(
        mut self,
        name: &'static str,
        expression: impl Into<String>,
    ) -> Self {
        self.match_conditions.push(MatchCondition { name, expression: expression.into() });
        self
    }

    /// Makes the API server skip the webhook for the manager's own requests.
    pub fn skipping_own_requests(self) -> Self {
        Self { skips_own_requests: true, ..self }
    }
}

impl Setup<'_> {
    /// Registers a webhook and its handler. The webhook responds with HTTP 503 until the
    /// controller's stores have synced.
    pub fn webhook(
        &mut self,
        webhook: Webhook,
        handler: impl Fn(&Request<'_>) -> Verdict + Send + Sync + 'static,
    ) {
        self.async_webhook(webhook, move |request| std::future::ready(handler(request)));
    }

    /// Like [`Self::webhook`], but for an async handler, such as one that reads from the API
    /// server.
    ///
    /// The admission request waits for the handler, so the handler must set itself a time limit.
    pub fn async_webhook<F: Future<Output = Verdict> + Send + 'static>(
        &mut self,
        webhook: Webhook,
        handler: impl Fn(&Request<'_>) -> F + Send + Sync + 'static,
    ) {
        self.handlers.push((webhook.path, Box::new(move |request| Box::pin(handler(request)))));
        self.needs.webhooks.push(webhook);
    }

    /// Declares another webhook for a path at which this controller already has a handler.
    ///
    /// Use this to send further requests to the handler, for example with a different failure
    /// policy. The webhook needs a distinct [name](Webhook::named).
    pub fn additional_webhook(&mut self, webhook: Webhook) {
        self.needs.webhooks.push(webhook);
    }

    /// Declares that `flag`, which the user has set, requires the webhook server.
    ///
    /// Starting without `--webhook-address` is then an error, except in a dry run.
    pub fn require_webhook_server(&mut self, flag: &'static str) {
        self.needs.webhook_server_for = Some(flag);
    }

    /// Registers a path on the webhook server that always responds with HTTP 200.
    pub fn webhook_probe(&mut self, path: &'static str) {
        self.initializer.webhooks.add_probe(path);
    }
}
