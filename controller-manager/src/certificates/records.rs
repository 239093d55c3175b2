//! Records for the certificate Secret that replicas share, and for the webhook configurations that
//! must trust its CAs.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use shared_informers::{DecodeError, Decoder, Kind, Meta, Metadata, Record, Resource};
use webhook_server::Keyring;

/// The label that marks a Secret as created by the manager. Its value is the Service's name.
pub(crate) const SERVICE_LABEL: &str = "controller-manager.internal/webhook-service";

pub(crate) const SECRETS: Kind<Secret> = Kind::new(&Resource::new("", "v1", "Secret", "secrets"));

const ADMISSION: &str = "admissionregistration.k8s.io";
pub(super) const CONFIGURATIONS: [Kind<Configuration>; 2] = [
    Kind::new(&Resource::new(
        ADMISSION,
        "v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    )),
    Kind::new(&Resource::new(
        ADMISSION,
        "v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    )),
];

#[derive(PartialEq)]
pub(crate) struct Secret {
    pub(crate) meta: Meta,
    /// The value of [`SERVICE_LABEL`], or `None` if the manager did not create this Secret.
    pub(crate) service: Option<String>,
    pub(super) keyring: Keyring,
}

impl Record for Secret {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            data: BTreeMap<String, ByteString>,
        }
        let Wire { metadata, data } = serde_json::from_slice(json)?;
        let text =
            |key: &str| data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned());
        let mut keyring = Keyring::default();
        keyring.ca_bundle = text("ca.crt").unwrap_or_default();
        keyring.serving = text("tls.crt").zip(text("tls.key")).unwrap_or_default();
        keyring.staged = text("next.crt").zip(text("next.key"));
        Ok(Self {
            meta: decoder.meta(&metadata),
            service: metadata.labels.get(SERVICE_LABEL).cloned(),
            keyring,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub(super) fn base64(text: &str) -> Value {
    json!(ByteString(text.into()))
}

/// Returns the Secret's `data`. Used as a merge patch, it also removes the staged certificate and
/// key if the keyring no longer has them.
pub(super) fn secret_data(keyring: &Keyring) -> Value {
    let Keyring { ca_bundle, serving, staged, .. } = keyring;
    json!({
        "ca.crt": base64(ca_bundle),
        "tls.crt": base64(&serving.0),
        "tls.key": base64(&serving.1),
        "next.crt": staged.as_ref().map(|staged| base64(&staged.0)),
        "next.key": staged.as_ref().map(|staged| base64(&staged.1)),
    })
}

#[derive(PartialEq)]
pub(super) struct Configuration {
    pub(super) meta: Meta,
    /// The webhooks with all their fields, because a merge patch replaces the whole list.
    pub(super) webhooks: Vec<Webhook>,
}

#[derive(Clone, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Webhook {
    pub(super) client_config: serde_json::Map<String, Value>,
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

impl Record for Configuration {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            webhooks: Vec<Webhook>,
        }
        let Wire { metadata, webhooks } = serde_json::from_slice(json)?;
        Ok(Self { meta: decoder.meta(&metadata), webhooks })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
