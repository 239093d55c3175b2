//! Tests the values that control the pods' placement, names and labels.

use super::*;

const SELECTOR: &str =
    r#"{"app.kubernetes.io/instance":"r","app.kubernetes.io/name":"controller-manager"}"#;

fn digest() -> String {
    format!("sha256:{}", "0f".repeat(32))
}

/// Returns values that an operator might set. Some strings would parse as a boolean or a number if
/// the chart did not quote them.
pub fn of_an_operator() -> Value {
    json!({
        "commonLabels": {"team": "no", "cost": "0123", "tier": "common"},
        "podLabels": {"tier": "", "example.com/mesh": "1e3"},
        "image": {"digest": digest()},
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["192.0.2.53"]},
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"},
            {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}},
        ],
    })
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

fn pod_spec(values: &Value) -> Result<Value> {
    Ok(of_kind(&render(&Scratch::new()?, values)?, "Deployment")["spec"]["template"]["spec"]
        .clone())
}

/// Removes the values that the first release lacked, as `--reuse-values` would. Helm treats a null
/// value as absent.
fn as_reused_from_the_first_release(mut values: Value) -> Value {
    for newer in [
        "fullnameOverride",
        "commonLabels",
        "podLabels",
        "dnsPolicy",
        "dnsConfig",
        "topologySpreadConstraints",
        "serviceAccount",
        "terminationGracePeriodSeconds",
        "volcano",
        "image.digest",
        "podgroup.ownerKinds",
        "cloud.bootstrapTolerations",
        "poolCoordinator.keepEndpointsReady",
    ] {
        *newer.split('.').fold(&mut values, |value, key| &mut value[key]) = Value::Null;
    }
    values
}

#[test]
fn an_operators_values_reach_every_object_and_no_selector() -> Result<()> {
    let rest = json!({
        "fullnameOverride": "null",
        "serviceAccount": {"create": false, "name": "007"},
        "metrics": {"serviceMonitor": true, "alerts": true, "dashboard": true, "labels": {"tier": "x"}},
        "webhooks": {"certManager": {"enabled": true}},
    });
    let objects = render(&Scratch::new()?, &merged(of_an_operator(), rest))?;
    for object in &objects {
        let (kind, labels) = (object["kind"].as_str().unwrap(), &object["metadata"]["labels"]);
        let tier =
            if ["ServiceMonitor", "PrometheusRule"].contains(&kind) { "x" } else { "common" };
        assert_eq!(
            ["team", "cost", "tier"].map(|key| &labels[key]),
            ["no", "0123", tier],
            "{kind}"
        );
        assert!(name_of(object).starts_with("null") && kind != "ServiceAccount", "{object}");
        assert!(items(&object["subjects"]).all(|subject| subject["name"] == "007"), "{object}");
        for webhook in items(&object["webhooks"]) {
            assert_eq!(webhook["clientConfig"]["service"]["name"], "null");
        }
    }
    let condition = &of_kind(&objects, "ValidatingWebhookConfiguration")["webhooks"][0];
    assert_eq!(
        condition["matchConditions"][0]["expression"],
        "request.userInfo.username != 'system:serviceaccount:default:007'"
    );

    let deployment = &of_kind(&objects, "Deployment")["spec"];
    let (labels, pod) =
        (&deployment["template"]["metadata"]["labels"], &deployment["template"]["spec"]);
    assert_eq!(["team", "tier", "example.com/mesh"].map(|key| &labels[key]), ["no", "", "1e3"]);
    let own: Value = serde_json::from_str(SELECTOR)?;
    for selector in [
        &deployment["selector"]["matchLabels"],
        &of_kind(&objects, "Service")["spec"]["selector"],
        &of_kind(&objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"],
        &pod["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"],
    ] {
        assert_eq!(selector, &own);
    }
    assert_eq!(pod["topologySpreadConstraints"][1]["labelSelector"], json!({}));
    assert_eq!([&pod["serviceAccountName"], &pod["dnsPolicy"]], ["007", "None"]);
    assert_eq!(pod["automountServiceAccountToken"], true);
    assert_eq!(pod["containers"][0]["image"], format!("controller-manager@{}", digest()));
    let tagged = pod_spec(&json!({"image": {"tag": "v1", "digest": digest()}}))?;
    assert_eq!(tagged["containers"][0]["image"], format!("controller-manager:v1@{}", digest()));
    Ok(())
}

#[test]
fn with_a_cloud_provider_the_pod_can_start_before_any_node_is_initialised() -> Result<()> {
    let tolerates = |pod: &Value, key: &str, effect: &str| {
        let taint = shared_informers::records::Taint::new(key, "true", effect);
        items(&pod["tolerations"]).any(|toleration| {
            serde_json::from_value::<shared_informers::records::Toleration>(toleration.clone())
                .is_ok_and(|it| it.matches(&taint) && it.toleration_seconds.is_none())
        })
    };
    let own = json!([{"key": "own", "operator": "Exists"}]);
    let cloud = json!({"cloud": {"provider": "hetzner"}, "tolerations": own});
    let pod = pod_spec(&as_reused_from_the_first_release(cloud.clone()))?;
    assert_eq!(pod["dnsPolicy"], "Default");
    for (key, effect) in [
        ("own", "NoSchedule"),
        (UNINITIALIZED, "NoSchedule"),
        ("node-role.kubernetes.io/control-plane", "NoSchedule"),
        ("node-role.kubernetes.io/master", "NoSchedule"),
        ("node.kubernetes.io/network-unavailable", "NoSchedule"),
        ("node.kubernetes.io/not-ready", "NoSchedule"),
        ("CriticalAddonsOnly", "NoExecute"),
    ] {
        assert!(tolerates(&pod, key, effect), "{key}:{effect}");
    }
    for key in ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"] {
        assert!(!tolerates(&pod, key, "NoExecute"), "it leaves a node that is {key} in the end");
    }
    let inventory = json!({"cloud": {"provider": "static", "instances": [{"name": "a"}]}});
    assert_eq!(pod_spec(&inventory)?["dnsPolicy"], Value::Null);

    let opposite = json!({"cloud": {"bootstrapTolerations": false}, "dnsPolicy": "ClusterFirst"});
    let pod = pod_spec(&merged(cloud, opposite))?;
    assert_eq!((&pod["tolerations"], &pod["dnsPolicy"]), (&own, &json!("ClusterFirst")));
    let pod = pod_spec(&json!({"tolerations": own}))?;
    assert_eq!((&pod["tolerations"], &pod["dnsPolicy"]), (&own, &Value::Null));
    assert_eq!(pod_spec(&json!({"hostNetwork": true}))?["dnsPolicy"], "Default");
    Ok(())
}

