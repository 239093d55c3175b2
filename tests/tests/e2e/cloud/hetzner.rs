//! The `hetzner` provider against the stand-in, and the stand-in against Hetzner's description.

use super::{conformance::*, hetzner_stand_in::*, *};

fn id_of(machine: &Machine) -> u32 {
    machine.provider_id.trim_start_matches("hcloud://").parse().unwrap()
}

impl Cloud for Hetzner {
    fn configure(&self, command: &mut Command) {
        command
            .arg("--cloud-provider=hetzner")
            .env("HCLOUD_ENDPOINT", format!("{}/v1", self.server.url));
        command.envs([("HCLOUD_TOKEN", TOKEN), ("HCLOUD_NETWORK", "my net")]);
    }

    fn launch(&mut self) -> Result<Machine> {
        let id = self.state().servers.len() as u32 + 1;
        self.state().servers.insert(id, "running");
        Ok(Machine {
            name: format!("server-{id}"),
            provider_id: format!("hcloud://{id}"),
            internal_ip: format!("198.51.100.{id}"),
        })
    }

    fn stop(&mut self, machine: &Machine) -> Result<()> {
        self.state().servers.insert(id_of(machine), "off").map(drop).context("no such server")
    }

    fn destroy(&mut self, machine: &Machine) -> Result<()> {
        self.state().servers.remove(&id_of(machine)).map(drop).context("no such server")
    }
}

#[test]
fn the_hetzner_provider_conforms() -> Result<()> {
    check(&mut Hetzner::start([])?)
}

#[test]
fn many_servers_are_paged_and_an_exhausted_limit_is_waited_out() -> Result<()> {
    let (cluster, hetzner) = (empty_cluster()?, Hetzner::start(1..=120)?);
    let (kube, mut command) = (&cluster.kube, command(&cluster)?);
    kube.create_all((1..=120).map(|id| uninitialized_node(&format!("server-{id}"), json!({}))))?;
    hetzner.configure(&mut command);
    command
        .env_remove("HCLOUD_TOKEN")
        .env("HCLOUD_TOKEN_FILE", cluster.files.write("token", format!("{TOKEN}\n"))?);
    command.envs([
        ("HCLOUD_NETWORK", "42"),
        ("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack"),
        ("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", "false"),
    ]);
    hetzner.state().remaining = Some(0);
    let manager = Manager::spawn(&mut command)?.ready()?;
    manager.wait_for_metric("controller_manager_cloud_calls_total", &["throttled"], 1.0)?;
    hetzner.state().remaining = None;

    manager.wait_for_metric(
        "node_controller_cloud_provider_taint_removal_delay_seconds_count",
        &[],
        120.0,
    )?;
    let node = kube.check("Node", "server-120", "/spec/providerID", "hcloud://120")?;
    assert_eq!(
        addresses(&node),
        "Hostname=server-120 ExternalIP=192.0.2.120 ExternalIP=2001:db8:120::1 \
         InternalIP=198.51.100.120"
    );
    let labels = [
        "instance.hetzner.cloud/provided-by",
        "topology.kubernetes.io/region",
        "topology.kubernetes.io/zone",
    ];
    assert_eq!(
        labels.map(|key| node["metadata"]["labels"][key].as_str()),
        [Some("cloud"), Some("fsn1"), None]
    );
    let calls = &hetzner.state().calls;
    assert!(
        calls.len() <= 8 && calls.last().unwrap().0.ends_with("per_page=50&page=3"),
        "{calls:?}"
    );
    assert!((calls[1].1 - calls[0].1).as_secs() >= 4, "RateLimit-Reset asks for a pause");
    Ok(())
}

