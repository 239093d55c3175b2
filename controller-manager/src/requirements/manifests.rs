//! Renders the requirements as objects for `kubectl apply`, with the names that the chart uses.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};
use controllers_framework::{Permission, Webhook, input::names::is_dns_label};
use serde_json::{Value, json};

use super::Requirements;
use crate::{flags::Flags, listen::Address};

const DOMAIN: &str = "controller-manager.internal";
const RBAC: &str = "rbac.authorization.k8s.io";
const TIMEOUT_SECONDS: u8 = 3;

struct Installation<'a> {
    namespace: &'a str,
    account: &'a str,
    /// The name of the roles, bindings and webhook configurations. It includes the namespace,
    /// because an installation in another namespace may use the same account name.
    cluster_name: String,
    service: &'a str,
    port: Option<u16>,
}

pub(super) fn render(
    requirements: &Requirements,
    flags: &Flags,
    namespace: &str,
) -> Result<String> {
    let account = flags.service_account.as_str();
    let installation = Installation {
        namespace,
        account,
        cluster_name: format!("{account}.{namespace}"),
        service: flags.webhooks.webhook_service.as_deref().unwrap_or(account),
        port: flags.webhooks.webhook_address.as_ref().map(Address::port),
    };
    let mut objects = vec![json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"name": account, "namespace": namespace},
    })];
    objects.extend(installation.roles_and_bindings(&requirements.permissions));

    let name = flags.webhooks.webhook_configuration.as_ref().unwrap_or(&installation.cluster_name);
    for (kind, mutating) in
        [("MutatingWebhookConfiguration", true), ("ValidatingWebhookConfiguration", false)]
    {
        let (mut entries, mut names) = (Vec::new(), HashSet::new());
        for webhook in requirements.webhooks.iter().filter(|webhook| webhook.mutating == mutating) {
            let (path, name) = (webhook.path, name_of(webhook));
            ensure!(is_dns_label(&name), "the webhook at {path} needs a DNS label as its name");
            ensure!(names.insert(name.clone()), "two webhooks are named {name}");
            entries.push(installation.entry(&name, webhook));
        }
        if !entries.is_empty() {
            objects.push(json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": kind,
                "metadata": {"name": name},
                "webhooks": entries,
            }));
        }
    }
    objects.iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?))).collect()
}

fn name_of(webhook: &Webhook) -> String {
    let words =
        webhook.path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    webhook.name.map_or_else(|| words.collect::<Vec<_>>().join("-").to_lowercase(), Into::into)
}

impl Installation<'_> {
    fn roles_and_bindings(&self, permissions: &BTreeSet<Permission>) -> Vec<Value> {
        let mut verbs: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
        for Permission { namespace, group, resource, name, verb, .. } in permissions {
            verbs
                .entry(namespace)
                .or_default()
                .entry((group, resource, name))
                .or_default()
                .push(verb);
        }
        let mut objects = Vec::new();
        for (namespace, verbs) in verbs {
            let rules = verbs.into_iter().map(|((group, resource, name), verbs)| {
                let mut rule =
                    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
                if let Some(name) = name {
                    rule["resourceNames"] = json!([name]);
                }
                rule
            });
            let (kind, metadata) = match namespace {
                Some(namespace) => {
                    ("Role", json!({"name": self.cluster_name, "namespace": namespace}))
                }
                None => ("ClusterRole", json!({"name": self.cluster_name})),
            };
            objects.push(json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": kind,
                "metadata": metadata,
                "rules": rules.collect::<Vec<_>>(),
            }));
            objects.push(json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": self.cluster_name},
                "subjects": [{"kind": "ServiceAccount", "name": self.account, "namespace": self.namespace}],
            }));
        }
        objects
    }

    fn entry(&self, name: &str, webhook: &Webhook) -> Value {
        let Self { namespace, account, service, port, .. } = self;
        let resource = webhook.resource;
        let mut conditions: Vec<_> =
            webhook.match_conditions.iter().map(|each| json!(each)).collect();
        if webhook.skips_own_requests {
            let user = format!("system:serviceaccount:{namespace}:{account}");
            let expression = format!("request.userInfo.username != '{user}'");
            conditions.push(json!({"name": "not-the-manager", "expression": expression}));
        }
        let mut entry = json!({
            "name": format!("{name}.{DOMAIN}"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "failurePolicy": webhook.failure_policy,
            "clientConfig": {
                "service": {"namespace": namespace, "name": service, "port": port, "path": webhook.path},
            },
            "rules": [{
                "apiGroups": [resource.group],
                "apiVersions": [resource.version],
                "resources": [resource.plural],
                "operations": webhook.operations,
            }],
            "matchConditions": conditions,
        });
        // The manager's own pods must be able to start and stop while the webhook is down.
        if (resource.group, resource.plural) == ("", "pods") {
            let own = json!({"key": format!("{DOMAIN}/manager"), "operator": "DoesNotExist"});
            entry["objectSelector"] = json!({"matchExpressions": [own]});
        }
        entry
    }
}
