//! Provides the webhook server's certificate, which is either read from files or self-managed.

mod records;
mod self_managed;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use controllers_framework::{
    LeaseGuard, Permission, Runtime,
    input::{names, positive_duration},
};
use prometheus::Registry;
use shared_informers::{ObjectKey, Scope};
use webhook_server::{Certificate, CertificateFiles};

pub(crate) use self::records::{SECRETS, SERVICE_LABEL};
use self::{records::CONFIGURATIONS, self_managed::SelfManaged};
use crate::listen::Address;

#[derive(Clone, clap::Args)]
#[group(id = "webhooks")]
#[command(next_help_heading = "Webhook server")]
pub(crate) struct Flags {
    /// Where to serve the webhooks [default: off]
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) webhook_address: Option<Address>,

    /// The serving certificate, reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The private key of the serving certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,

    /// A CA certificate to send to clients along with the serving certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    ca_cert_file: Option<PathBuf>,

    /// Issue and renew a certificate for this Service, and store it in the Secret NAME-tls.
    /// --tls-cert-file takes precedence
    #[arg(
        long,
        value_name = "NAME",
        requires_all = ["webhook_address", "webhook_configuration"],
        value_parser = service_name,
    )]
    pub(crate) webhook_service: Option<String>,

    /// The name of the mutating and validating webhook configurations that get the issued
    /// certificate's CA
    #[arg(
        long,
        value_name = "NAME",
        requires = "webhook_service",
        value_parser = names::object_name,
    )]
    pub(crate) webhook_configuration: Option<String>,

    /// How long an issued certificate is valid. It is renewed after two thirds of this time
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = lifetime)]
    webhook_certificate_lifetime: Duration,
}

fn service_name(text: &str) -> Result<String, &'static str> {
    names::namespace(text)
        .map_err(|_| "a Service's name has up to 63 lower-case letters, digits and inner dashes")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    Some(positive_duration(text)?)
        .filter(|lifetime| lifetime.as_secs() >= 15)
        .ok_or("it must be 15s or more".into())
}

impl Flags {
    pub(crate) fn files(&self) -> Option<CertificateFiles> {
        Some(CertificateFiles {
            certificate: self.tls_cert_file.clone()?,
            key: self.tls_private_key_file.clone()?,
            ca: self.ca_cert_file.clone(),
        })
    }

    /// Returns the settings for a self-managed certificate, or `None` if there is none to manage.
    /// Certificate files take precedence over `--webhook-service`.
    fn self_managed(&self, namespace: &str) -> Option<SelfManaged> {
        let (service, configuration) =
            (self.webhook_service.as_ref()?, self.webhook_configuration.as_ref()?);
        self.files().is_none().then(|| SelfManaged {
            service: service.clone(),
            secret: ObjectKey::new(namespace, format!("{service}-tls")),
            configuration: ObjectKey::cluster(configuration.as_str()),
            lifetime: self.webhook_certificate_lifetime,
        })
    }

    /// Returns the serving certificate, or `None` if nothing is served over TLS. Certificate files
    /// are read here, so that an invalid file stops the manager at startup.
    pub(crate) fn certificate(&self, registry: &Registry) -> Result<Option<Certificate>> {
        let files = self.files();
        if files.is_none() && self.webhook_service.is_none() {
            ensure!(
                self.webhook_address.is_none(),
                "--webhook-address needs --tls-cert-file or --webhook-service"
            );
            return Ok(None);
        }
        let certificate = Certificate::new(registry)?;
        files.map(|files| files.load(&certificate)).transpose()?;
        Ok(Some(certificate))
    }

    /// Reloads or renews the certificate until the process exits. Runs on every replica.
    pub(crate) async fn keep_current(
        self,
        certificate: Certificate,
        namespace: String,
        runtime: Runtime,
    ) {
        if let Some(files) = self.files() {
            files.follow(certificate).await;
        } else if let Some(managed) = self.self_managed(&namespace) {
            managed.run(certificate, runtime.context("certificate", LeaseGuard::unlimited())).await;
        }
    }

    pub(crate) fn permissions(&self, namespace: &str) -> Vec<Permission> {
        let Some(SelfManaged { secret, configuration, .. }) = self.self_managed(namespace) else {
            return Vec::new();
        };
        let mut permissions =
            Permission::each(SECRETS.resource, &Scope::Namespace(namespace.into()), &["create"]);
        permissions.extend(Permission::each(
            SECRETS.resource,
            &Scope::Object(secret),
            &["get", "patch"],
        ));
        for kind in CONFIGURATIONS {
            permissions.extend(Permission::each(
                kind.resource,
                &Scope::Object(configuration.clone()),
                &["get", "patch"],
            ));
        }
        permissions
    }
}
