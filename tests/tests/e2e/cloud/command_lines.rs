//! The arguments that charts and installers give a cloud-controller-manager.

use tests::{Web, free_port, manager_command};

use super::*;

#[test]
fn real_command_lines_are_accepted_and_say_what_is_not_done() -> Result<()> {
    let ignoring = "this program does not manage load balancers or routes";
    let hcloud = "--cloud-provider=hcloud --allow-untagged-cloud --route-reconciliation-period=30s \
                  --webhook-secure-port=0 --leader-elect=false";
    for (flags, expected) in [
        ("--v=2 --cloud-provider=aws --controllers=*,-service,-route,-tagging-controller", ""),
        (hcloud, ignoring),
        (
            &format!("{hcloud} --allocate-node-cidrs=true --cluster-cidr=10.244.0.0/16"),
            "pods rely on the cloud's routes, but this program does not create routes",
        ),
        (
            "--allocate-node-cidrs=true --cluster-cidr=100.96.0.0/11 --cluster-name=a.example.com \
             --configure-cloud-routes=false --enable-leader-migration=true --leader-elect=true -v=2 \
             --cloud-provider=aws --use-service-account-credentials=true",
            ignoring,
        ),
        (
            "--cloud-provider aws --concurrent-service-syncs 10 --secure-port=10258 --port=0 \
             --authentication-kubeconfig=k --authorization-kubeconfig=k --feature-gates=A=true,B=false \
             --tls-cipher-suites=TLS_AES_128_GCM_SHA256 --use-service-account-credentials \
             --leader-elect-resource-lock=leases --profiling=false --concurrent-node-syncs=10 \
             --cloud-config= --webhooks=*",
            "--secure-port serves plain HTTP",
        ),
        ("--cloud-provider=aws --configure-cloud-routes=true --controllers=*,-route", ignoring),
    ] {
        let mut command = manager_command()?;
        use_aws(&mut command, "http://127.0.0.1:0")
            .envs([("HCLOUD_TOKEN", "t"), ("HCLOUD_ENDPOINT", "http://127.0.0.1:0")]);
        let output = command.args(flags.split_whitespace()).arg("--print-requirements").output()?;
        let log = String::from_utf8(output.stderr)?;
        assert!(output.status.success() && log.contains(expected), "{flags}: {log}");
        assert_eq!(log.contains("WARN"), expected != ignoring && !expected.is_empty(), "{log}");
        assert!(String::from_utf8(output.stdout)?.contains("nodes/status"), "{flags}");
    }
    Ok(())
}

#[test]
fn probes_are_answered_at_the_secure_port() -> Result<()> {
    let (cluster, port) = (empty_cluster()?, free_port()?);
    let (files, certificate) = (&cluster.files, &cluster.certificate);
    let flags = [
        "--controllers=podgroup",
        "--bind-address=127.0.0.1",
        &format!("--secure-port={port}"),
        &format!("--tls-cert-file={}", files.write("probe.crt", &certificate.certificate)?),
        &format!("--tls-private-key-file={}", files.write("probe.key", &certificate.key)?),
    ];
    let _manager = Manager::start(&cluster, &flags)?;
    let probe = Web::new(&format!("https://127.0.0.1:{port}"), Some(certificate))?;
    assert_eq!(probe.get("/healthz")?, "ok\n");
    Ok(())
}
