//! Tests of the command line that need no cluster.

use std::{collections::BTreeSet, fs, net::TcpListener, path::Path};

use tests::{Scratch, manager_command, output, repository};

use crate::support::*;

/// A kubeconfig for an unreachable server: nothing listens on port 0.
const KUBECONFIG: &str = "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\n\
    clusters: [{name: c, cluster: {server: 'http://127.0.0.1:0'}}]\nusers: [{name: u, user: {token: hunter2}}]\n";

/// Enables only the cloud controllers, so that a broken inventory is fatal. If other controllers
/// were enabled too, these two would only wait.
const ONLY_STATIC: &str = "--controllers=cloud-node,cloud-node-lifecycle --cloud-provider=static";

#[test]
fn a_wrong_flag_or_file_gives_one_clear_message() -> Result<()> {
    let files = Scratch::new()?;
    files.write("good", KUBECONFIG)?;
    files.write("cut", KUBECONFIG.replace("hunter2}}]", "hunter2"))?;
    files.write("no-context", KUBECONFIG.replace("current-context: c", "current-context: d"))?;
    files.write("no-scheme", KUBECONFIG.replace("http://", ""))?;
    files.write(
        "bad-ca",
        KUBECONFIG.replace("server:", "certificate-authority-data: '!', server:"),
    )?;
    files.write("binary", [0xff, 0x00, 0x9f, 0x92])?;
    files.write("typo", "instances:\n  - name: a\n    zome: b\n")?;
    files.write("override", "[Global]\n[ServiceOverride \"1\"]\nURL=x\n")?;
    let with_certificate = |certificate: &str, key: &str| {
        let folder = repository().join("controllers/http-client/testdata");
        let [certificate, key] = [certificate, key].map(|name| json!(folder.join(name)));
        let user = format!("client-certificate: {certificate}, client-key: {key}");
        KUBECONFIG.replace("token: hunter2", &user)
    };
    files.write("old-certificate", with_certificate("version-1.crt", "server.key"))?;
    files.write("p521", with_certificate("p521-ca.crt", "p521-ca.key"))?;
    let socks = "proxy-url: 'socks5://me:hunter2@127.0.0.1:0', server:";
    files.write("socks", KUBECONFIG.replace("server:", socks))?;
    let taken = TcpListener::bind("127.0.0.1:0")?;
    for (flags, expected) in [
        ("--controlers=podgroup", "unexpected argument '--controlers'"),
        (
            "--controllers=podgrp",
            "no controller \"podgrp\". The choices are: podgroup, hypernode, job,",
        ),
        ("--controllers=podgroup,-PG-controller", "podgroup is both added and removed"),
        ("--controllers -podgroup", "no controller is left to run"),
        (
            "--controllers=cloud-node-lifecycle-controller",
            "cloud-node-lifecycle needs --cloud-provider",
        ),
        ("--leader-elect=maybe", "invalid value 'maybe' for '--leader-elect"),
        ("--leader-elect-retry-period=2", "expected a duration with a unit"),
        ("--leader-elect-renew-deadline=1m30s", "--leader-elect-lease-duration must be longer"),
        ("--listen-address=8081", "expected HOST:PORT or :PORT"),
        (
            &format!("--listen-address={}", taken.local_addr()?),
            "--listen-address: cannot listen on",
        ),
        ("--namespace=../x", "a namespace has up to 63"),
        ("--pool-min-alive-ratio=NaN", "expected a number from 0 to 1"),
        ("--kube-api-qps=1e-30", "expected 0, or 0.01"),
        ("--hypernode-configmap=name", "expected NAMESPACE/NAME"),
        ("--scheduler-name=", "names no scheduler"),
        ("--worker-threads-for-podgroup=0", "--worker-threads-for-podgroup"),
        ("--kubeconfig=absent", "cannot use the kubeconfig absent: No such file"),
        ("--kubeconfig=cut", "cannot use the kubeconfig cut: it is not a valid kubeconfig at line"),
        ("--kubeconfig=binary", "cannot use the kubeconfig binary"),
        ("--kubeconfig=no-context", "failed to load current context: d"),
        ("--kubeconfig=no-scheme", "server must start with https://"),
        ("--kubeconfig=bad-ca", "certificate authority"),
        ("--management-kubeconfig=cut", "--management-kubeconfig: cannot use the kubeconfig cut"),
        ("--cloud-provider=gce", "possible values: static, aws, hetzner"),
        ("--cloud-provider=static", "needs an inventory in --cloud-config"),
        (&format!("{ONLY_STATIC} --cloud-config=absent"), "cannot read absent"),
        (&format!("{ONLY_STATIC} --cloud-config=binary"), "cannot use the inventory binary"),
        (&format!("{ONLY_STATIC} --cloud-config=typo"), "line 3"),
        (&format!("{ONLY_STATIC} --cloud-config=typo --print-requirements"), "line 3"),
        (
            "--cloud-provider=aws --cloud-config=override",
            "cannot use override as AWS's INI file: [ServiceOverride \"1\"]: it has no Service",
        ),
        ("--cloud-provider=aws --configure-cloud-routes", "does not manage routes"),
        ("--cloud-provider=aws --controllers=*,service", "load balancers, routes or tags"),
        ("--controllers=cloud-node,node-route-controller", "this build leaves route out"),
        ("--keep-endpoints-ready", "--keep-endpoints-ready needs --webhook-address"),
        ("--secure-port=https", "--secure-port: expected a port"),
        ("--kubeconfig=old-certificate", "version 1 certificates are not supported"),
        ("--kubeconfig=p521", "P-521 is not"),
        ("--kubeconfig=socks", "a SOCKS proxy with a user name is not supported"),
        ("--cloud-provider=hcloud", "needs HCLOUD_TOKEN"),
        ("--webhook-address=127.0.0.1:0", "needs --tls-cert-file or --webhook-service"),
        ("--tls-cert-file=good", "--tls-private-key-file"),
        ("--tls-cert-file=good --tls-private-key-file=good", "there is no PEM certificate"),
        ("topology --from-file=typo", "cannot read typo in the format of slurm: line 1"),
    ] {
        let mut command = manager_command()?;
        command
            .current_dir(files.path(""))
            .args(["--kubeconfig=good", "--listen-address=127.0.0.1:0"])
            .args(flags.split(' '));
        command.envs([
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:0"),
            ("HCLOUD_ENDPOINT", "http://127.0.0.1:0"),
        ]);
        let mut process = tests::Process::start(command.env("RUST_LOG", "error"))?;
        let status = eventually(flags, || process.status()?.context("it still runs"))?;
        let message = process.log();
        assert!(matches!(status.code(), Some(1 | 2)), "{flags}: {status}");
        assert!(message.starts_with("error: ") && message.contains(expected), "{flags}: {message}");
        assert!(!message.contains("hunter2") && !message.contains("panic"), "{flags}: {message}");
    }
    let error =
        output(manager_command()?.arg("--listen-address=127.0.0.1:0")).unwrap_err().to_string();
    assert!(error.contains("there is no cluster to work on"), "{error}");
    Ok(())
}

