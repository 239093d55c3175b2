//! Compares what `plan` predicts for each kind of change with what the API server really stores.

use std::{sync::Arc, time::Duration};

use controllers_framework::{
    Change, Context, Controller, Initializer, LeaseGuard, Pass, PassReport, Plan, Runnable,
    Runtime, controller,
};
use kube::api::{Patch, PatchParams};
use shared_informers::{ObjectKey, Resource, records::PODS};
use tests::runtime;
use tokio::task::JoinSet;

use crate::support::*;

const SECRETS: Resource = Resource::new("", "v1", "Secret", "secrets");

type Work = Arc<dyn Fn() -> Plan + Send + Sync>;

/// A third-party controller that has no work queue, and also writes with a kube-rs client.
struct Plain(Work);

impl Runnable for Plain {
    async fn run(&self, context: Context) -> Result<()> {
        context.writer.apply((self.0)()).await?;
        let secrets = kube::Api::<k8s_openapi::api::core::v1::Secret>::namespaced(
            context.writer.client(),
            "default",
        );
        // "hunter3"
        let patch = Patch::Merge(json!({"data": {"password": "aHVudGVyMw=="}}));
        secrets.patch("login", &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

/// Runs the controller in a `plan` pass, and then runs it again with real writes.
fn plan_then_apply(
    cluster: &ControlPlane,
    work: impl Fn() -> Plan + Send + Sync + 'static,
) -> Result<PassReport> {
    let (api, registry) =
        (cluster.client(User::Manager)?.api().clone(), prometheus::Registry::new());
    let mut plain = controller("plain", |_| Ok(Plain(Arc::new(work))));
    runtime().block_on(async {
        let (mut initializer, mut tasks) =
            (Initializer::new(api.clone(), &registry, false)?, JoinSet::new());
        initializer.initialize(&mut plain)?;
        let shared =
            Runtime::start(api, initializer.start(&mut tasks)?.0, &registry, false, &mut tasks)?;
        let pass = Pass::new(None);
        pass.run(&plain, &shared, Duration::MAX).await?;
        plain.run(shared.context("plain", LeaseGuard::unlimited())).await?;
        Ok(pass.take_report())
    })
}

fn fields(report: &PassReport) -> Vec<String> {
    report.changes.iter().flat_map(|it| &it.fields).map(ToString::to_string).collect()
}

#[test]
fn each_kind_of_change_shows_its_fields_and_a_secret_shows_no_value() -> Result<()> {
    let cluster = empty_cluster()?;
    let kube = &cluster.kube;
    kube.create(json!({"kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": "hunter2"}}))?;
    let template = |labels: Value, containers: Value| {
        pod(
            "a",
            json!({"apiVersion": "v1", "metadata": {"namespace": "default", "labels": labels}, "spec": {"containers": containers}}),
        )
    };
    let main =
        |image: &str| json!([{"name": "main", "image": image, "ports": [{"containerPort": 80}]}]);
    let apply = |object: Value| {
        plan_then_apply(&cluster, move || {
            Plan::of([Change::apply(PODS.resource, &object, "r").unwrap()])
        })
    };
    let of_pod = |change: fn(&shared_informers::Meta) -> Change| {
        let meta = PODS.decode(kube.get("Pod", "a")?.to_string().as_bytes())?.meta;
        plan_then_apply(&cluster, move || Plan::of([change(&meta)])).map(|report| fields(&report))
    };

    let first = apply(template(json!({"kept": "1", "dropped": "1"}), main("old")))?;
    assert_eq!(Vec::from_iter(first.changes.iter().map(|it| it.verb)), ["create", "patch"]);
    assert_eq!(fields(&first).last().unwrap(), r#"data.password: "(hidden)" -> "(hidden)""#);
    kube.patch("Pod", "a", labelled(json!({"theirs": "1"})))?;
    // Defaulted fields and fields of other writers are not reported as changes.
    assert_eq!(
        apply(template(json!({"kept": "1", "dropped": "1"}), main("old")))?.changes.len(),
        0
    );
    assert_eq!(
        fields(&apply(template(json!({"kept": "1"}), main("new")))?),
        [
            r#"metadata.labels.dropped: "1" -> (none)"#,
            r#"spec.containers[name="main"].image: "old" -> "new""#
        ]
    );
    kube.check("Pod", "a", "/metadata/labels", json!({"kept": "1", "theirs": "1"}))?;

    let conditions = ["A", "B"].map(|name| json!({"type": name, "status": "True"}));
    kube.patch_status("Pod", "a", json!({"conditions": conditions}))?;
    assert_eq!(
        of_pod(|pod| Change::patch_condition(pod, json!({"type": "B", "status": "False"}), "r"))?,
        [r#"status.conditions[type="B"].status: "True" -> "False""#]
    );
    assert_eq!(
        of_pod(|pod| Change::add_finalizer(pod, "example.com/f", "r"))?,
        [r#"metadata.finalizers: (none) -> ["example.com/f"]"#]
    );
    assert_eq!(of_pod(|pod| Change::add_finalizer(pod, "example.com/f", "r"))?, [""; 0]);
    assert_eq!(
        of_pod(|pod| Change::remove_finalizer(pod, "example.com/f", "r"))?,
        [r#"metadata.finalizers: ["example.com/f"] -> []"#]
    );

    let secret =
        json!({"metadata": {"annotations": {"copy": "hunter2"}}, "stringData": {"key": "hunter2"}});
    let create = move || {
        Plan::of([Change::create(&SECRETS, ObjectKey::new("default", "new"), secret.clone(), "r")])
    };
    let report = plan_then_apply(&cluster, create)?;
    assert_eq!(report.changes[0].fields.len(), 2);
    assert!(!json!(report.changes).to_string().contains("hunter2"));
    Ok(())
}
