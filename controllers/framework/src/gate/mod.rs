//! Makes a controller's own requests obey its Lease and `--dry-run`, as its plans do.

mod dry_run;
mod effect;
mod write;

use futures::future::BoxFuture;
use http::{Request, Response};
use kube::client::Body;
use shared_informers::{Api, Interceptor};

use self::write::Write;
use crate::{LeaseGuard, Pass, WriteError, writer::ChangeLog};

pub(crate) struct Gate {
    pub(crate) guard: LeaseGuard,
    pub(crate) log: ChangeLog,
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
                    let (object, id) = (effect.write.to_string(), (subresource, effect.shape()));
                    let preview = shared.previewer.of_transition(&next, effect.into());
                    self.log.planned(id, (verb, &plural, &object), preview).await;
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
