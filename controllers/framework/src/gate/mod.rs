//! Intercepts the requests that a controller sends through its client, so that they obey the Lease
//! and `--dry-run` just as the controller's plans do.

mod dry_run;
mod effect;
mod write;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use http::{Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use shared_informers::{Api, Interceptor};
use tokio::task;

use self::{effect::Effect, write::Write};
use crate::{LeaseGuard, Pass, WriteError, writer::ChangeLog};

const MOST_COUNTS: usize = 10_000;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Gate {
    guard: LeaseGuard,
    log: ChangeLog,
    /// For each series, how many objects with a `generateName` the dry run has created, and when it
    /// created the last one.
    generated: Mutex<HashMap<Series, (usize, Instant)>>,
}

/// Identifies a series of creations by the Tokio task and the objects' type, namespace and prefix.
type Series = (Option<task::Id>, String);

impl Gate {
    pub(crate) fn new(guard: LeaseGuard, log: ChangeLog) -> Self {
        Self { guard, log, generated: Mutex::default() }
    }

    /// Identifies a creation with a `generateName` by its owners and its position in the reconcile,
    /// since the object has no name yet.
    ///
    /// Each reconcile of a hosted controller has its own task. For other controllers, a pause of
    /// more than `LONGEST_PAUSE` is taken as the start of a new reconcile.
    fn place_of(&self, effect: &Effect) -> Option<(String, usize)> {
        let metadata = &effect.after["metadata"];
        (effect.before.is_null() && metadata["generateName"] == *effect.write.name).then(|| {
            let mut generated = self.generated.lock();
            if generated.len() >= MOST_COUNTS {
                generated.clear();
            }
            let series = (task::try_id(), effect.write.to_string());
            let (count, latest) = generated.entry(series).or_insert((0, Instant::now()));
            let is_new_series = std::mem::replace(latest, Instant::now()).elapsed() > LONGEST_PAUSE;
            *count = if is_new_series { 1 } else { *count + 1 };
            (metadata["ownerReferences"].to_string(), *count)
        })
    }
}

impl Interceptor for Gate {
    fn intercept(
        &self,
        request: Request<Body>,
        next: Api,
    ) -> BoxFuture<'_, kube::Result<Response<Body>>> {
        Box::pin(async move {
            let Some(write) = Write::of(&request) else { return next.execute(request).await };
            if !self.guard.is_valid() {
                return Err(kube::Error::Service(WriteError::NotLeading.into()));
            }
            if let Some(shared) = &self.log.dry_run {
                let _ticket = self.log.pass.as_ref().map(Pass::ticket);
                let (response, effect) = dry_run::answer(write, request, &next).await?;
                if let Some(effect) = effect.filter(|effect| effect.write.is_logged()) {
                    let Write { verb, plural, subresource, .. } = effect.write.clone();
                    let object = effect.write.to_string();
                    let id = (subresource, effect.shape(), self.place_of(&effect));
                    let preview = shared.previewer.of_transition(&next, effect.into());
                    self.log.planned((id, None), (verb, &plural, &object), preview).await;
                }
                return Ok(response);
            }
            let response = next.execute(request).await?;
            if response.status().is_success() && write.is_logged() {
                self.log.made(write.verb, &write.plural, &write.to_string(), &write.reason());
            }
            Ok(response)
        })
    }
}

/// Rejects all writes. It is for clients that are used without holding a Lease.
pub(crate) struct ReadOnly;

impl Interceptor for ReadOnly {
    fn intercept(
        &self,
        request: Request<Body>,
        next: Api,
    ) -> BoxFuture<'_, kube::Result<Response<Body>>> {
        Box::pin(async move {
            let Some(write) = Write::of(&request) else { return next.execute(request).await };
            let verb = write.verb;
            Ok(dry_run::refusal(&format!("cannot {verb} {write}: `Setup::api` only reads")))
        })
    }
}
