//! Compares what both managers create for the same Jobs, CronJobs, JobFlows and colocation
//! settings. Each manager runs in a separate cluster.

use std::collections::BTreeMap;

use regex::Regex;
use tests::batch::*;

use super::{installation::Installation, *};

/// Returns a Job with every plugin, and with one `master` and two `worker` pods that keep running.
pub fn with_every_plugin(name: &str, queue: &str) -> Value {
    let plugins = json!({
        "env": [], "svc": [], "ssh": [], "mpi": [], "tensorflow": ["--chief=master"], "hcclrank": [],
        "pytorch": [], "ray": ["--head=master", "--headContainer=master"],
    });
    let claim =
        json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    let spec = json!({"queue": queue, "plugins": plugins, "volumes": [{"mountPath": "/data", "volumeClaim": claim}]});
    job(name, &[task("master", 1, ""), task("worker", 2, "")], spec)
}

/// Returns Jobs that together set every field and argument that affects the created objects.
fn jobs() -> Vec<Value> {
    let pod = |spec: Value| json!({"template": {"spec": spec}});
    let init = json!([{"name": "init", "image": "x", "resources": {"limits": {"memory": "1Gi"}}}]);
    let fixed = pod(
        json!({"hostname": "one", "subdomain": "sub", "initContainers": init, "priorityClassName": "high"}),
    );
    let gpu =
        json!({"requests": {"cpu": "2", "nvidia.com/gpu": "1"}, "limits": {"nvidia.com/gpu": "1"}});
    let container = json!({"name": "worker", "image": "x", "resources": gpu, "ports": [{"containerPort": 2022}], "env": [{"name": "RANK", "value": "9"}]});
    let partitions = json!({"totalPartitions": 2, "partitionSize": 2, "minPartitions": 1, "networkTopology": {"mode": "soft", "highestTierAllowed": 1}});
    let worker = merged(
        task("big-worker", 4, ""),
        json!({"minAvailable": 2, "topologyPolicy": "best-effort", "partitionPolicy": partitions}),
    );
    let worker = merged(
        merged(worker, pod(json!({"containers": [container]}))),
        json!({"template": labelled(json!({"own": "label"}))}),
    );
    let tasks = [worker, merged(task("lead", 2, ""), fixed)];
    let roles = ["--master=lead", "--worker", "big-worker"];
    let with_roles = |more: &[&str]| json!([&roles[..], more].concat());
    let plugins = json!({
        "env": [],
        "svc": ["--publish-not-ready-addresses", "--disable-network-policy=true", "--inject-hosts-env=false"],
        "ssh": ["--ssh-port=2022", "--ssh-key-file-path=/home/u/.ssh", "--ssh-private-key=a", "--ssh-public-key=b"],
        "mpi": with_roles(&["--port=2022"]),
        "pytorch": with_roles(&["-port=1", "--wait-master-enabled", "--wait-master-image=waiter", "--unknown", "--port=2"]),
        "tensorflow": ["--ps=lead", "--port=3"],
        "ray": ["--head=lead", "--headContainer=lead", "--worker=big-worker", "--port=4", "--dashboardPort=5", "--clientPort=6"],
    });
    let hints = json!({
        "volcano.sh/preemptable": "true", "volcano.sh/cooldown-time": "1m", "volcano.sh/revocable-zone": "*",
        "volcano.sh/jdb-max-unavailable": "1", "example.com/other": "x",
    });
    let spec = json!({"plugins": plugins, "priorityClassName": "low", "minAvailable": 5, "networkTopology": {"mode": "soft", "highestTierName": "rack"}});
    let metadata =
        merged(annotated(hints), labelled(json!({"volcano.sh/preemptable": "true", "team": "a"})));
    vec![
        // Volcano applies plugins in a random order, which would decide a second master's rank.
        with_every_plugin("all", "default"),
        merged(job("options", &tasks, spec), metadata),
        job(
            "ranks",
            &tasks,
            json!({"plugins": {"hcclrank": roles}, "minAvailable": 3, "queue": "far"}),
        ),
    ]
}

