//! Credentials from the SDK's usual chain, or of the role that `RoleARN` names.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_config::SdkConfig;
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_sdk_sts::config::IdentityCache;
use tokio::sync::Mutex;

use super::{super::caller::within_time_limit, config::Config};

const RENEW_BEFORE: Duration = Duration::from_secs(300);

pub(super) struct CachedCredentials {
    source: Source,
    known: Mutex<Option<Credentials>>,
}

enum Source {
    Chain(SharedCredentialsProvider),
    Role { sts: aws_sdk_sts::Client, role: String, source_arn: Option<String> },
}

impl CachedCredentials {
    pub(super) fn new(sdk: &SdkConfig, config: &Config, region: &str) -> Result<Self> {
        let source = match config.role_arn.clone() {
            None => Source::Chain(sdk.credentials_provider().context("no AWS credentials")?),
            Some(role) => {
                let mut sts = aws_sdk_sts::config::Builder::from(sdk)
                    .identity_cache(IdentityCache::no_cache());
                if let Some(service) = config.override_for("sts", region) {
                    // The SDK does not allow FIPS or dual-stack together with a custom endpoint.
                    sts = sts.endpoint_url(&service.url).use_fips(false).use_dual_stack(false);
                    sts = sts.region(aws_config::Region::new(service.signing_region.clone()));
                }
                let sts = aws_sdk_sts::Client::from_conf(sts.build());
                Source::Role { sts, role, source_arn: config.source_arn.clone() }
            }
        };
        Ok(Self { source, known: Mutex::default() })
    }

    pub(super) async fn get(&self) -> Result<Credentials> {
        let mut known = self.known.lock().await;
        let lasts = |known: &&Credentials| {
            known.expiry().is_none_or(|expiry| SystemTime::now() + RENEW_BEFORE < expiry)
        };
        if let Some(known) = known.as_ref().filter(lasts) {
            return Ok(known.clone());
        }
        let fresh = within_time_limit(self.source.fetch()).await;
        Ok(known.insert(fresh.context("cannot get AWS credentials")?).clone())
    }
}

impl Source {
    async fn fetch(&self) -> Result<Credentials> {
        let (sts, role, source_arn) = match self {
            Self::Chain(chain) => return Ok(chain.provide_credentials().await?),
            Self::Role { sts, role, source_arn } => (sts, role, source_arn.clone()),
        };
        // A role's trust policy may require these headers, as aws:SourceAccount and aws:SourceArn.
        let account = role.split(':').nth(4).map(String::from);
        let headers = [("x-amz-source-account", account), ("x-amz-source-arn", source_arn)];
        let call = sts.assume_role().role_arn(role).role_session_name("controller-manager");
        let call = call.customize().map_request(move |mut request| {
            for (name, value) in headers.clone() {
                value.map(|value| request.headers_mut().try_insert(name, value)).transpose()?;
            }
            Ok::<_, aws_smithy_runtime_api::http::HttpError>(request)
        });
        let given = call.send().await?.credentials.context("STS returned no credentials")?;
        Ok(Credentials::new(
            given.access_key_id,
            given.secret_access_key,
            Some(given.session_token),
            Some(given.expiration.try_into()?),
            "AssumeRole",
        ))
    }
}
