//! `--print-requirements`: what a deployment with these flags must be given.

use anyhow::{Result, anyhow};
use controllers_framework::{Controller, Initializer, Permission};
use prometheus::Registry;
use serde_json::json;
use shared_informers::{Api, Scope, records::LEASES};

use crate::{flags::Flags, manager};

pub(crate) async fn describe(
    flags: &Flags,
    controllers: Vec<Box<dyn Controller>>,
    registry: &Registry,
) -> Result<String> {
    // Initializing makes no request, so this address is never dialled.
    let mut nowhere = kube::Config::new("http://127.0.0.1:0".parse()?);
    nowhere.root_cert = Some(Vec::new());
    let api = Api::new(nowhere, registry).map_err(|error| anyhow!(error))?;
    let namespace = flags.cluster.namespace()?;

    let (mut permissions, mut webhooks) = (std::collections::BTreeSet::new(), Vec::new());
    permissions.extend(flags.webhooks.permissions(&namespace));
    let controllers =
        manager::initialize(&mut Initializer::new(api, registry, flags.dry_run)?, controllers)?;
    manager::check_inputs(&controllers).await?;
    for supervised in controllers {
        permissions.extend(supervised.needs.permissions.clone());
        webhooks.extend(supervised.needs.webhooks.clone());
        if flags.election.enabled && !flags.dry_run {
            let lease = flags.election.lease_of(supervised.controller.name(), &namespace);
            permissions.extend(Permission::each(
                LEASES.resource,
                &Scope::Namespace(lease.namespace.clone()),
                &["create"],
            ));
            permissions.extend(Permission::each(
                LEASES.resource,
                &Scope::Object(lease),
                &["get", "update"],
            ));
        }
    }
    permissions
        .retain(|permission| !flags.dry_run || matches!(permission.verb, "get" | "list" | "watch"));
    webhooks.retain(|_| flags.webhooks.webhook_address.is_some());

    let permissions =
        permissions.iter().map(|Permission { namespace, group, resource, name, verb, .. }| {
            json!({
                "namespace": namespace,
                "group": group,
                "resource": resource,
                "name": name,
                "verb": verb,
            })
        });
    let webhooks = webhooks.iter().map(|webhook| {
        let resource = webhook.resource;
        json!({
            "path": webhook.path,
            "mutating": webhook.mutating,
            "group": resource.group,
            "resource": resource.plural,
            "operations": webhook.operations,
        })
    });
    Ok(format!(
        "{:#}\n",
        json!({
            "permissions": permissions.collect::<Vec<_>>(),
            "webhooks": webhooks.collect::<Vec<_>>(),
        })
    ))
}
