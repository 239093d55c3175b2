//! Issues and renews one certificate that all replicas share. This needs no leader: each write is
//! conditional, and a replica that loses a race uses what the winner stored.

use std::time::Duration;

use anyhow::{Result, ensure};
use controllers_framework::{Change, Context, Outcome, Plan, Writer};
use jiff::Timestamp;
use serde_json::json;
use shared_informers::ObjectKey;
use tokio::{sync::Mutex, time::Instant};
use tracing::info;
use webhook_server::{Certificate, Issuer, Keyring};

use super::records::{CONFIGURATIONS, Configuration, SECRETS, SERVICE_LABEL, base64, secret_data};

const LONGEST_POLL_PERIOD: Duration = Duration::from_secs(10);
/// How many polls to wait before assuming that the API servers trust a newly published CA. They
/// load a changed configuration almost at once, so this leaves a wide margin.
const POLLS_UNTIL_TRUSTED: u32 = 3;

pub(super) struct SelfManaged {
    pub(super) service: String,
    pub(super) secret: ObjectKey,
    pub(super) configuration: ObjectKey,
    pub(super) lifetime: Duration,
}

#[derive(Default)]
struct Memory {
    /// The last known keyring. It is restored if the Secret is deleted, which avoids a new CA.
    keyring: Keyring,
    /// When the webhook configurations were first seen to contain the keyring's CA bundle.
    published_since: Option<Instant>,
}

impl SelfManaged {
    pub(super) async fn run(self, certificate: Certificate, context: Context) {
        let (queue, memory) = (context.queue(), Mutex::default());
        queue.add(&self.secret);
        let sync =
            |_| async { self.sync(&certificate, &mut *memory.lock().await, &context.writer).await };
        queue.run(1, sync).await.ok();
    }

    async fn sync(
        &self,
        certificate: &Certificate,
        memory: &mut Memory,
        writer: &Writer,
    ) -> Outcome {
        let period = (self.lifetime / 60).min(LONGEST_POLL_PERIOD);
        // Read the configurations before the Secret. If another replica renews in between, the
        // patch with the outdated CA bundle then fails with a conflict.
        let mut configurations = Vec::new();
        for kind in CONFIGURATIONS {
            configurations.extend(writer.api().read_live(kind, &self.configuration).await?);
        }
        let secret = writer.api().read_live(SECRETS, &self.secret).await?;
        if let Some(secret) = &secret {
            ensure!(
                secret.service.is_some(),
                "Secret {} was not created by the manager: it lacks the label {SERVICE_LABEL}",
                self.secret
            );
        }

        let stored = secret.as_ref().map_or(&memory.keyring, |secret| &secret.keyring).clone();
        let is_published = stored == memory.keyring
            && configurations.iter().all(|known| publish(known, &stored).is_none());
        memory.published_since =
            is_published.then(|| memory.published_since.unwrap_or_else(Instant::now));
        let is_trusted = memory
            .published_since
            .is_some_and(|since| since.elapsed() >= period * POLLS_UNTIL_TRUSTED);
        let issuer = Issuer::new(&self.service, &self.secret.namespace, self.lifetime);
        let (keyring, reason) = issuer
            .advance(&stored, is_trusted, Timestamp::now())?
            .unwrap_or((stored, "it is missing"));

        let mut plan = Plan::default();
        match &secret {
            Some(secret) if secret.keyring == keyring => {}
            Some(secret) => plan.then([Change::patch(
                &secret.meta,
                json!({"data": secret_data(&keyring)}),
                reason,
            )]),
            None => plan.then([self.create_secret(&keyring, reason)]),
        }
        writer.apply(plan).await?;

        let mut plan = Plan::default();
        plan.then(
            configurations.iter().filter_map(|configuration| publish(configuration, &keyring)),
        );
        plan.recheck_in(period);
        let published = writer.apply(plan).await;
        if keyring != memory.keyring {
            *memory = Memory { keyring, published_since: None };
        }
        // Load the certificate only after its CA is published, so that the API server trusts the
        // first replica that becomes ready.
        let published = published?;
        load(certificate, &memory.keyring)?;
        Ok(published)
    }

    fn create_secret(&self, keyring: &Keyring, reason: &str) -> Change {
        let mut data = secret_data(keyring);
        data.as_object_mut().into_iter().for_each(|data| data.retain(|_, value| !value.is_null()));
        let secret = json!({
            "metadata": {"labels": {SERVICE_LABEL: self.service}},
            "type": "kubernetes.io/tls",
            "data": data,
        });
        Change::create(SECRETS.resource, self.secret.clone(), secret, reason)
    }
}

fn load(certificate: &Certificate, keyring: &Keyring) -> Result<()> {
    if certificate.set_pem(keyring.serving.0.as_bytes(), keyring.serving.1.as_bytes())? {
        info!("loaded the serving certificate");
    }
    Ok(())
}

/// Returns the patch that sets each webhook's `caBundle`, or `None` if all are up to date.
fn publish(configuration: &Configuration, keyring: &Keyring) -> Option<Change> {
    let mut webhooks = configuration.webhooks.clone();
    for webhook in &mut webhooks {
        webhook.client_config.insert("caBundle".into(), base64(&keyring.ca_bundle));
    }
    let patch = || {
        Change::patch(
            &configuration.meta,
            json!({"webhooks": webhooks}),
            "it must trust the serving certificate's CA",
        )
    };
    (webhooks != configuration.webhooks).then(patch)
}
