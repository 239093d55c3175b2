//! Tests that an incomplete plan can never be mistaken for a plan without changes.

use std::time::Duration;

use tests::{build_beside_tests, manager_command};

use crate::support::{
    plan::plan,
    proxy::{Fault, Proxy},
    *,
};

#[test]
fn what_cannot_be_read_leaves_its_controller_not_judged_and_the_others_go_on() -> Result<()> {
    let cluster = empty_cluster()?;
    cluster.kube.create(pod("a", json!({})))?;
    let run = |user, flags: &[&str]| plan(&mut Manager::command(&cluster, user)?, flags);

    let lacking_a_crd = run(User::Manager, &["--controllers=podgroup,gc"])?;
    lacking_a_crd.expect(
        1,
        &[
            "podgroup: 2 changes",
            "gc: not judged\n  ? the CRD jobs.batch.volcano.sh is not installed\n",
            "Missing CRDs\n  jobs.batch.volcano.sh\n",
            "The plan is incomplete. Not judged: gc.",
        ],
    )?;
    let refused = run(User::Limited, &["--controllers=podgroup", "-o", "json"])?;
    let report = refused.expect(1, &["is forbidden"])?.json()?;
    assert_eq!(report["controllers"][0]["judged"], false);
    assert_eq!(report["incumbents"][0]["running"], Value::Null);
    let verbs = ["get", "list", "patch", "watch"];
    let pods =
        json!({"namespace": null, "group": "", "resource": "pods", "names": [], "verbs": verbs});
    assert!(report["missingPermissions"].as_array().unwrap().contains(&pods), "{report:#}");

    let proxy = Proxy::start(&cluster)?;
    proxy.set(Fault::Slow("/pods", Duration::from_secs(60)));
    let slow = run(User::Manager, &[&proxy.flag(), "--controllers=podgroup", "--timeout=3s"])?;
    slow.expect(1, &["podgroup: not judged\n  ? it was still syncing after --timeout=3s"])?;
    assert!(slow.stderr.contains("objects in the stores; syncing: podgroup\n"), "{}", slow.stderr);

    let faulty = build_beside_tests("--bin=faulty-manager")?;
    let flags = ["--controllers=faulty,blocker,podgroup", "--block-while=absent"];
    let texts = [
        "podgroup: 2 changes",
        "faulty: not judged\n  ? it panicked",
        "blocker: not judged\n  ? it reads a file",
    ];
    plan(&mut Manager::command_for(&faulty, &cluster, User::Manager)?, &flags)?
        .expect(1, &texts)
        .map(drop)
}

#[test]
fn a_wrong_flag_or_an_absent_server_gives_1_and_never_the_code_for_changes() -> Result<()> {
    for (flag, expected) in [
        ("--controlers=podgroup", "unexpected argument '--controlers'"),
        ("--output=yaml", "invalid value 'yaml'"),
        ("--min-age=10", "expected a duration with a unit"),
        ("--controllers=none", "there is no controller \"none\""),
        ("--context=other", "a context was named, but there is no kubeconfig"),
        ("--all", "cannot read from 127.0.0.1:0: cannot reach the API server"),
    ] {
        let planned = plan(manager_command()?.arg("--master=http://127.0.0.1:0"), &[flag])?;
        assert_eq!((planned.code, &*planned.stdout), (1, ""), "{flag}");
        assert!(planned.stderr.contains(expected), "{flag}: {}", planned.stderr);
    }
    Ok(())
}