#[test]
fn an_answer_that_stays_the_same_is_asked_for_less_and_less() -> Result<()> {
    let (cluster, hetzner) = (empty_cluster()?, Hetzner::start([1])?);
    let (kube, mut command) = (&cluster.kube, command(&cluster)?);
    hetzner.state().servers.insert(1, "off");
    kube.create(down("server-1", "hcloud://1"))?;
    hetzner.configure(command.arg("--node-monitor-period=10ms"));
    let manager = Manager::spawn(&mut command)?.ready()?;
    wait_for_taints(kube, "server-1", &[SHUTDOWN])?;
    let rounds = ["cloud-node-lifecycle"];
    manager.wait_for_metric("controller_runtime_reconcile_total", &rounds, 150.0)?;
    // Each pause is half of the time so far, so even a 60 s run would stay below the limit asserted
    // here.
    let calls = hetzner.state().calls.len();
    assert!(calls < 35, "{calls}");
    Ok(())
}

/// Checks the part of OpenAPI 3.0 that the description uses. Unknown fields are errors too.
fn validate(value: &Value, schema: &Value, document: &Value, path: &str) -> Result<()> {
    if value.is_null() && schema["nullable"] == true {
        return Ok(());
    }
    let referred = schema["$ref"].as_str().and_then(|reference| document.pointer(&reference[1..]));
    for part in referred.into_iter().chain(schema["allOf"].as_array().into_iter().flatten()) {
        validate(value, part, document, path)?;
    }
    let has_type = match schema["type"].as_str() {
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        _ => true,
    };
    ensure!(
        has_type && schema["enum"].as_array().is_none_or(|choices| choices.contains(value)),
        "{path} cannot be {value}"
    );
    for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        ensure!(value.get(name).is_some(), "{path} lacks {name}");
    }
    for (name, field) in
        value.as_object().into_iter().flatten().filter(|_| schema["properties"].is_object())
    {
        validate(
            field,
            schema["properties"].get(name).with_context(|| format!("{path} has no {name}"))?,
            document,
            &format!("{path}.{name}"),
        )?;
    }
    value
        .as_array()
        .into_iter()
        .flatten()
        .try_for_each(|item| validate(item, &schema["items"], document, path))
}

#[test]
#[cfg_attr(not(UPSTREAM_DATA), ignore = "needs UPSTREAM_DATA")]
fn the_stand_in_answers_as_hetzners_description_says() -> Result<()> {
    let folder = upstream("UPSTREAM_DATA")?;
    let (document, hetzner): (Value, _) = (
        serde_json::from_slice(&std::fs::read(folder.join("hcloud-openapi.json"))?)?,
        Hetzner::start(1..=60)?,
    );
    let web = tests::Web::new(&hetzner.server.url, None)?;
    let check = |route: &str, url: &str, token: &str, expected: u16| {
        let request = http::Request::get(format!("/v1{url}"))
            .header("authorization", format!("Bearer {token}"));
        let ((status, body), operation) =
            (web.send(request.body(Vec::new())?)?, &document["paths"][route]["get"]);
        assert_eq!(status, expected);
        for (name, _) in
            form_urlencoded::parse(url.split_once('?').unwrap_or_default().1.as_bytes())
        {
            assert!(
                operation["parameters"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|parameter| parameter["name"] == *name),
                "{name}"
            );
        }
        let response = &operation["responses"][if status == 200 { "200" } else { "4xx" }];
        let schema = &response["content"]["application/json"]["schema"];
        assert!(
            validate(&json!({"stray": 1}), schema, &document, url).is_err(),
            "the schema is there, and can fail"
        );
        validate(&serde_json::from_str(&body)?, schema, &document, url)
    };
    check("/servers", "/servers?sort=id:asc&per_page=50&page=1", TOKEN, 200)?;
    check("/servers", "/servers?sort=id:asc&per_page=50&page=2", TOKEN, 200)?;
    check("/servers", "/servers?name=none", TOKEN, 200)?;
    check("/servers/{id}", "/servers/1", TOKEN, 200)?;
    check("/servers/{id}", "/servers/99", TOKEN, 404)?;
    check("/networks", "/networks?name=my+net", TOKEN, 200)?;
    check("/servers", "/servers", "wrong", 401)?;
    hetzner.state().remaining = Some(0);
    check("/servers", "/servers", TOKEN, 429)
}
