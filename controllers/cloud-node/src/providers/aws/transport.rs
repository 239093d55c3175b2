//! Sends the SDK's calls for credentials through the same client as those to EC2, so that one set
//! of rules for proxies, CAs and sizes holds for both.

use std::time::Duration;

use anyhow::{Context, Result};
use aws_smithy_runtime_api::client::{
    http::{
        HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use controllers_http_client::{HttpClient, Trust};
use http::{Request, Uri};
use tokio::time::timeout;

use crate::providers::caller::exchange;

#[derive(Clone, Debug)]
struct Connector {
    trust: Trust,
    /// The SDK sets a time limit for the metadata service, which never answers outside EC2.
    time_limit: Option<Duration>,
}

pub(super) fn for_sdk(trust: Trust) -> SharedHttpClient {
    http_client_fn(move |settings, _| {
        let limits = settings.connect_timeout().zip(settings.read_timeout());
        let time_limit = limits.map(|(connect, read)| connect + read);
        SharedHttpConnector::new(Connector { trust: trust.clone(), time_limit })
    })
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Self { trust, time_limit } = self.clone();
        HttpConnectorFuture::new(async move {
            match timeout(time_limit.unwrap_or(Duration::MAX), send(request, trust)).await {
                Ok(answer) => answer.map_err(|error| ConnectorError::io(error.into())),
                Err(elapsed) => Err(ConnectorError::timeout(elapsed.into())),
            }
        })
    }
}

/// Credentials are fetched about once an hour, so no connection is kept.
async fn send(request: HttpRequest, trust: Trust) -> Result<HttpResponse> {
    let (mut head, body) = request.try_into_http1x()?.into_parts();
    let mut origin = head.uri.into_parts();
    head.uri = origin.path_and_query.replace("/".parse()?).map(Uri::from).unwrap_or_default();
    let client = HttpClient::new(&Uri::from_parts(origin)?, trust)?;
    let body = body.bytes().context("the SDK sent a stream")?.to_vec();
    let response = exchange(&client, Request::from_parts(head, body)).await?;
    Ok(response.map(Into::into).try_into()?)
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        thread,
    };

    use aws_config::{imds, provider_config::ProviderConfig};

    use super::*;

    #[tokio::test]
    async fn the_sdk_gets_a_token_and_a_value_from_a_metadata_service() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let server = thread::spawn(move || {
            ["t0ken", "value"].map(|body| {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let headers = "x-aws-ec2-metadata-token-ttl-seconds: 600\r\ncontent-length: 5";
                write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}").unwrap();
                head
            })
        });
        let config = ProviderConfig::without_region().with_http_client(for_sdk(Trust::System));
        let patience = Duration::from_secs(20);
        let client = imds::Client::builder().configure(&config).endpoint(endpoint).unwrap();
        let client = client.connect_timeout(patience).read_timeout(patience).build();
        assert_eq!(client.get("/latest/a").await.unwrap().as_ref(), "value");
        let [first, second] = server.join().unwrap();
        assert_eq!(first[0], "PUT /latest/api/token HTTP/1.1");
        assert!(
            first.iter().any(|line| line.starts_with("x-aws-ec2-metadata-token-ttl")),
            "{first:?}"
        );
        assert_eq!(second[0], "GET /latest/a HTTP/1.1");
        assert!(second.contains(&"x-aws-ec2-metadata-token: t0ken".into()), "{second:?}");
    }
}
