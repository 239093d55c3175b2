//! Points the real API server at a manager's webhooks, without the chart.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{ControlPlane, Manager, eventually, free_port, output};

/// The label of a probe that every configuration stops.
const ANY: &str = "any";

impl Manager {
    /// Starts a command with a webhook server, and registers every webhook that it declares.
    pub fn start_with_webhooks(cluster: &ControlPlane, command: &mut Command) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| cluster.files.path(name));
        command.args([
            "--webhook-address",
            &address,
            "--tls-cert-file",
            &certificate,
            "--tls-private-key-file",
            &key,
        ]);
        let manager = Self::spawn(command)?.ready()?;
        let mut asking = Command::new(command.get_program());
        let declared: Value = serde_json::from_str(&output(
            asking.env_clear().args(command.get_args()).arg("--print-requirements"),
        )?)?;
        register_webhooks(
            cluster,
            &format!("https://{address}"),
            declared["webhooks"].as_array().context("no webhooks")?,
        )?;
        Ok(manager)
    }
}

/// Registers webhooks in the form that `--print-requirements` has, all failing closed, and waits
/// until the API server calls them.
pub fn register_webhooks(cluster: &ControlPlane, url: &str, declared: &[Value]) -> Result<()> {
    let entry = |(webhook, number): (&Value, u8)| {
        json!({
            "name": format!("webhook-{number}.tests.example.com"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": format!("{url}{}", webhook["path"].as_str().unwrap_or_default()),
                "caBundle": cluster.certificate.ca_base64(),
            },
            "rules": [{
                "apiGroups": [webhook["group"]],
                "apiVersions": ["*"],
                "resources": [webhook["resource"]],
                "operations": webhook["operations"],
            }],
        })
    };
    for (kind, mutating) in
        [("MutatingWebhookConfiguration", true), ("ValidatingWebhookConfiguration", false)]
    {
        let mut webhooks: Vec<_> = declared
            .iter()
            .filter(|webhook| webhook["mutating"] == mutating)
            .zip(1..)
            .map(entry)
            .collect();
        // A configuration takes effect as a whole, and this entry shows when it has.
        let name = format!("tests-{}", fastrand::u32(..));
        let mut probe = entry((
            &json!({
                "path": "/no-such-path",
                "group": "",
                "resource": "configmaps",
                "operations": ["CREATE"],
            }),
            0,
        ));
        probe["objectSelector"] = json!({
            "matchExpressions": [{"key": "probe", "operator": "In", "values": [name, ANY]}],
        });
        webhooks.push(probe);
        cluster
            .kube
            .create(json!({"kind": kind, "metadata": {"name": name}, "webhooks": webhooks}))?;
        eventually("the webhooks to be called", || {
            let attempt = send_probe(cluster, &name);
            attempt
                .err()
                .filter(|error| error.to_string().contains("webhook-0"))
                .context("the probe got through")
        })?;
    }
    Ok(())
}

/// Deletes all webhook configurations, and waits until the API server calls none of them.
pub fn unregister_webhooks(cluster: &ControlPlane) -> Result<()> {
    let kinds = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
    kinds.into_iter().try_for_each(|kind| cluster.kube.delete(kind, ""))?;
    eventually("the webhooks to be gone", || send_probe(cluster, ANY).map(drop))
}

fn send_probe(cluster: &ControlPlane, label: &str) -> Result<Value> {
    let probe =
        json!({"kind": "ConfigMap", "metadata": {"name": "probe", "labels": {"probe": label}}});
    cluster.kube.create_with(probe, "?dryRun=All")
}
