//! The ports that NVIDIA's Unified Fabric Manager reports.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    io::{self, BufReader, Read},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use controllers_framework::http_client::{HttpClient, Trust};
use futures::TryStreamExt;
use http::{HeaderValue, Request, Uri, header};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Deserializer, de};
use shared_informers::{Api, ObjectKey, Resource};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Graph, graph::Shape};

const SECRETS: Resource = Resource::new("", "v1", "Secret", "secrets");
const LARGEST_ANSWER: u64 = 100_000_000;
const TOO_LARGE: &str = "the answer is over 100 MB";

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
        let client =
            HttpClient::new(&self.endpoint, Trust { ca, anyone: self.insecure_skip_verify })?;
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
        tokio::task::spawn_blocking(move || parse(body, all_tiers)).await?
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

#[derive(Deserialize)]
struct Port {
    description: Option<String>,
    system_name: Option<String>,
    peer_node_name: Option<String>,
}

/// Each pair is a port's own system and its peer, with the number of such ports.
#[derive(Default)]
struct Cables {
    from_hosts: BTreeMap<(String, String), usize>,
    from_switches: BTreeMap<(String, String), usize>,
}

impl<'de> de::Visitor<'de> for Cables {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of ports")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut ports: A) -> Result<Self, A::Error> {
        let known = |name: Option<String>| name.filter(|name| !matches!(name.as_str(), "" | "N/A"));
        while let Some(port) = ports.next_element::<Port>()? {
            let on_host =
                port.description.is_some_and(|description| description.contains("Computer"));
            let cables = if on_host { &mut self.from_hosts } else { &mut self.from_switches };
            if let Some(ends) = known(port.system_name).zip(known(port.peer_node_name)) {
                *cables.entry(ends).or_default() += 1;
            }
        }
        Ok(self)
    }
}

pub(super) fn parse(body: impl Read, all_tiers: bool) -> Result<Graph> {
    let mut body = BufReader::new(body.take(LARGEST_ANSWER + 1));
    let mut json = serde_json::Deserializer::from_reader(&mut body);
    let cables =
        json.deserialize_seq(Cables::default()).and_then(|cables| json.end().map(|()| cables));
    ensure!(body.get_ref().limit() > 0, TOO_LARGE);
    let Cables { from_hosts, from_switches } = cables.map_err(|error| {
        if error.is_eof() || error.is_io() {
            anyhow!("the answer is cut off")
        } else {
            anyhow!(
                "the answer is no array of ports, at line {}, column {}",
                error.line(),
                error.column()
            )
        }
    })?;

    let mut graph = Graph::default();
    graph.shape = if all_tiers { Shape::Cabled } else { Shape::Flat };
    let hosts: HashSet<_> = from_hosts.keys().map(|(host, _)| host).collect();
    for ((host, switch), links) in from_hosts.iter().filter(|((_, peer), _)| !hosts.contains(peer))
    {
        let switch = graph.switch(switch);
        graph.attach(host, switch, *links);
    }
    // A switch's ports also lead to hosts, which must not pass for switches.
    let switches: HashSet<_> =
        from_switches.keys().map(|(own, _)| own).filter(|own| !hosts.contains(own)).collect();
    for (own, peer) in
        from_switches.keys().filter(|(own, peer)| switches.contains(own) && switches.contains(peer))
    {
        let (own, peer) = (graph.switch(own), graph.switch(peer));
        graph.link(own, peer);
    }
    graph.unless_empty()
}
