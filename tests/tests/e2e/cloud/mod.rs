//! `cloud-node` and `cloud-node-lifecycle`, with each provider.

mod aws;
mod aws_sites;
mod cloud_provider_aws;
mod command_lines;
mod conformance;
pub mod ec2_stand_in;
mod hetzner;
mod hetzner_stand_in;
mod inventory;
mod inventory_edits;
mod lifecycle;
mod moto;
mod names;
mod own_provider;
mod robot;

use std::process::Command;

use crate::support::*;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// Returns a command that runs both controllers with shorter periods than the defaults.
pub fn command(cluster: &ControlPlane) -> Result<Command> {
    let mut command = Manager::command(cluster, User::Manager)?;
    command.args([
        "--controllers=cloud-node,cloud-node-lifecycle",
        "--node-monitor-period=500ms",
        "--node-deletion-grace=3s",
    ]);
    Ok(command)
}

/// Selects AWS with dummy keys and a loopback endpoint, so that the SDK contacts nothing else.
pub fn use_aws<'a>(command: &'a mut Command, endpoint: &str) -> &'a mut Command {
    let variables = [
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    command.arg("--cloud-provider=aws").envs(variables)
}

pub fn with_id(id: &str) -> Value {
    json!({"spec": {"providerID": id}})
}

pub fn down(name: &str, id: &str) -> Value {
    node(name, merged(with_id(id), json!({"status": readiness("Unknown")})))
}

fn deletions(cluster: &ControlPlane) -> Result<Vec<String>> {
    Ok(cluster
        .writes()?
        .iter()
        .filter_map(|write| write.strip_prefix("delete nodes "))
        .map(Into::into)
        .collect())
}

/// Waits until writes to the Node are refused, since a new admission webhook takes a moment to come
/// into force.
fn wait_until_refused(cluster: &ControlPlane, node: &str) -> Result<()> {
    let (other, path) = (cluster.client(User::Rival)?, Kube::path("Node", node)?);
    eventually("the policy", || {
        let change = labelled(json!({"probe": "1"}));
        let answer = other.send(http::Method::PATCH, &format!("{path}?dryRun=All"), &change);
        ensure!(answer.is_err_and(|error| error.to_string().contains("a policy forbids this")));
        Ok(())
    })
}

fn addresses(node: &Value) -> String {
    let pair = |address: &Value| {
        format!("{}={}", address["type"].as_str().unwrap(), address["address"].as_str().unwrap())
    };
    node["status"]["addresses"]
        .as_array()
        .into_iter()
        .flatten()
        .map(pair)
        .collect::<Vec<_>>()
        .join(" ")
}
