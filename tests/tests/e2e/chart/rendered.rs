//! Tests the output of `helm template` for different values.

use std::collections::BTreeSet;

use super::*;

const BATCH: [&str; 7] =
    ["job", "queue", "gc", "cronjob", "jobflow", "jobtemplate", "colocation-config"];

#[test]
fn roles_and_webhooks_are_exactly_what_the_controllers_declare() -> Result<()> {
    let files = Scratch::new()?;
    let cloud = |node, lifecycle| {
        merged(
            only(""),
            json!({
                "cloud": {
                    "provider": "static",
                    "node": {"enabled": node},
                    "lifecycle": {"enabled": lifecycle},
                },
            }),
        )
    };
    let variations = [
        json!({}),
        json!({"dryRun": true}),
        json!({"volcano": {"enabled": true}, "dryRun": true}),
        json!({"volcano": null}),
        json!({"podgroup": {"ownerKinds": ["jobsets.jobset.x-k8s.io", "cronjobs.batch"]}}),
        json!({"poolCoordinator": {"keepEndpointsReady": true}}),
        json!({
            "leaderElection": {"resourceName": "one"},
            "nodepoolLabel": {"managementNamespace": "clusters"},
        }),
        json!({"webhooks": {"certManager": {"enabled": true}}}),
        json!({
            "webhooks": {"enabled": false},
            "hypernode": {"discovery": [], "existingConfigMap": "volcano-system/c"},
        }),
    ];
    let alone = ["podgroup", "hypernode", "poolCoordinator", "nodepoolLabel"]
        .map(only)
        .into_iter()
        .chain([cloud(true, false), cloud(false, true)])
        .chain(BATCH.map(|name| {
            let others = Vec::from_iter(BATCH.into_iter().filter(|other| *other != name));
            merged(only(""), json!({"volcano": {"enabled": true, "except": others}}))
        }));
    for values in alone.chain(variations.map(|variation| merged(everything(), variation))) {
        let objects = render(&files, &values)?;
        let of_kind = |end: &'static str| {
            objects.iter().filter(move |object| object["kind"].as_str().unwrap().ends_with(end))
        };
        let config_map =
            of_kind("ConfigMap").find(|object| name_of(object).ends_with("-files")).unwrap();
        let arguments = arguments(of_kind("Deployment").next().unwrap(), config_map, &files)?;
        let account = name_of(of_kind("ServiceAccount").next().unwrap());
        let printed = manifests::print(manager_command()?.args(&arguments), account)?;
        assert_eq!(manifests::essence(&printed), manifests::essence(&objects), "{values}");
        let declared: Value = serde_json::from_str(&output(
            manager_command()?.args(arguments).arg("--print-requirements"),
        )?)?;

        let (mut permissions, mut webhooks) = (BTreeSet::new(), BTreeSet::new());
        for (role, rule) in
            of_kind("Role").flat_map(|role| items(&role["rules"]).map(move |rule| (role, rule)))
        {
            let names = rule.get("resourceNames").cloned().unwrap_or(json!([null]));
            for (resource, verb) in items(&rule["resources"])
                .flat_map(|resource| items(&rule["verbs"]).map(move |verb| (resource, verb)))
            {
                let (namespace, group) = (&role["metadata"]["namespace"], &rule["apiGroups"][0]);
                let permission = |name| {
                    json!({
                        "namespace": namespace,
                        "group": group,
                        "resource": resource,
                        "name": name,
                        "verb": verb,
                    })
                    .to_string()
                };
                permissions.extend(items(&names).map(permission));
            }
        }
        for configuration in of_kind("WebhookConfiguration") {
            webhooks.extend(items(&configuration["webhooks"]).map(|webhook| {
                let (rule, mutating) =
                    (&webhook["rules"][0], configuration["kind"] == "MutatingWebhookConfiguration");
                let path = &webhook["clientConfig"]["service"]["path"];
                json!({
                    "path": path,
                    "mutating": mutating,
                    "group": rule["apiGroups"][0],
                    "resource": rule["resources"][0],
                    "operations": rule["operations"],
                })
                .to_string()
            }));
        }
        assert_eq!(
            permissions,
            items(&declared["permissions"]).map(Value::to_string).collect(),
            "{values}"
        );
        assert_eq!(
            webhooks,
            items(&declared["webhooks"]).map(Value::to_string).collect(),
            "{values}"
        );
    }
    Ok(())
}

