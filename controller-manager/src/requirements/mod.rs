//! Implements `--print-requirements`, which prints the permissions and webhooks that the manager
//! needs with the given flags.

mod manifests;

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use anyhow::Result;
use clap::{
    Command,
    builder::{BoolishValueParser, TypedValueParser},
};
use controllers_framework::{Controller, Initializer, Permission, Webhook};
use prometheus::Registry;
use serde_json::json;
use shared_informers::{Scope, records::LEASES};

use crate::{cluster, flags::Flags, manager, supervisor::Supervised};

/// The output format of `--print-requirements`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Off,
    Json,
    Manifests,
}

impl Format {
    /// Parses a format name. Like a boolean flag, this also accepts `true` (JSON) and `false`.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let as_switch =
            || BoolishValueParser::new().parse_ref(&Command::new(""), None, text.as_ref());
        match text {
            "json" => Ok(Self::Json),
            "manifests" => Ok(Self::Manifests),
            _ => match as_switch() {
                Ok(is_on) => Ok(if is_on { Self::Json } else { Self::Off }),
                Err(_) => Err("expected json or manifests"),
            },
        }
    }
}

struct Requirements {
    permissions: BTreeSet<Permission>,
    webhooks: Vec<Webhook>,
}

pub(crate) async fn describe(
    flags: &Flags,
    controllers: Vec<Box<dyn Controller>>,
) -> Result<String> {
    let namespace = flags.cluster.namespace()?;
    let requirements = Requirements::collect(flags, &namespace, controllers).await?;
    match flags.print_requirements {
        Format::Manifests => manifests::render(&requirements, flags, &namespace),
        _ => Ok(requirements.to_json()),
    }
}

/// Returns the permissions that the manager needs with these flags.
pub(crate) fn permissions(
    flags: &Flags,
    namespace: &str,
    controllers: &[Arc<Supervised>],
) -> BTreeSet<Permission> {
    let mut permissions = BTreeSet::from_iter(flags.webhooks.permissions(namespace));
    for supervised in controllers {
        permissions.extend(supervised.needs.permissions.clone());
        if flags.elects() {
            let lease = flags.election.lease_of(supervised.controller.name(), namespace);
            let beside_it = Scope::Namespace(lease.namespace.clone());
            permissions.extend(Permission::each(LEASES.resource, &beside_it, &["create"]));
            let itself = Scope::Object(lease);
            permissions.extend(Permission::each(LEASES.resource, &itself, &["get", "update"]));
        }
    }
    permissions.retain(|it| !flags.dry_run || matches!(it.verb, "get" | "list" | "watch"));
    permissions
}

impl Requirements {
    async fn collect(
        flags: &Flags,
        namespace: &str,
        controllers: Vec<Box<dyn Controller>>,
    ) -> Result<Self> {
        let registry = Registry::new();
        let mut initializer =
            Initializer::new(cluster::unconnected(&registry)?, &registry, flags.dry_run)?;
        let controllers = manager::initialize(&mut initializer, controllers)?;
        manager::check_inputs(&controllers).await?;

        let permissions = permissions(flags, namespace, &controllers);
        let mut webhooks =
            Vec::from_iter(controllers.iter().flat_map(|it| it.needs.webhooks.clone()));
        webhooks.retain(|_| flags.webhooks.webhook_address.is_some());
        Ok(Self { permissions, webhooks })
    }

    fn to_json(&self) -> String {
        let permissions = self.permissions.iter().map(
            |Permission { namespace, group, resource, name, verb, .. }| {
                json!({
                    "namespace": namespace,
                    "group": group,
                    "resource": resource,
                    "name": name,
                    "verb": verb,
                })
            },
        );
        let webhooks = self.webhooks.iter().map(|webhook| {
            json!({
                "path": webhook.path,
                "mutating": webhook.mutating,
                "group": webhook.resource.group,
                "resource": webhook.resource.plural,
                "operations": webhook.operations,
            })
        });
        // The JSON omits match conditions, so webhooks that differ only in those become duplicates.
        let mut seen = HashSet::new();
        let webhooks = webhooks.filter(|webhook| seen.insert(webhook.to_string()));
        format!(
            "{:#}\n",
            json!({
                "permissions": permissions.collect::<Vec<_>>(),
                "webhooks": webhooks.collect::<Vec<_>>(),
            })
        )
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use clap::Parser;
    use controllers_framework::{Context, Runnable, Setup, controller};
    use serde_json::Value;
    use shared_informers::Resource;
    use webhook_server::{Operation, Verdict};

    use super::*;

    const PODS: Resource = Resource::new("", "v1", "Pod", "pods");
    const CHECK: Webhook = Webhook::validating("/v1/Check_pods", &PODS, &[Operation::Update]);

    struct Idle;

    impl Runnable for Idle {
        async fn run(&self, _: Context) -> Result<()> {
            pending().await
        }
    }

    async fn manifests(declare: fn(&mut Setup<'_>)) -> Result<Vec<Value>, String> {
        let flags = ["test", "--print-requirements=manifests", "--webhook-address=:9443"];
        let outsider = controller("outsider", move |setup| {
            declare(setup);
            Ok(Idle)
        });
        let text = describe(&Flags::parse_from(flags), vec![Box::new(outsider)]).await;
        Ok(serde_saphyr::from_multiple(&text.map_err(|error| format!("{error:#}"))?).unwrap())
    }

    #[tokio::test]
    async fn an_outsiders_subresources_and_unnamed_webhooks_are_printed() {
        let objects = manifests(|setup| {
            setup.permit_subresource(&PODS, "eviction", &["create"]);
            setup.permit_subresource(&PODS, "status", &["update"]);
            setup.webhook(CHECK, |_| Verdict::allow());
        });
        let objects = objects.await.unwrap();
        let of_kind = |kind| objects.iter().find(|object| object["kind"] == kind).unwrap();
        let rules = of_kind("ClusterRole")["rules"].as_array().unwrap();
        for (resource, verb) in [("pods/eviction", "create"), ("pods/status", "update")] {
            let rule = json!({"apiGroups": [""], "resources": [resource], "verbs": [verb]});
            assert!(rules.contains(&rule), "{rules:?}");
        }
        let webhook = &of_kind("ValidatingWebhookConfiguration")["webhooks"][0];
        assert_eq!(webhook["name"], "v1-check-pods.controller-manager.internal");
        assert_eq!(webhook["failurePolicy"], "Ignore");
    }

    #[tokio::test]
    async fn each_mistake_in_a_webhook_has_its_message() {
        let error = async |declare| manifests(declare).await.unwrap_err();
        assert_eq!(
            error(|setup| setup.additional_webhook(CHECK)).await,
            "outsider: the webhook path /v1/Check_pods has no handler"
        );
        assert_eq!(
            error(|setup| (0..2).for_each(|_| setup.webhook(CHECK, |_| Verdict::allow()))).await,
            "outsider: two webhooks have the path /v1/Check_pods"
        );
        let unnamed_twin = |setup: &mut Setup<'_>| {
            setup.webhook(CHECK, |_| Verdict::allow());
            setup.additional_webhook(CHECK);
        };
        assert_eq!(error(unnamed_twin).await, "two webhooks are named v1-check-pods");
    }
}