fn flags_in(text: &str, pattern: &str) -> Result<BTreeSet<String>> {
    Ok(regex::Regex::new(pattern)?.captures_iter(text).map(|found| found[1].to_owned()).collect())
}

fn flags_in_help(command: &str) -> Result<BTreeSet<String>> {
    let help = output(manager_command()?.args(command.split_whitespace()).arg("--help"))?;
    flags_in(&help, r"(?m)^ {2}(?:-\w,| {3}) (--[\w-]+)")
}

#[test]
fn the_manual_has_exactly_the_flags_of_help() -> Result<()> {
    let mut flags = BTreeSet::new();
    for command in ["", "plan", "explain", "topology", "cleanup"] {
        flags.extend(flags_in_help(command)?);
    }
    let manual = fs::read_to_string(repository().join("docs/flags.md"))?;
    assert_eq!(flags, flags_in(&manual, r"(?m)^\| `(--[\w-]+)")?);
    assert!(output(manager_command()?.arg("--help"))?.contains("nodepool-label]"));
    Ok(())
}

#[test]
fn each_command_lists_only_the_managers_flags_that_it_uses() -> Result<()> {
    let of_manager = flags_in_help("")?;
    for (command, expected) in [
        ("plan", "--context --controllers --help --kubeconfig --master"),
        ("explain", "--context --help --kubeconfig --master --namespace"),
        ("topology", "--context --help --kubeconfig --master"),
        (
            "cleanup",
            "--context --dry-run --help --kubeconfig --leader-elect-resource-name \
             --leader-elect-resource-namespace --master --namespace",
        ),
    ] {
        let listed = Vec::from_iter(&flags_in_help(command)? & &of_manager);
        assert_eq!(listed.join(" "), expected, "{command}");
    }
    Ok(())
}

/// Returns the sorted node counts of each tier.
fn preview(path: &Path, flags: &[&str]) -> Result<Vec<Vec<u32>>> {
    let text = output(manager_command()?.args(["topology", "--from-file"]).arg(path).args(flags))?;
    let mut tiers = vec![Vec::new(); 3];
    for row in regex::Regex::new(r"hypernode-\S+ +(\d+) +(\d+)")?.captures_iter(&text) {
        tiers[row[1].parse::<usize>()? - 1].push(row[2].parse()?);
    }
    tiers.iter_mut().for_each(|counts| counts.sort());
    Ok(tiers)
}

#[test]
#[cfg_attr(not(UPSTREAM_DATA), ignore = "needs UPSTREAM_DATA")]
fn real_topology_files_give_their_known_trees() -> Result<()> {
    let folder = upstream("UPSTREAM_DATA")?;
    for (file, flags, expected) in [
        (
            "ibnetdiscover-dgx.txt",
            &["--nodes=-dgx-"][..],
            [vec![10, 11, 14, 15, 16, 17, 18, 18], vec![119], vec![]],
        ),
        ("ibnetdiscover-lab.txt", &["--nodes=^r-"], [vec![5], vec![], vec![]]),
        ("slurm-tree.conf", &[], [vec![8; 12], vec![16; 6], vec![96]]),
        ("slurm-block.conf", &[], [vec![8; 12], vec![96], vec![]]),
    ] {
        assert_eq!(preview(&folder.join(file), flags)?, expected, "{file}");
    }
    Ok(())
}

#[test]
fn the_defaults_name_volcanos_config_map_and_kube_system() -> Result<()> {
    let text =
        output(manager_command()?.args(["--controllers=hypernode", "--print-requirements"]))?;
    let declared: Value = serde_json::from_str(&text)?;
    let place_of = |resource: &str, verb: &str| {
        let mut permissions = declared["permissions"].as_array().unwrap().iter();
        let found = permissions
            .find(|known| known["resource"] == resource && known["verb"] == verb)
            .unwrap();
        ["namespace", "name"].map(|field| found[field].as_str().unwrap().to_owned())
    };
    assert_eq!(place_of("configmaps", "watch"), ["volcano-system", "volcano-controller-configmap"]);
    // If the test runs in a pod, the ServiceAccount's namespace takes precedence.
    let mounted = fs::read_to_string("/var/run/secrets/kubernetes.io/serviceaccount/namespace");
    assert_eq!(
        place_of("leases", "update"),
        [mounted.as_deref().unwrap_or("kube-system").trim(), "controller-manager-hypernode"]
    );
    Ok(())
}
