//! Checks the chart's alerts and dashboard, and the manual's metrics, against a real Prometheus.

use std::{collections::BTreeSet, fs, process::Command};

use regex::Regex;
use tests::{Process, Web, free_port, program, repository};

use crate::support::*;

#[test]
fn prometheus_accepts_every_rule_and_query_and_knows_their_metrics() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    sample::create(kube)?;
    let slurm = json!({
        "source": "slurm",
        "enabled": true,
        "config": {"path": cluster.files.write("blocks", "BlockName=a Nodes=edge\n")?},
    });
    kube.patch("ConfigMap", "discovery", discovery(slurm))?;
    kube.create(uninitialized_node("unlisted", json!({})))?;
    kube.create_all([
        merged(
            merged(edge_node("cut-off", "shop"), unreachable()),
            json!({"status": readiness("Unknown")}),
        ),
        edge_pod("held", "cut-off", "pool"),
    ])?;
    let bare_cluster = ControlPlane::start_without_crds()?;
    let bare = Manager::start(&bare_cluster, &[])?;
    let elsewhere = format!("--management-kubeconfig={}", bare_cluster.kubeconfig(User::Manager)?);
    let misled = Manager::start(
        &cluster,
        &["--controllers=nodepool-label", "--leader-elect=false", &elsewhere],
    )?;
    let manager = Manager::start_with_webhooks(
        &cluster,
        Manager::command(&cluster, User::Manager)?.args(sample::flags(&cluster)?),
    )?;
    kube.wait_for_event("unlisted", "Warning")?;
    tree::wait_for_shape(kube, "((edge))")?;

    let (files, address) = (
        repository().join("charts/controller-manager/files"),
        format!("127.0.0.1:{}", free_port()?),
    );
    let jobs = [("manager", &manager), ("bare", &bare), ("misled", &misled)]
        .map(|(job, it)| json!({"job_name": job, "static_configs": [{"targets": [it.address]}]}));
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [files.join("alerts.yaml")],
        "scrape_configs": jobs,
    });
    let storage = tests::Scratch::new()?;
    let flags = [
        ("config.file", storage.write("config", config.to_string())?),
        ("storage.tsdb.path", storage.path("data")),
        ("web.listen-address", address.clone()),
    ];
    let mut prometheus = Process::start(
        Command::new(program("prometheus")?)
            .args(flags.map(|(flag, value)| format!("--{flag}={value}"))),
    )?;
    let web = Web::new(&format!("http://{address}"), None)?;
    let ask = |path: &str| -> Result<Value> {
        Ok(serde_json::from_str::<Value>(&web.get(&format!("/api/v1/{path}"))?)?["data"].take())
    };
    let query = |text: &str| {
        ask(&format!(
            "query?query={}",
            form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
        ))
    };
    let rules = prometheus.wait_until("two scrapes, and the rules", |_| {
        ensure!(
            query("rate(process_cpu_seconds_total{job='manager'}[5m])")?["result"] != json!([]),
            "there is no rate yet"
        );
        let rules = ask("rules")?["groups"][0]["rules"].as_array().context("no rules")?.clone();
        ensure!(rules.iter().all(|rule| rule["health"] == "ok"), "{rules:?}");
        Ok(rules)
    })?;

    let wait_for_alerts = |selector: &str, label: &str, expected: &[&str]| {
        eventually(&format!("the alerts with {selector}"), || {
            let alerts = query(&format!("ALERTS{{{selector}}}"))?;
            let alerts = alerts["result"].as_array().context("no result")?.iter();
            let mut found =
                Vec::from_iter(alerts.map(|it| it["metric"][label].as_str().unwrap_or("?")));
            found.sort_unstable();
            ensure!(found == expected, "they are {found:?}");
            Ok(())
        })
    };
    wait_for_alerts("alertname='ControllerManagerPoolDown'", "pool", &["shop"])?;
    wait_for_alerts("alertname='ControllerManagerEvictionsHeld'", "job", &["manager"])?;
    // A missing Machine CRD raises an alert only if a management cluster is configured.
    wait_for_alerts("job='bare'", "controller", &["hypernode", "podgroup"])?;
    wait_for_alerts("job='misled'", "controller", &["nodepool-label"])?;

    let dashboard: Value = serde_json::from_slice(&fs::read(files.join("dashboard.json"))?)?;
    let panels = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|panel| panel["targets"][0]["expr"].as_str().unwrap().replace("$job", "manager"));
    let panels: Vec<_> = panels.collect();
    for panel in &panels {
        assert_ne!(query(panel)?["result"], json!([]), "{panel}");
    }
    let (known, metric) =
        (ask("label/__name__/values")?, Regex::new(r"\b[a-z]+(_[a-z]+)+\b(\()?")?);
    for expression in rules
        .iter()
        .map(|rule| rule["query"].as_str().unwrap())
        .chain(panels.iter().map(String::as_str))
    {
        for name in metric
            .find_iter(expression)
            .map(|name| name.as_str())
            .filter(|name| !name.ends_with('('))
        {
            assert!(known.as_array().unwrap().contains(&json!(name)), "{name} in {expression}");
        }
    }

    let manual = fs::read_to_string(repository().join("docs/operating.md"))?;
    let captured = |pattern, text: &str| -> Result<BTreeSet<String>> {
        Ok(Regex::new(pattern)?.captures_iter(text).map(|found| found[1].into()).collect())
    };
    let mut served = captured(r"(?m)^# TYPE (\w+)", &manager.web.get("/metrics")?)?;
    served.retain(|name| !name.starts_with("process_"));
    assert_eq!(served, captured(r"(?m)^\| `([a-z]+_[a-z_]+)`", &manual)?);
    assert_eq!(
        captured(r"(?m)^\| `(ControllerManager\w+)`", &manual)?,
        rules.iter().map(|rule| rule["name"].as_str().unwrap().into()).collect()
    );
    Ok(())
}