#[test]
fn options_reach_the_objects_and_mistakes_are_refused() -> Result<()> {
    let files = Scratch::new()?;
    let ufm = json!({
        "source": "ufm",
        "enabled": true,
        "credentials": {"secretRef": {"name": "ufm", "namespace": "fabric"}},
    });
    let objects = render(
        &files,
        &json!({
            "hostNetwork": true,
            "apiServer": {"host": "192.0.2.1"},
            "hypernode": {"discovery": [ufm], "topologyFile": " {{ odd }}\r\n\ttext"},
            "cloud": {"provider": "hetzner", "credentialsSecret": "hcloud"},
            "nodepoolLabel": {"managementKubeconfigSecret": "management"},
            "metrics": {"serviceMonitor": true, "alerts": true, "dashboard": true},
        }),
    )?;
    let has = |kind: &str, pointer: &str, value: Value| {
        objects
            .iter()
            .any(|object| object["kind"] == kind && object.pointer(pointer) == Some(&value))
    };
    assert!(has("Deployment", "/spec/strategy/rollingUpdate/maxSurge", json!(0)));
    assert!(has("Deployment", "/spec/template/spec/containers/0/env/0/value", json!("192.0.2.1")));
    assert!(has(
        "Deployment",
        "/spec/template/spec/containers/0/envFrom/0/secretRef/name",
        json!("hcloud")
    ));
    assert!(has(
        "Deployment",
        "/spec/template/spec/volumes/1/secret/secretName",
        json!("management")
    ));
    assert!(has(
        "Role",
        "/rules",
        json!([{
            "apiGroups": [""],
            "resources": ["secrets"],
            "resourceNames": ["ufm"],
            "verbs": ["get"],
        }])
    ));
    assert!(has("Deployment", "/spec/template/spec/terminationGracePeriodSeconds", json!(40)));
    assert!(has("ConfigMap", "/data/topology", json!(" {{ odd }}\r\n\ttext")));
    assert!(has("ConfigMap", "/metadata/labels/grafana_dashboard", json!("1")));
    assert!(has("PrometheusRule", "/spec/groups/0/name", json!("controller-manager")));
    assert!(has("ServiceMonitor", "/spec/endpoints/0/port", json!("metrics")));

    for (values, expected) in [
        (json!({"podGroup": {}}), "podGroup"),
        (json!({"cloud": {"provider": "gce"}}), "/cloud/provider"),
        (only(""), "no controller is enabled"),
        (merged(everything(), json!({"hypernode": {"existingConfigMap": "a/b"}})), "not both"),
    ] {
        let error = render(&files, &values).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}

#[test]
fn the_schema_refuses_the_entries_that_the_manager_refuses_and_no_others() -> Result<()> {
    let files = Scratch::new()?;
    let address = |kind, address: Value| json!({"addresses": [{"type": kind, "address": address}]});
    let render_with = |provider, entries: &[Value]| {
        render(&files, &json!({"cloud": {"provider": provider, "instances": entries}}))
    };
    let read = |inventory: &str| {
        output(manager_command()?.args([
            "--controllers=cloud-node",
            "--cloud-provider=static",
            "--print-requirements",
            "--cloud-config",
            inventory,
        ]))
    };

    let good = [
        json!({"name": 7, "providerID": 5, "zone": true, "region": 1.5, "instanceType": null}),
        json!({"name": "a.b-c", "providerID": "", "zone": "", "region": "A_b.c", "state": null}),
        json!({"name": "b", "addresses": null, "labels": null, "state": "terminated"}),
        json!({"name": "c", "labels": {"a.io/B_c": "", "n": 1, "k8s.io/on": true}}),
        json!({"name": "d", "state": {"stopped": null}, "addresses": [
            {"type": "InternalIP", "address": "192.0.2.1", "note": "eth0"},
            {"type": "ExternalIP", "address": "2001:DB8::1"},
            {"type": "InternalIP", "address": "::ffff:192.0.2.1"},
            {"type": "Hostname", "address": 5},
        ]}),
    ];
    let objects = render_with("static", &good)?;
    let text = objects.iter().find_map(|object| object["data"]["inventory.yaml"].as_str());
    read(&files.write("good", text.unwrap())?)?;

    let bad = [
        (json!({"adresses": []}), "adresses"),
        (json!({"providerId": "x"}), "providerId"),
        (json!({"name": "Edge_1"}), "/name"),
        (json!({"zone": "hall a"}), "/zone"),
        (json!({"region": ["berlin"]}), "/region"),
        (json!({"instanceType": "x".repeat(64)}), "/instanceType"),
        (json!({"state": "Running"}), "/state"),
        (json!({"labels": ["a=b"]}), "/labels"),
        (json!({"labels": {"a b": "c"}}), "a b"),
        (json!({"labels": {"a": "b/c"}}), "/labels/a"),
        (json!({"labels": {"a": null}}), "/labels/a"),
        (json!({"addresses": ["192.0.2.1"]}), "/addresses/0"),
        (json!({"addresses": [{"type": "InternalIP", "adress": "192.0.2.1"}]}), "/addresses/0"),
        (address("IP", json!("192.0.2.1")), "/addresses/0/type"),
        (address("InternalIP", json!("192.0.2.1/24")), "/addresses/0/address"),
        (address("InternalIP", json!("192.0.2.256")), "/addresses/0/address"),
        (address("Hostname", json!("")), "/addresses/0/address"),
    ]
    .map(|(mut entry, place)| {
        entry.as_object_mut().unwrap().entry("name").or_insert("a".into());
        (entry, place)
    });
    // The manager waits before it reads a newly written file, so write all files first.
    for (number, (entry, _)) in bad.iter().enumerate() {
        files.write(&format!("bad-{number}"), json!({"instances": [entry]}).to_string())?;
    }
    for (number, (entry, place)) in bad.iter().enumerate() {
        let error = render_with("static", std::slice::from_ref(entry)).err();
        let error = error.with_context(|| format!("Helm accepts {entry}"))?.to_string();
        assert!(error.contains("schema") && error.contains(place), "{entry}: {error}");
        let error = read(&files.path(&format!("bad-{number}"))).unwrap_err().to_string();
        assert!(error.contains("cannot use the inventory"), "{entry}: {error}");
    }
    // Other providers do not read the instances, so the schema does not check them.
    render_with("hetzner", &[bad[0].0.clone()]).map(drop)
}
