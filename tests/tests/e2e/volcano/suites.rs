//! Runs Volcano's own end-to-end specs, unchanged, against this controller manager alone.

use super::{installation::Installation, *};

/// Runs `NAME.test` from the folder `VOLCANO_E2E`, which also has `vcctl`.
fn run(name: &str, selection: &str, specs: u32) -> Result<()> {
    let discovery =
        json!({"networkTopologyDiscovery": [label_source(&["volcano.sh/e2e-hypernode-rack"])]});
    let volcano = Installation::whole(json!({"controller_config_override": discovery}))?;
    let (cluster, folder) = (&volcano.cluster, upstream("VOLCANO_E2E")?);
    let _manager = volcano.start_ours(&[])?;
    cluster.kube.wait_for("Queue", "default", "/status/state", "Open")?;

    // Isolate the environment, because the specs taint every Node and one would call kubectl.
    let mut suite = Command::new(folder.join(format!("{name}.test")));
    suite.env_clear().envs([("HOME", &*cluster.files.path("home")), ("PATH", "")]);
    suite.env("KUBECONFIG", cluster.kubeconfig(User::Admin)?).env("VC_BIN", &folder);
    let ran = suite
        .args(["--ginkgo.no-color", "--ginkgo.v", "--ginkgo.fail-fast", selection])
        .output()?;
    let report = String::from_utf8_lossy(&ran.stdout);
    println!("{report}");
    ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    ensure!(report.contains(&format!(" {specs} Passed | 0 Failed")), "other specs ran");
    Ok(())
}

macro_rules! suites {
    ($($name:ident: $selection:literal, $specs:literal;)+) => {$(
        #[test]
        #[cfg_attr(
            not(all(VOLCANO_E2E, VOLCANO_CHART, VOLCANO_SCHEDULER, VOLCANO_WEBHOOK_MANAGER)),
            ignore = "needs VOLCANO_E2E, VOLCANO_CHART, VOLCANO_SCHEDULER and VOLCANO_WEBHOOK_MANAGER"
        )]
        fn $name() -> Result<()> {
            run(stringify!($name), $selection, $specs)
        }
    )+};
}

suites! {
    jobp: "--ginkgo.skip=Test Admission service", 17;
    jobseq: "--ginkgo.focus=.", 34;
    vcctl: "--ginkgo.skip=Test Help option", 4;
    cronjob: "--ginkgo.focus=.", 9;
    hypernode: "--ginkgo.focus=discovers, updates, and removes label topology", 1;
}
