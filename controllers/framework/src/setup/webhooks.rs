//! The admission webhooks that a controller serves.

use shared_informers::Resource;
use webhook_server::{Operation, Request, Verdict};

use crate::Setup;

/// Which admission requests go to which path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Webhook {
    /// Its path on the webhook server.
    pub path: &'static str,
    /// Whether it may change the object.
    pub mutating: bool,
    /// The type that it judges.
    pub resource: &'static Resource,
    /// The verbs that it judges.
    pub operations: &'static [Operation],
}

impl Webhook {
    /// A webhook that may change objects.
    pub const fn mutating(
        path: &'static str,
        resource: &'static Resource,
        operations: &'static [Operation],
    ) -> Self {
        Self { path, mutating: true, resource, operations }
    }

    /// A webhook that may refuse requests.
    pub const fn validating(
        path: &'static str,
        resource: &'static Resource,
        operations: &'static [Operation],
    ) -> Self {
        Self { path, mutating: false, resource, operations }
    }
}

impl Setup<'_> {
    /// Registers a webhook. It answers 503 until the controller's stores have synced.
    pub fn webhook(
        &mut self,
        webhook: Webhook,
        handler: impl Fn(&Request<'_>) -> Verdict + Send + Sync + 'static,
    ) {
        self.async_webhook(webhook, move |request| std::future::ready(handler(request)));
    }

    /// The same for one that reads live. The API server waits meanwhile, so it needs a time limit.
    pub fn async_webhook<F: Future<Output = Verdict> + Send + 'static>(
        &mut self,
        webhook: Webhook,
        handler: impl Fn(&Request<'_>) -> F + Send + Sync + 'static,
    ) {
        self.needs.webhooks.push(webhook);
        self.handlers.push(Box::new(move |request| Box::pin(handler(request))));
    }

    /// Registers a path on the webhook server that always answers 200.
    pub fn webhook_probe(&mut self, path: &'static str) {
        self.initializer.webhooks.add_probe(path);
    }
}
