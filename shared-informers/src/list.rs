//! Lists, read page by page and object by object.

use http::{Request, header, request::Builder};
use tokio::time::timeout;

use crate::{
    Api, ApiError, DecodeError, Decoder, Kind, Record, Scope,
    api::{REQUEST_TIMEOUT, check_object_size, next_data},
    resource::escaped,
    wire::{Format, PageMetadata},
};

const PAGE_SIZE: usize = 500;

/// How old a list may be.
#[derive(Clone, Copy)]
pub(crate) enum Age<'a> {
    /// Whatever the server's cache has. That costs it far less than reading etcd.
    Any,
    /// From its cache too, once that has reached a resource version.
    NotOlderThan(&'a str),
    /// What etcd has now.
    Latest,
}

impl Api {
    /// Lists objects from the server and not from a store. An empty selector matches all.
    pub async fn list_live<R: Record>(
        &self,
        kind: Kind<R>,
        scope: &Scope,
        label_selector: &str,
    ) -> Result<Vec<R>, ApiError> {
        let query = kind.resource.query(kind.resource.version, scope);
        let query = format!("{query}labelSelector={}&", escaped(label_selector));
        let mut decoder = Decoder::new(kind.resource);
        let mut records = Vec::new();
        let visit =
            |format: Format, object: &[u8]| records.push(format.record(object, &mut decoder));
        self.list_pages(&query, Age::Latest, Format::Json, visit).await?;
        Ok(records.into_iter().collect::<Result<_, _>>()?)
    }

    /// Hands each object of a list to `visit`, and returns the list's resource version.
    pub(crate) async fn list_pages(
        &self,
        query: &str,
        age: Age<'_>,
        wanted: Format,
        mut visit: impl FnMut(Format, &[u8]),
    ) -> Result<String, ApiError> {
        let path = match age {
            // The cache ignores this limit. It is for a server that has none.
            Age::Any => format!("{query}limit={PAGE_SIZE}&resourceVersion=0"),
            // Here a limit would send the request on to etcd.
            Age::NotOlderThan(version) => format!("{query}resourceVersion={}", escaped(version)),
            Age::Latest => format!("{query}limit={PAGE_SIZE}"),
        };
        let mut request = Request::get(path);
        if !matches!(age, Age::Latest) {
            // A long answer grows its connection's buffer for good.
            request = request.header(header::CONNECTION, "close");
        }
        loop {
            let api = self.take_turn().await;
            let page = timeout(REQUEST_TIMEOUT, api.read_page(request, wanted, &mut visit)).await;
            let PageMetadata { resource_version, next } = page.map_err(|_| ApiError::Timeout)??;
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
