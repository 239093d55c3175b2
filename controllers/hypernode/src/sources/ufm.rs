//! Asks NVIDIA's Unified Fabric Manager for its ports.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use controllers_http_client::{HttpClient, Trust};
use futures::TryStreamExt;
use http::{HeaderValue, Request, Uri, header};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Secret;
use shared_informers::{Api, ObjectKey, Resource};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{
    Graph, GraphBuilder,
    ufm_ports::{LARGEST_ANSWER, TOO_LARGE, parse},
};

const SECRETS: Resource = Resource::new("", "v1", "Secret", "secrets");

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ufm {
    pub(crate) endpoint: Uri,
    pub(crate) secret: ObjectKey,
    pub(crate) insecure_skip_verify: bool,
    pub(crate) all_tiers: bool,
}

impl Ufm {
    pub(super) async fn read(&self, api: &Api) -> Result<Graph> {
        let (request, ca) =
            self.request(api).await.with_context(|| format!("Secret {}", self.secret))?;
        let trust = if self.insecure_skip_verify {
            Trust::Anyone
        } else {
            ca.map_or(Trust::System, Trust::Only)
        };
        let client = HttpClient::new(&self.endpoint, trust)?;
        let response = client.send(request).await?;
        ensure!(response.status() == 200, "UFM answered {}", response.status());
        let stated_size = response
            .headers()
            .get(header::CONTENT_LENGTH)
            .and_then(|size| size.to_str().ok()?.parse::<u64>().ok());
        ensure!(stated_size.is_none_or(|size| size <= LARGEST_ANSWER), TOO_LARGE);

        // The answer may be larger than this whole process, so it is parsed as it arrives. The
        // guard ends the parsing thread if this future is dropped.
        let (body, abort) = futures::stream::abortable(
            response.into_body().into_data_stream().map_err(io::Error::other),
        );
        let _guard = AbortOnDrop(abort);
        let (body, all_tiers) = (SyncIoBridge::new(StreamReader::new(body)), self.all_tiers);
        tokio::task::spawn_blocking(move || parse(body, all_tiers, GraphBuilder::default())).await?
    }

    /// The Secret is read each time, so that a new password needs no restart.
    async fn request(&self, api: &Api) -> Result<(Request<Vec<u8>>, Option<Vec<u8>>)> {
        let secret: Secret =
            serde_json::from_slice(&api.get(&SECRETS.object_path(&self.secret)).await?)?;
        let mut data = secret.data.unwrap_or_default();
        let mut take =
            |key| data.remove(key).map(|bytes| bytes.0).filter(|bytes| !bytes.is_empty());
        let (root, credentials) = match (take("username"), take("password"), take("token")) {
            (Some(user), Some(password), _) => {
                ("ufmRest", BASE64_STANDARD.encode([user, password].join(&b':')).into_bytes())
            }
            (_, _, Some(token)) => ("ufmRestV3", token.trim_ascii().to_vec()),
            _ => bail!("it needs username and password, or token"),
        };
        let mut authorization = HeaderValue::from_bytes(&[b"Basic ", &credentials[..]].concat())
            .context("its token is not one line")?;
        authorization.set_sensitive(true);
        let request = Request::get(format!("/{root}/resources/ports"))
            .header(header::AUTHORIZATION, authorization);
        Ok((request.body(Vec::new())?, take("ca.crt")))
    }
}

struct AbortOnDrop(futures::stream::AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
