//! List requests, whose responses are decoded one object at a time.

use std::time::Duration;

use http::{Request, header, request::Builder};
use tokio::time::timeout;

use crate::{
    Api, ApiError, DecodeError, Kind, Record, Resource, Scope,
    api::REQUEST_TIMEOUT,
    link::MeteredBody,
    resource::escaped,
    selector::Selector,
    wire::{Encoding, Format, PageMetadata, check_object_size},
};

pub(crate) const PAGE_SIZE: usize = 500;
/// Pages are smaller on a slow link, because the API server cuts off any response after 60 s.
const PAGE_SIZE_WHEN_SLOW: usize = 100;

/// The URL and encoding of a list or watch.
pub(crate) struct Query {
    /// Ends in `?` or `&`, so that parameters can be appended.
    pub(crate) url: String,
    pub(crate) encoding: Encoding,
}

impl Query {
    pub(crate) fn list(&self, parameters: &str) -> Builder {
        Request::get(format!("{}{parameters}", self.url))
            .header(header::ACCEPT, self.encoding.accept_for_list())
    }

    pub(crate) fn watch(&self, parameters: &str) -> Builder {
        Request::get(format!("{}watch=true&{parameters}", self.url))
            .header(header::ACCEPT, self.encoding.accept_for_object())
            // A compressing proxy may buffer events, which would delay them.
            .header(header::ACCEPT_ENCODING, "identity")
    }
}

/// The consistency and pagination of a list request.
#[derive(Clone, Copy)]
pub(crate) enum Read<'a> {
    /// One response from the API server's watch cache, once the cache has reached this resource
    /// version. This costs the server far less than reading etcd.
    NotOlderThan(&'a str),
    /// A consistent list in one response.
    Whole,
    /// A consistent list in pages of at most this many objects.
    Paged(usize),
}

impl Resource {
    /// Sends a request with the type's API version, and retries with its older version after a 404.
    pub(crate) async fn in_served_version<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        request: impl Fn(&'static str) -> F,
    ) -> Result<T, ApiError> {
        match (request(self.version).await, self.older_version) {
            (Err(error), Some(older)) if error.code() == Some(404) => request(older).await,
            (answer, _) => answer,
        }
    }
}

impl Api {
    /// Lists objects from the API server, bypassing the stores. An empty selector matches all
    /// objects.
    pub async fn list_live<R: Record>(
        &self,
        kind: Kind<R>,
        scope: &Scope,
        label_selector: &str,
    ) -> Result<Vec<R>, ApiError> {
        self.list_live_where(kind, scope, label_selector, |_| true).await
    }

    /// Lists objects like [`Self::list_live`], but keeps only the records that satisfy `keep`.
    pub async fn list_live_where<R: Record>(
        &self,
        kind: Kind<R>,
        scope: &Scope,
        label_selector: &str,
        keep: impl Fn(&R) -> bool,
    ) -> Result<Vec<R>, ApiError> {
        let keep = &keep;
        let list = |version| async move {
            let url = kind.resource.query(version, scope, &Selector::default());
            let url = format!("{url}labelSelector={}&", escaped(label_selector));
            let (mut decoder, mut records) = (kind.decoder(), Vec::new());
            let visit = |format: Format, object: &[u8]| {
                let record = format.record(object, &mut decoder);
                decoder.interner.finish_object(object.len());
                if record.as_ref().map_or(true, keep) {
                    records.push(record);
                }
            };
            let query = Query { url, encoding: Encoding::Json };
            self.list_pages(&query, Read::Paged(PAGE_SIZE), visit).await?;
            Ok(records.into_iter().collect::<Result<_, _>>()?)
        };
        kind.resource.in_served_version(list).await
    }

    /// Passes each object of a list to `visit`, and returns the list's resource version.
    pub(crate) async fn list_pages(
        &self,
        query: &Query,
        read: Read<'_>,
        mut visit: impl FnMut(Format, &[u8]),
    ) -> Result<String, ApiError> {
        let limit = || {
            let most = if self.link.is_slow() { PAGE_SIZE_WHEN_SLOW } else { PAGE_SIZE };
            if let Read::Paged(size) = read { size.min(most) } else { most }
        };
        let mut request = match read {
            // With a limit, the API server would read from etcd instead of its cache.
            Read::NotOlderThan(version) => {
                query.list(&format!("resourceVersion={}", escaped(version)))
            }
            Read::Whole => query.list(""),
            Read::Paged(_) => query.list(&format!("limit={}", limit())),
        };
        if !matches!(read, Read::Paged(_)) {
            // A large response permanently grows the connection's buffer, so do not reuse it.
            request = request.header(header::CONNECTION, "close");
        }
        loop {
            let api = self.take_turn().await;
            let PageMetadata { resource_version, next, .. } =
                api.read_page(request, REQUEST_TIMEOUT, &mut visit).await?;
            if next.is_empty() {
                return Ok(resource_version);
            }
            request = query.list(&format!("limit={}&continue={}", limit(), escaped(&next)));
        }
    }

    /// Reads one page. There is no overall timeout, but the response may not stall beyond
    /// `patience`.
    pub(crate) async fn read_page(
        &self,
        request: Builder,
        patience: Duration,
        visit: &mut impl FnMut(Format, &[u8]),
    ) -> Result<PageMetadata, ApiError> {
        let answer = timeout(self.link.patience(patience), self.stream(request)).await;
        let (format, body) = answer.map_err(|_| ApiError::Timeout)??;
        let mut body = MeteredBody::new(&self.link, body, patience);
        let mut reader = format.page_reader();
        let mut visit = |object: &[u8]| visit(format, object);
        let receive = async {
            while let Some(data) = body.next().await? {
                reader.feed(&data, &mut visit)?;
                check_object_size(reader.pending())?;
            }
            Ok::<_, ApiError>(())
        };
        let received = receive.await;
        // Finish even after a failure, because the retry depends on whether any object arrived.
        let metadata = reader.finish(&mut visit);
        received?;
        Ok(metadata?.ok_or_else(|| DecodeError::new("the list is incomplete"))?)
    }
}
