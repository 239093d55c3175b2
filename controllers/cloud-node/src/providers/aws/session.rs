//! Signed calls to EC2's query API, with the SDK's usual chain for credentials, region and
//! endpoint.

use std::{env, time::SystemTime};

use anyhow::{Context, Result, anyhow};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use aws_types::service_config::ServiceConfigKey;
use controllers_framework::input::{names::is_dns_label, parse_endpoint, read_bytes};
use controllers_http_client::{HttpClient, Trust};
use http::{Request, Uri, header};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    super::caller::{CallError, exchange},
    config::Config,
    credentials::CachedCredentials,
    transport,
};

const API_VERSION: &str = "2016-11-15";
const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";

pub(super) struct Session {
    pub(super) region: String,
    endpoint: Uri,
    client: HttpClient,
    signing_region: String,
    signing_name: String,
    credentials: CachedCredentials,
}

impl Session {
    pub(super) async fn open(config: &Config) -> Result<Self> {
        let trust = match env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
            Some(path) => Trust::Only(read_bytes(path.as_ref(), 1).context("AWS_CA_BUNDLE")?),
            None => Trust::System,
        };
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(transport::for_sdk(trust.clone()));
        if let Some(region) = &config.region {
            loader = loader.region(Region::new(region.clone()));
        }
        let sdk = loader.load().await;
        let region = sdk.region().map(ToString::to_string).filter(|region| is_dns_label(region));
        let region =
            region.context("no valid AWS region: set AWS_REGION, or Region in --cloud-config")?;
        config.warn_of_unused_overrides(&region);
        let service = config.override_for("ec2", &region);
        let endpoint = parse_endpoint(&match service {
            Some(service) => service.url.clone(),
            None => endpoint(&sdk, &region).await?,
        })?;
        Ok(Self {
            client: HttpClient::new(&endpoint, trust)?,
            endpoint,
            signing_region: service.map_or(&region, |it| &it.signing_region).clone(),
            signing_name: service.and_then(|it| it.signing_name.clone()).unwrap_or("ec2".into()),
            credentials: CachedCredentials::new(&sdk, config, &region)?,
            region,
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
            // Every field of a response is optional, so without this check a page from a proxy
            // would be parsed as "no instances".
            let opening = String::from_utf8_lossy(&body[..body.len().min(256)]);
            let answer = opening
                .contains(&format!("<{action}Response"))
                .then(|| quick_xml::de::from_reader(body).ok());
            return Ok(answer
                .flatten()
                .with_context(|| format!("the response to {action} is not valid EC2 XML"))?);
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
        let identity = self.credentials.get().await?.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.signing_region)
            .name(&self.signing_name)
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
}

async fn endpoint(sdk: &SdkConfig, region: &str) -> Result<String> {
    let key = ServiceConfigKey::builder()
        .service_id("EC2")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build()?;
    let configured = sdk.service_config().and_then(|services| services.load_config(key));
    if let Some(url) = configured.or(sdk.endpoint_url().map(Into::into)) {
        return Ok(url);
    }
    // The STS SDK knows each partition's domain, and EC2's hostnames follow the same pattern as
    // those of STS.
    let parameters = Params::builder()
        .region(region)
        .use_fips(sdk.use_fips().unwrap_or_default())
        .use_dual_stack(sdk.use_dual_stack().unwrap_or_default())
        .build()?;
    let sts = DefaultResolver::new()
        .resolve_endpoint(&parameters)
        .await
        .map_err(|error| anyhow!(error))?;
    Ok(sts.url().replacen("//sts", "//ec2", 1))
}

/// An error response. EC2 wraps the error in a list, but the layer that checks signatures may
/// return it unwrapped.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_partition_has_its_own_domain() {
        for (region, is_fips, is_dual_stack, expected) in [
            ("us-east-1", false, false, "ec2.us-east-1.amazonaws.com"),
            ("us-east-1", true, false, "ec2-fips.us-east-1.amazonaws.com"),
            ("eu-west-1", false, true, "ec2.eu-west-1.api.aws"),
            ("us-gov-west-1", true, false, "ec2.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", false, false, "ec2.cn-north-1.amazonaws.com.cn"),
            ("cn-north-1", false, true, "ec2.cn-north-1.api.amazonwebservices.com.cn"),
            ("eusc-de-east-1", false, false, "ec2.eusc-de-east-1.amazonaws.eu"),
            ("us-iso-east-1", false, false, "ec2.us-iso-east-1.c2s.ic.gov"),
            ("us-isob-east-1", false, false, "ec2.us-isob-east-1.sc2s.sgov.gov"),
            ("eu-isoe-west-1", false, false, "ec2.eu-isoe-west-1.cloud.adc-e.uk"),
            ("us-isof-south-1", false, false, "ec2.us-isof-south-1.csp.hci.ic.gov"),
        ] {
            let sdk = SdkConfig::builder().use_fips(is_fips).use_dual_stack(is_dual_stack).build();
            assert_eq!(endpoint(&sdk, region).await.unwrap(), format!("https://{expected}"));
        }
    }
}
