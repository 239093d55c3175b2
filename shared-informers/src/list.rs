//! Lists, read page by page and object by object.

use http::{Request, header, request::Builder};
use tokio::time::timeout;

use crate::{
    Api, ApiError, DecodeError, Decoder, Kind, Record, Scope,
    api::{REQUEST_TIMEOUT, check_object_size, next_data},
    freshness::Sample,
    resource::escaped,
    wire::{Format, Identity, PageMetadata},
};

pub(crate) const PAGE_SIZE: usize = 500;
const SAMPLE_SIZE: usize = 32;

/// How a list is asked for.
#[derive(Clone, Copy)]
pub(crate) enum Read<'a> {
    /// In one answer from the server's cache, once that has reached a resource version. That costs
    /// it far less than reading etcd.
    NotOlderThan(&'a str),
    /// What the cluster has now, in one answer.
    Whole,
    /// The same in pages.
    Paged,
}

impl Api {
    /// Lists objects from the server and not from a store. An empty selector matches all.
    pub async fn list_live<R: Record>(
        &self,
        kind: Kind<R>,
        scope: &Scope,
        label_selector: &str,
    ) -> Result<Vec<R>, ApiError> {
        let listed = self.list_live_in(kind, kind.resource.version, scope, label_selector).await;
        match (listed, kind.resource.older_version) {
            (Err(error), Some(older)) if error.code() == Some(404) => {
                self.list_live_in(kind, older, scope, label_selector).await
            }
            (listed, _) => listed,
        }
    }

    async fn list_live_in<R: Record>(
        &self,
        kind: Kind<R>,
        version: &str,
        scope: &Scope,
        label_selector: &str,
    ) -> Result<Vec<R>, ApiError> {
        let query = kind.resource.query(version, scope);
        let query = format!("{query}labelSelector={}&", escaped(label_selector));
        let mut decoder = Decoder::new(kind.resource);
        let mut records = Vec::new();
        let visit =
            |format: Format, object: &[u8]| records.push(format.record(object, &mut decoder));
        self.list_pages(&query, Read::Paged, Format::Json, visit).await?;
        Ok(records.into_iter().collect::<Result<_, _>>()?)
    }

    /// Reads the start of a consistent list. Like a watch, it is not rate-limited.
    pub(crate) async fn sample(&self, query: &str, wanted: Format) -> Result<Sample, ApiError> {
        let mut objects = Vec::new();
        let mut visit = |format: Format, object: &[u8]| {
            let identity = Identity::of(format, object);
            objects.push(identity.map(|it| (it.key(), it.resource_version.into())));
        };
        let request = Request::get(format!("{query}limit={SAMPLE_SIZE}"));
        let page = self.read_page(request, wanted, &mut visit).await?;
        let remaining = if page.next.is_empty() { Some(0) } else { page.remaining_item_count };
        Ok(Sample {
            version: page.resource_version.into(),
            count: remaining.map(|remaining| objects.len().saturating_add(remaining as usize)),
            objects: objects.into_iter().collect::<Result<_, _>>()?,
        })
    }

    /// Hands each object of a list to `visit`, and returns the list's resource version.
    pub(crate) async fn list_pages(
        &self,
        query: &str,
        read: Read<'_>,
        wanted: Format,
        mut visit: impl FnMut(Format, &[u8]),
    ) -> Result<String, ApiError> {
        let path = match read {
            // Here a limit would send the request on to etcd.
            Read::NotOlderThan(version) => format!("{query}resourceVersion={}", escaped(version)),
            Read::Whole => query.to_owned(),
            Read::Paged => format!("{query}limit={PAGE_SIZE}"),
        };
        let mut request = Request::get(path);
        if !matches!(read, Read::Paged) {
            // A long answer grows its connection's buffer for good.
            request = request.header(header::CONNECTION, "close");
        }
        loop {
            let api = self.take_turn().await;
            let page = timeout(REQUEST_TIMEOUT, api.read_page(request, wanted, &mut visit)).await;
            let PageMetadata { resource_version, next, .. } =
                page.map_err(|_| ApiError::Timeout)??;
            if next.is_empty() {
                return Ok(resource_version);
            }
            request = Request::get(format!("{query}limit={PAGE_SIZE}&continue={}", escaped(&next)));
        }
    }

    async fn read_page(
        &self,
        request: Builder,
        wanted: Format,
        visit: &mut impl FnMut(Format, &[u8]),
    ) -> Result<PageMetadata, ApiError> {
        let (format, mut body) = self.stream(request, wanted).await?;
        let mut reader = format.page_reader();
        while let Some(data) = next_data(&mut body).await? {
            reader.feed(&data, &mut |object| visit(format, object))?;
            check_object_size(reader.pending())?;
        }
        Ok(reader.finish().ok_or_else(|| DecodeError::new("the list is incomplete"))?)
    }
}
