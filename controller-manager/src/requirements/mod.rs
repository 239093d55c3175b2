//! `--print-requirements`: what a deployment with these flags must be given.

mod manifests;

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use clap::{
    Command,
    builder::{BoolishValueParser, TypedValueParser},
};
use controllers_framework::{Controller, Initializer, Permission, Webhook};
use prometheus::Registry;
use serde_json::json;
use shared_informers::{Scope, records::LEASES};

use crate::{cluster, flags::Flags, manager};

/// What `--print-requirements` asks for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Off,
    Json,
    Manifests,
}

impl Format {
    /// Like any switch, it may also be given as true or false.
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

        let mut permissions = BTreeSet::from_iter(flags.webhooks.permissions(namespace));
        let mut webhooks = Vec::new();
        for supervised in controllers {
            permissions.extend(supervised.needs.permissions.clone());
            webhooks.extend(supervised.needs.webhooks.clone());
            if flags.elects() {
                let lease = flags.election.lease_of(supervised.controller.name(), namespace);
                let beside_it = Scope::Namespace(lease.namespace.clone());
                permissions.extend(Permission::each(LEASES.resource, &beside_it, &["create"]));
                let itself = Scope::Object(lease);
                permissions.extend(Permission::each(LEASES.resource, &itself, &["get", "update"]));
            }
        }
        permissions.retain(|permission| {
            !flags.dry_run || matches!(permission.verb, "get" | "list" | "watch")
        });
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
        // Webhooks that differ only in their conditions are one entry here.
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
