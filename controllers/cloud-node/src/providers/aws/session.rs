//! Signed calls to EC2's query API, with the SDK's usual chain for credentials, region and
//! endpoint.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use aws_config::{BehaviorVersion, Region, SdkConfig, sts::AssumeRoleProvider};
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_types::service_config::ServiceConfigKey;
use controllers_framework::input::{names::is_dns_label, parse_endpoint};
use controllers_http_client::{HttpClient, Trust};
use http::{Request, Uri, header};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Mutex;

use super::{
    super::caller::{CallError, exchange, within_time_limit},
    config::Config,
};

const API_VERSION: &str = "2016-11-15";
const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const RENEW_CREDENTIALS_BEFORE: Duration = Duration::from_secs(300);

pub(super) struct Session {
    pub(super) region: String,
    endpoint: Uri,
    client: HttpClient,
    provider: SharedCredentialsProvider,
    credentials: Mutex<Option<Credentials>>,
}

impl Session {
    pub(super) async fn open(config: &Config) -> Result<Self> {
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http);
        if let Some(region) = &config.region {
            loader = loader.region(Region::new(region.clone()));
        }
        let sdk = loader.load().await;
        let region = sdk.region().map(ToString::to_string).filter(|region| is_dns_label(region));
        let region =
            region.context("no valid AWS region: set AWS_REGION, or Region in --cloud-config")?;
        let provider = match &config.role_arn {
            Some(role) => {
                let role = AssumeRoleProvider::builder(role)
                    .session_name("controller-manager")
                    .configure(&sdk);
                SharedCredentialsProvider::new(role.build().await)
            }
            None => sdk.credentials_provider().context("no AWS credentials")?,
        };
        let endpoint = parse_endpoint(&endpoint(&sdk, &region)?)?;
        Ok(Self {
            client: HttpClient::new(&endpoint, Trust::System)?,
            region,
            endpoint,
            provider,
            credentials: Mutex::default(),
        })
    }

    pub(super) async fn query<T: DeserializeOwned>(
        &self,
        action: &str,
        parameters: &[(String, String)],
    ) -> Result<T, CallError> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", API_VERSION)])
            .extend_pairs(parameters)
            .finish();
        let response = exchange(&self.client, self.signed(body.into_bytes()).await?).await?;
        let (status, body) = (response.status(), response.body().as_slice());
        if status.is_success() {
            // Each field of an answer is optional, so a proxy's page would read as "no instances".
            let opening = String::from_utf8_lossy(&body[..body.len().min(256)]);
            let answer = opening
                .contains(&format!("<{action}Response"))
                .then(|| quick_xml::de::from_reader(body).ok());
            return Ok(answer
                .flatten()
                .with_context(|| format!("the answer to {action} is not EC2's"))?);
        }
        let failure = quick_xml::de::from_reader::<_, Failure>(body).ok();
        Err(
            match failure
                .and_then(|failure| failure.errors.map(|errors| errors.error).or(failure.error))
            {
                Some(Details { code, .. })
                    if matches!(code.as_str(), "RequestLimitExceeded" | "Throttling") =>
                {
                    CallError::Throttled
                }
                Some(Details { code, message }) => CallError::Refused { code, message },
                None if status == 429 => CallError::Throttled,
                None => anyhow!("EC2 answered {status}").into(),
            },
        )
    }

    async fn signed(&self, body: Vec<u8>) -> Result<Request<Vec<u8>>> {
        let identity = self.credentials().await?.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("ec2")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let url = format!("{}/", self.endpoint.to_string().trim_end_matches('/'));
        let signable = SignableRequest::new(
            "POST",
            url,
            [("content-type", FORM)].into_iter(),
            SignableBody::Bytes(&body),
        )?;
        let (signature, _) = sign(signable, &parameters.into())?.into_parts();
        let request = Request::post("/").header(header::CONTENT_TYPE, FORM);
        Ok(signature
            .headers()
            .fold(request, |request, (name, value)| request.header(name, value))
            .body(body)?)
    }

    async fn credentials(&self) -> Result<Credentials> {
        let mut cached = self.credentials.lock().await;
        let lasts = |known: &&Credentials| {
            known
                .expiry()
                .is_none_or(|expiry| SystemTime::now() + RENEW_CREDENTIALS_BEFORE < expiry)
        };
        if let Some(known) = cached.as_ref().filter(lasts) {
            return Ok(known.clone());
        }
        let fresh = within_time_limit(async { Ok(self.provider.provide_credentials().await?) });
        Ok(cached.insert(fresh.await.context("cannot get AWS credentials")?).clone())
    }
}

fn endpoint(sdk: &SdkConfig, region: &str) -> Result<String> {
    let key = ServiceConfigKey::builder()
        .service_id("EC2")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build()?;
    let configured = sdk.service_config().and_then(|services| services.load_config(key));
    Ok(configured.or(sdk.endpoint_url().map(Into::into)).unwrap_or_else(|| {
        let is_fips = sdk.use_fips() == Some(true) && !region.starts_with("us-gov-");
        let domain = match (region.starts_with("cn-"), sdk.use_dual_stack() == Some(true)) {
            (false, false) => "amazonaws.com",
            (false, true) => "api.aws",
            (true, false) => "amazonaws.com.cn",
            (true, true) => "api.amazonwebservices.com.cn",
        };
        format!("https://ec2{}.{region}.{domain}", if is_fips { "-fips" } else { "" })
    }))
}

/// EC2 wraps its error in a list. The layer that checks signatures may not.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    errors: Option<Errors>,
    error: Option<Details>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Errors {
    error: Details,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Details {
    code: String,
    #[serde(default)]
    message: String,
}