#[test]
fn values_that_an_upgrade_lacks_are_taken_for_their_defaults() -> Result<()> {
    let files = Scratch::new()?;
    let objects = render(&files, &as_reused_from_the_first_release(everything()))?;
    assert_eq!(objects, render(&files, &everything())?);
    assert_eq!(name_of(of_kind(&objects, "ServiceAccount")), "r-controller-manager");
    Ok(())
}

#[test]
fn a_value_that_could_not_work_is_refused_with_its_name() -> Result<()> {
    let files = Scratch::new()?;
    let existing = json!({"create": false, "name": "a"});
    for (values, expected) in [
        (json!({"podLabels": {"app.kubernetes.io/name": "x"}}), "podLabels cannot set app.k"),
        (json!({"commonLabels": {"app.kubernetes.io/instance": "x"}}), "commonLabels cannot set"),
        (json!({"commonLabels": {"a": "b\nc: d"}}), "/commonLabels/a"),
        (json!({"podLabels": {"a": true}}), "/podLabels/a"),
        (json!({"podLabels": {"a: b": "c"}}), "a: b"),
        (json!({"fullnameOverride": "a: b"}), "/fullnameOverride"),
        (json!({"fullnameOverride": "a".repeat(51)}), "/fullnameOverride"),
        (json!({"image": {"digest": "0f".repeat(32)}}), "/image/digest"),
        (json!({"dnsPolicy": "default"}), "/dnsPolicy"),
        (json!({"dnsPolicy": "None"}), "needs dnsConfig.nameservers"),
        (json!({"topologySpreadConstraints": [{"maxSkew": 1}]}), "topologyKey"),
        (json!({"serviceAccount": {"name": "a' || true"}}), "/serviceAccount/name"),
        (json!({"serviceAccount": {"create": false}}), "needs serviceAccount.name"),
        (
            json!({"serviceAccount": existing, "serviceAccountAnnotations": {"a": "b"}}),
            "annotate it",
        ),
        (json!({"podgroup": {"schedulerNames": ["a\n--dry-run"]}}), "/podgroup/schedulerNames/0"),
        (json!({"podgroup": {"ownerKinds": ["Workflow"]}}), "/podgroup/ownerKinds/0"),
        (json!({"podgroup": {"ownerKinds": ["jobs.batch"]}}), "/podgroup/ownerKinds/0"),
        (
            json!({"podgroup": {"ownerKinds": ["a.b"], "inheritOwnerAnnotations": false}}),
            "podgroup.ownerKinds needs",
        ),
        (json!({"metrics": {"port": 9443}}), "must differ"),
        (
            json!({"poolCoordinator": {"keepEndpointsReady": true}, "webhooks": {"enabled": false}}),
            "needs webhooks.enabled",
        ),
    ] {
        let error =
            render(&files, &values).err().with_context(|| format!("Helm accepts {values}"))?;
        assert!(error.to_string().contains(expected), "{values}: {error}");
    }
    Ok(())
}
