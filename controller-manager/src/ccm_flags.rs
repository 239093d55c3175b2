//! Accepts the flags that charts and installers pass to a cloud-controller-manager, so that this
//! program can replace one. Most of them are ignored.

use anyhow::{Result, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource};
use tracing::{info, warn};

use crate::flags::Flags;

/// The names of upstream's load balancer and route controllers, which this program does not have.
pub(crate) const SERVICE: &[&str] = &["service", "service-lb-controller"];
pub(crate) const ROUTE: &[&str] = &["route", "node-route-controller"];

const SWITCHES: &str = "\
    --add-dir-header --allocate-node-cidrs --allow-untagged-cloud --alsologtostderr \
    --authentication-skip-lookup --authentication-tolerate-lookup-failure \
    --configure-cloud-routes --contention-profiling --disable-http2-serving \
    --enable-leader-migration --one-output --permit-address-sharing --permit-port-sharing \
    --profiling --skip-headers --skip-log-headers --tagging-controller-enable-batching \
    --use-service-account-credentials --webhook-disable-http2-serving";

const WITH_VALUES: &str = "\
    --address --allow-metric-labels --allow-metric-labels-manifest --authentication-kubeconfig \
    --authentication-token-webhook-cache-ttl --authorization-always-allow-paths \
    --authorization-kubeconfig --authorization-webhook-cache-authorized-ttl \
    --authorization-webhook-cache-unauthorized-ttl --bind-address --cert-dir \
    --cidr-allocator-type --client-ca-file --cluster-cidr --cluster-name \
    --concurrent-node-status-updates --concurrent-node-syncs --concurrent-service-syncs \
    --controller-start-interval --disabled-metrics --emulated-version \
    --external-cloud-volume-plugin --feature-gates --http2-max-streams-per-connection \
    --kube-api-content-type --leader-elect-resource-lock --leader-migration-config \
    --log-backtrace-at --log-dir --log-file --log-file-max-size --log-flush-frequency \
    --logging-format --min-resync-period --node-sync-period --port --requestheader-allowed-names \
    --requestheader-client-ca-file --requestheader-extra-headers-prefix \
    --requestheader-group-headers --requestheader-uid-headers --requestheader-username-headers \
    --resources --route-reconciliation-period --secure-port --show-hidden-metrics-for-version \
    --stderrthreshold --tagging-controller-burst-limit \
    --tagging-controller-concurrent-node-syncs --tagging-controller-rate-limit --tags \
    --tls-cipher-suites --tls-curve-preferences --tls-min-version --tls-sni-cert-key --vmodule \
    --webhook-bind-address --webhook-cert-dir --webhook-secure-port --webhook-tls-cert-file \
    --webhook-tls-cipher-suites --webhook-tls-curve-preferences --webhook-tls-min-version \
    --webhook-tls-private-key-file --webhook-tls-sni-cert-key --webhooks";

/// Adds the cloud-controller-manager flags that `command` does not already have, and returns their
/// names. Adds none if the build lacks the cloud controllers.
pub(crate) fn add(command: Command) -> (Command, Vec<&'static str>) {
    let is_taken = |name: &str| {
        let has_it = |flag: &Arg| {
            let aliases = flag.get_all_aliases().unwrap_or_default();
            flag.get_long() == Some(&name[2..]) || aliases.contains(&&name[2..])
        };
        command.get_arguments().any(has_it)
    };
    let free = |names: &'static str| {
        names.split_whitespace().filter(|name| is_taken("--cloud-provider") && !is_taken(name))
    };
    let (switches, others) = (Vec::from_iter(free(SWITCHES)), Vec::from_iter(free(WITH_VALUES)));
    // Keeping the dashes in the ID prevents a clash with the ID of any other flag or group.
    let flag = |name: &&'static str| Arg::new(*name).long(&name[2..]).hide(true);
    let command = command.args(switches.iter().map(|name| flag(name).action(ArgAction::SetTrue)));
    (command.args(others.iter().map(flag)), [switches, others].concat())
}

/// Rejects flags that ask for routes, applies `--secure-port`, and logs the ignored flags.
pub(crate) fn apply(flags: &mut Flags, matches: &ArgMatches) -> Result<()> {
    let mut given = flags.of_ccm.clone();
    given.retain(|name| matches.value_source(name) == Some(ValueSource::CommandLine));
    let switch = |name| given.contains(&name).then(|| matches.get_flag(name));
    let value = |name| given.contains(&name).then(|| matches.get_one::<String>(name)).flatten();

    let is_removed = |item: &String| {
        item.trim().strip_prefix('-').is_some_and(|it| ROUTE.contains(&&*it.trim().to_lowercase()))
    };
    match switch("--configure-cloud-routes") {
        _ if flags.controllers.iter().any(is_removed) => {}
        Some(true) => bail!(
            "--configure-cloud-routes: this program does not manage routes. Remove this flag, and \
             keep your cloud-controller-manager running for routes, without its node controllers"
        ),
        None if switch("--allocate-node-cidrs") == Some(true) => warn!(
            "--allocate-node-cidrs suggests that pods rely on the cloud's routes, but this program \
             does not create routes. Keep your cloud-controller-manager running for them"
        ),
        _ => {}
    }

    let mut ignored = given.clone();
    // The existing Deployment's probes use this port.
    if let Some(port) = value("--secure-port").filter(|port| *port != "0")
        && flags.healthz_address.is_none()
    {
        let address = format!("{}:{port}", value("--bind-address").map_or("", String::as_str));
        let address = address.parse().map_err(|_| anyhow!("--secure-port: expected a port"))?;
        flags.healthz_address = Some(address);
        ignored.retain(|name| !["--secure-port", "--bind-address"].contains(name));
        if !matches.contains_id("tls_cert_file") {
            warn!("--secure-port serves plain HTTP, since --tls-cert-file is not set");
        }
    }
    if !ignored.is_empty() {
        info!(
            flags = ignored.join(", "),
            "ignoring cloud-controller-manager flags; this program does not manage load balancers \
             or routes"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_is_added_but_those_that_a_program_has_itself() {
        let own = ["cloud-provider", "cluster-name"].map(|name| Arg::new(name).long(name));
        let (command, added) = add(Flags::command().args(own));
        command.debug_assert();
        let all = SWITCHES.split_whitespace().chain(WITH_VALUES.split_whitespace());
        assert_eq!(Vec::from_iter(all.filter(|name| !added.contains(name))), ["--cluster-name"]);
        assert_eq!(add(Flags::command()).1, [""; 0]);
    }
}
