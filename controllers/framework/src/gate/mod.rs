//! Makes a controller's own requests obey its Lease and `--dry-run`, as its plans do.

mod dry_run;
mod write;

use futures::future::BoxFuture;
use http::{Request, Response};
use kube::client::Body;
use shared_informers::{Api, Interceptor};

use self::write::Write;
use crate::{LeaseGuard, WriteError, writer::ChangeLog};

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
            if self.log.is_dry_run() {
                let (response, change) = dry_run::answer(write, request, &next).await?;
                change.inspect(|change| self.record(change));
                return Ok(response);
            }
            let response = next.execute(request).await?;
            if response.status().is_success() {
                self.record(&write);
            }
            Ok(response)
        })
    }
}

impl Gate {
    fn record(&self, write: &Write) {
        // The Events of plans are not counted either.
        if write.plural != "events" && !write.is_server_dry_run {
            let reason = match write.subresource.as_str() {
                "" => "the controller's own request".into(),
                subresource => format!("the controller's own request for {subresource}"),
            };
            self.log.record(write.verb, &write.plural, &write.to_string(), None, &reason);
        }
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
