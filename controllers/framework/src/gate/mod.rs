//! Makes a controller's own requests obey its Lease and `--dry-run`, as its plans do.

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
    /// How many objects with a `generateName` a dry run has created in each series, and when last.
    generated: Mutex<HashMap<Series, (usize, Instant)>>,
}

/// A task, and the type, namespace and prefix of what it creates.
type Series = (Option<task::Id>, String);

impl Gate {
    pub(crate) fn new(guard: LeaseGuard, log: ChangeLog) -> Self {
        Self { guard, log, generated: Mutex::default() }
    }

    /// Objects with a `generateName` differ only in their owner, and in their place within one
    /// reconcile. A hosted reconcile has a task of its own, and others are told apart by a pause.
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

/// For a client that no Lease covers.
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