/// Runs one manager, and returns the resulting objects by kind and name.
fn outcome<M>(start: impl Fn(&Installation) -> Result<M>) -> Result<BTreeMap<String, Value>> {
    let volcano = Installation::whole(json!({}))?;
    let (kube, _manager) = (&volcano.cluster.kube, start(&volcano)?);
    let class =
        |name, value| json!({"kind": "PriorityClass", "metadata": {"name": name}, "value": value});
    let qos = json!({"selector": {"matchLabels": {"own": "label"}}, "memoryQos": {"lowRatio": 20}});
    kube.create_all([
        class("low", 1),
        class("high", 2),
        object("Queue", "far", json!({"extendClusters": [{"name": "far"}]})),
        object("ColocationConfiguration", "qos", qos),
    ])?;
    let done = job_spec(&[task("a", 1, "sleep 2")], json!({}));
    let template =
        json!({"metadata": {"labels": {"a": "1"}, "annotations": {"b": "2"}}, "spec": done});
    let cron = json!({"schedule": "0 0 29 2 *", "timeZone": "Asia/Tokyo", "suspend": true, "jobTemplate": template});
    let steps = json!([{"name": "first"}, {"name": "second", "dependsOn": {"targets": ["first"]}}]);
    let others = [
        object("JobTemplate", "first", done.clone()),
        object("JobTemplate", "second", done),
        object("JobFlow", "flow", json!({"flows": steps})),
        object("VolcanoCronJob", "cron", cron),
    ];
    for object in jobs().into_iter().chain(others) {
        eventually("admission to see the queue open", || kube.create(object.clone()))?;
    }
    kube.patch_status(
        "VolcanoCronJob",
        "cron",
        json!({"lastScheduleTime": "2021-01-01T00:00:00Z"}),
    )?;
    kube.patch("VolcanoCronJob", "cron", json!({"spec": {"suspend": false}}))?;

    // Admit the PodGroups by hand, because pods with claims or GPUs fit on no node here.
    for (job, pods) in [("all", 3), ("options", 6), ("ranks", 6)] {
        let group =
            format!("{job}-{}", kube.get("VolcanoJob", job)?["metadata"]["uid"].as_str().unwrap());
        eventually("a Job's pods", || {
            kube.patch("PodGroup", &group, json!({"status": {"phase": "Inqueue"}}))?;
            kube.check("VolcanoJob", job, "/status/pending", pods)
        })?;
    }
    kube.wait_for("JobFlow", "flow", "/status/state/phase", "Succeed")?;
    eventually("the run to end", || {
        kube.get("VolcanoCronJob", "cron")?["status"]["lastSuccessfulTime"]
            .as_str()
            .map(drop)
            .context("it has not")
    })?;
    for pod in
        (0..4).flat_map(|index| ["options", "ranks"].map(|job| format!("{job}-big-worker-{index}")))
    {
        kube.wait_for(
            "Pod",
            &pod,
            "/metadata/annotations/volcano.sh~1colocation-config-name",
            "qos",
        )?;
    }
    eventually("finished Jobs to lose their groups", || {
        (kube.list("PodGroup")?.len() == 3).then_some(()).context("they have not")
    })?;

    let mut all = BTreeMap::new();
    for kind in [
        "Pod",
        "Service",
        "ConfigMap",
        "Secret",
        "NetworkPolicy",
        "PodGroup",
        "PersistentVolumeClaim",
        "Queue",
        "VolcanoJob",
        "VolcanoCronJob",
        "JobFlow",
        "JobTemplate",
    ] {
        for object in kube.list(kind)?.into_iter().filter(|object| name_of(object) != "kubernetes")
        {
            let object = comparable(kind, object)?;
            all.insert(format!("{kind} {}", name_of(&object)), object);
        }
    }
    Ok(all)
}

