//! Tests which controllers `*` selects, and how the binary behaves under the name of Volcano's.

use std::os::unix::process::CommandExt;

use super::*;

const VOLCANOS: &str =
    "podgroup,hypernode,job,queue,gc,cronjob,jobflow,jobtemplate,colocation-config";

/// The verbs that Volcano's ClusterRole has for the resources that matter here.
const GRANTED: [(&str, &str); 13] = [
    (
        "pods podgroups queues queues/status hypernodes hypernodes/status",
        "get list watch create update patch delete",
    ),
    ("jobs cronjobs jobflows jobtemplates configmaps", "get list watch create update delete"),
    ("jobs/status cronjobs/status jobflows/status jobtemplates/status", "update patch"),
    ("jobs/finalizers cronjobs/finalizers pods/finalizers", "update patch"),
    ("services priorityclasses", "get list watch create delete"),
    ("persistentvolumeclaims", "get list watch create"),
    ("commands", "get list watch delete"),
    ("replicasets statefulsets colocationconfigurations", "get list watch"),
    ("nodes", "list watch"),
    ("secrets leases", "get create update"),
    ("secrets networkpolicies", "get create delete"),
    ("daemonsets jobs.batch", "get"),
    ("events", "create patch"),
];

/// The controllers that a command would run, by the names of their Leases.
fn selected(command: &mut Command) -> Result<Vec<String>> {
    let text = output(command.arg("--print-requirements"))?;
    let leases = regex::Regex::new(r#""controller-manager-([a-z-]+)""#)?;
    let mut names = Vec::from_iter(leases.captures_iter(&text).map(|found| found[1].to_owned()));
    names.dedup();
    Ok(names)
}

#[test]
fn an_upgrade_starts_none_of_them_and_volcano_starts_all() -> Result<()> {
    assert_eq!(
        selected(&mut manager_command()?)?,
        ["hypernode", "nodepool-label", "podgroup", "pool-coordinator"]
    );
    let mut all = Vec::from_iter(VOLCANOS.split(','));
    all.sort();
    let by_their_names = "pg-controller,hyperNode-controller,job-controller,queue-controller,gc-controller,\
        cronjob-controller,jobflow-controller,jobtemplate-controller,colocation-config-controller";
    for list in ["volcano,-sharding-controller", by_their_names] {
        assert_eq!(selected(manager_command()?.args(["--controllers", list]))?, all);
    }
    let error =
        selected(manager_command()?.arg("--controllers=*,+sharding-controller")).unwrap_err();
    assert!(error.to_string().contains("leaves sharding out: only Volcano's"), "{error}");
    Ok(())
}

#[test]
fn under_volcanos_name_it_takes_volcanos_lease_and_needs_no_more_than_volcanos_role() -> Result<()>
{
    let cluster = ControlPlane::start()?;
    let kube = &cluster.kube;
    cluster.install_crds(&BATCH_KINDS)?;
    let drop_in = || {
        let mut command = Manager::command(&cluster, User::Limited)?;
        command.arg0("/vc-controller-manager").args(["--leader-elect=true", "--worker-threads=3"]);
        command.args(["--sharding-configmap=a", "--sharding-configmap-namespace=b"]);
        anyhow::Ok(command)
    };
    for permission in grant(&cluster, &mut drop_in()?)? {
        let [group, resource, verb] =
            ["group", "resource", "verb"].map(|part| permission[part].as_str().unwrap());
        let resource = if group == "batch" { "jobs.batch" } else { resource };
        let has = |list: &str, word| list.split(' ').any(|known| known == word);
        let is_granted =
            GRANTED.iter().any(|(resources, verbs)| has(resources, resource) && has(verbs, verb));
        // Only OwnerReferencesPermissionEnforcement needs this permission, and Volcano lacks it
        // too.
        assert!(is_granted || resource == "jobflows/finalizers", "{permission}");
    }
    cluster.forget_requests()?;
    let manager = Manager::spawn(&mut drop_in()?)?.ready()?;
    manager.wait_for_log(&format!(r#""controllers":"{VOLCANOS}""#))?;

    let inherited = annotated(json!({"volcano.sh/sla-waiting-time": "1h"}));
    for kind in ["Job", "DaemonSet"] {
        let owner = kube.create(workload(kind, &kind.to_lowercase(), 1, inherited.clone()))?;
        kube.create(pod(name_of(&owner), owned_by(&owner)))?;
        kube.wait_for(
            "PodGroup",
            &group_of(&owner),
            "/metadata/annotations/volcano.sh~1sla-waiting-time",
            "1h",
        )?;

        // Once the pods are scheduled, a change to them must not trigger a read of their owner.
        kube.wait_for(
            "Pod",
            name_of(&owner),
            "/metadata/annotations/scheduling.k8s.io~1group-name",
            group_of(&owner),
        )?;
        bind(kube, name_of(&owner), "node")?;
        let reads = || {
            manager.settle()?;
            let requests = cluster.requests()?.into_iter();
            anyhow::Ok(
                requests
                    .filter(|it| {
                        it.verb == "get" && it.name == name_of(&owner) && it.resource != "pods"
                    })
                    .count(),
            )
        };
        let before = reads()?;
        kube.patch("PodGroup", &group_of(&owner), json!({"status": {"phase": "Running"}}))?;
        assert_eq!(reads()?, before);

        kube.delete(kind, name_of(&owner))?;
        delete_pod(kube, &kube.get("Pod", name_of(&owner))?, true)?;
        kube.wait_to_go("PodGroup", &group_of(&owner))?;
    }
    assert_eq!(Vec::from_iter(kube.list("Lease")?.iter().map(name_of)), ["vc-controller-manager"]);
    assert!(cluster.requests()?.iter().all(|request| request.code != 403));
    Ok(())
}