/// Removes random values, timestamps, fields that other components write, and the differences that
/// docs/jobs.md lists.
fn comparable(kind: &str, mut object: Value) -> Result<Value> {
    let remove = |object: &mut Value, pointer: &str| {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).and_then(Value::as_object_mut).map(|map| map.remove(key));
    };
    let is_finished = object["status"]["state"]["phase"] == "Completed";
    let of_kind: &[&str] = match kind {
        "Pod" => {
            &["/status", "/spec/nodeName", "/metadata/annotations/volcano.sh~1topology-decision"]
        }
        "PodGroup" => &["/status"],
        "Queue" => &["/status/allocated", "/status/reservation"],
        "Service" if object["spec"]["clusterIP"] != "None" => {
            &["/spec/clusterIP", "/spec/clusterIPs"]
        }
        "Secret" if name_of(&object) == "all-ssh" => {
            &["/data/id_rsa", "/data/id_rsa.pub", "/data/authorized_keys"]
        }
        "VolcanoJob" if is_finished => &[
            "/status/succeeded",
            "/status/taskStatusCount",
            "/status/version",
            "/status/state/reason",
            "/status/state/message",
        ],
        "JobFlow" => &[
            "/status/conditions/flow-first/taskStatusCount",
            "/status/conditions/flow-second/taskStatusCount",
        ],
        _ => &[],
    };
    for pointer in ["/metadata/managedFields", "/metadata/resourceVersion", "/metadata/generation"]
        .iter()
        .chain(of_kind)
    {
        remove(&mut object, pointer);
    }
    if let Some(entries) =
        object.pointer_mut("/status/controlledResources").and_then(Value::as_object_mut)
    {
        entries.remove("controller-manager.internal/ledger");
        entries.is_empty().then(|| remove(&mut object, "/status/controlledResources"));
    }
    if let Some(waiter) =
        object.pointer_mut("/spec/initContainers/0").filter(|it| it["name"] == "wait-for-master")
    {
        *waiter = waiter["image"].take();
    }
    let mut text = object.to_string();
    for (pattern, replacement) in [
        ("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UID"),
        (r#"(all|all-pvc)-[0-9a-z]{12}""#, r#"$1-RANDOM""#),
        (r#"(Time|Timestamp|runningDuration)":"[^"]*""#, r#"$1":"TIME""#),
    ] {
        text = Regex::new(pattern)?.replace_all(&text, replacement).into();
    }
    let mut object = serde_json::from_str(&text)?;
    sort_lists(&mut object);
    Ok(object)
}

/// Sorts the lists whose order is arbitrary in Volcano: those that plugins add to, and lists of
/// Jobs.
fn sort_lists(value: &mut Value) {
    let unordered = ["env", "ports", "volumes", "volumeMounts", "completedJobs", "jobStatusList"];
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            sort_lists(field);
            if let Some(list) = field.as_array_mut().filter(|_| unordered.contains(&name.as_str()))
            {
                list.sort_by_key(|entry| (entry["name"].to_string(), entry.to_string()));
            }
        }),
        Value::Array(list) => list.iter_mut().for_each(sort_lists),
        _ => {}
    }
}

#[test]
#[cfg_attr(
    not(all(
        VOLCANO_CONTROLLER_MANAGER,
        VOLCANO_CHART,
        VOLCANO_SCHEDULER,
        VOLCANO_WEBHOOK_MANAGER
    )),
    ignore = "needs VOLCANO_CHART and Volcano's three programs"
)]
fn both_managers_make_the_same_objects() -> Result<()> {
    let theirs = outcome(Installation::start_theirs)?;
    let ours = outcome(|volcano| volcano.start_ours(&[]))?;
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    let differing = ours.iter().filter(|(name, object)| theirs[*name] != **object);
    let report = differing
        .map(|(name, object)| format!("{name}\n  ours: {object}\ntheirs: {}\n", theirs[name]));
    let report = String::from_iter(report);
    ensure!(report.is_empty(), report);
    println!("{} objects are equal", ours.len());
    Ok(())
}
