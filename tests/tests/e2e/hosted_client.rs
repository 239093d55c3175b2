//! Tests that the clients given to a controller respect its Lease, the rate limit and a dry run.

use std::{num::NonZeroU32, time::Duration};

use controllers_framework::{Controller, Initializer, LeaseGuard, Runtime, Setup, Writer};
use futures::future::BoxFuture;
use http::{Method, Request, Response};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    api::{Api, DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions},
    client::Body,
};
use prometheus::{Registry, TextEncoder};
use shared_informers::{InformerFactory, Interceptor};
use tests::{metric_sum, runtime};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use crate::support::*;

struct Term {
    writer: Writer,
    pods: Api<Pod>,
    registry: Registry,
    _tasks: JoinSet<()>,
}

impl Term {
    fn new(api: &shared_informers::Api, guard: LeaseGuard, dry_run: bool) -> Result<Self> {
        let _inside = runtime().enter();
        let (registry, mut tasks) = (Registry::new(), JoinSet::new());
        let informers = InformerFactory::new(api.clone()).start(&mut tasks)?;
        let runtime = Runtime::start(api.clone(), informers, &registry, dry_run, &mut tasks)?;
        let writer = runtime.context("hosted", guard).writer;
        Ok(Self {
            pods: Api::namespaced(writer.client(), "default"),
            writer,
            registry,
            _tasks: tasks,
        })
    }

    fn changes(&self, verb: &str) -> Result<f64> {
        let text = TextEncoder::new().encode_to_string(&self.registry.gather())?;
        Ok(metric_sum(&text, "controller_manager_changes_total", &[verb]).unwrap_or(0.0))
    }

    async fn delete_by_path(&self, name: &str) -> Result<()> {
        // An interceptor that the controller adds must not replace the one that gates writes.
        struct PassOn;
        impl Interceptor for PassOn {
            fn intercept(
                &self,
                request: Request<Body>,
                next: shared_informers::Api,
            ) -> BoxFuture<'_, kube::Result<Response<Body>>> {
                Box::pin(async move { next.execute(request).await })
            }
        }
        let (path, api) = (Kube::path("Pod", name)?, self.writer.api().with_interceptor(PassOn));
        api.send(Method::DELETE, &path, "application/json", Vec::new()).await?;
        Ok(())
    }
}

fn typed(name: &str) -> Result<Pod> {
    Ok(serde_json::from_value(pod(name, json!({"apiVersion": "v1"})))?)
}

fn code<T>(result: kube::Result<T>) -> Option<u16> {
    if let Err(kube::Error::Api(status)) = result { Some(status.code) } else { None }
}

#[test]
fn no_write_is_sent_once_the_lease_is_lost_even_if_it_waited_for_the_rate_limit() -> Result<()> {
    let cluster = empty_cluster()?;
    let (api, guard) = (cluster.client(User::Manager)?, LeaseGuard::unlimited());
    let term = Term::new(api.api(), guard.clone(), false)?;
    let limited = |period| api.api().with_rate_limit(period, NonZeroU32::MIN);
    let stuck = Term::new(&limited(Duration::from_secs(3600)), guard.clone(), false)?;
    let slow = Term::new(&limited(Duration::from_secs(1)), guard.clone(), false)?;
    runtime().block_on(async {
        term.pods.create(&PostParams::default(), &typed("a")?).await?;
        stuck.pods.get("a").await?;
        timeout(Duration::from_millis(300), stuck.pods.get("a")).await.unwrap_err();

        guard.set_deadline(Instant::now() + Duration::from_millis(500));
        slow.pods.get("a").await?;
        let late = slow.pods.delete("a", &DeleteParams::default()).await.unwrap_err();
        assert!(late.to_string().contains("no longer leads"), "{late}");
        assert!(
            term.delete_by_path("a").await.unwrap_err().to_string().contains("no longer leads")
        );
        anyhow::Ok(term.pods.get("a").await?)
    })?;
    assert_eq!((term.changes("create")?, term.changes("delete")?), (1.0, 0.0));
    eventually("the audit log", || {
        ensure!(cluster.writes()? == ["create pods a"], "{:?}", cluster.writes());
        Ok(())
    })
}

#[test]
fn a_dry_run_answers_each_kind_of_write_as_the_api_server_would() -> Result<()> {
    let cluster = empty_cluster()?;
    let term = Term::new(cluster.client(User::Manager)?.api(), LeaseGuard::unlimited(), true)?;
    let stored = cluster.kube.create(pod("a", labelled(json!({"team": "red"}))))?;
    let (pods, post, apply) = (&term.pods, PostParams::default(), PatchParams::apply("test"));
    let (plain, delete) = (PatchParams::default(), DeleteParams::default());
    let team = |pod: Pod| pod.metadata.labels.unwrap_or_default().remove("team");
    let to_blue = labelled(json!({"team": "blue"}));
    runtime().block_on(async {
        assert_eq!(code(pods.create(&post, &typed("a")?).await), Some(409));
        assert_eq!(code(pods.patch("none", &plain, &Patch::Merge(&to_blue)).await), Some(404));
        assert_eq!(code(pods.delete("none", &delete).await), Some(404));
        assert_eq!(code(pods.evict("none", &EvictParams::default()).await), Some(404));
        let wrong = json!([{"op": "test", "path": "/metadata/name", "value": "b"}]);
        let wrong = Patch::<()>::Json(serde_json::from_value(wrong)?);
        assert_eq!(code(pods.patch("a", &plain, &wrong).await), Some(422));
        pods.patch("a", &apply, &Patch::Apply(typed("a")?)).await?;
        pods.replace("a", &post, &pods.get("a").await?).await?;
        assert_eq!(term.changes("")?, 0.0, "none of these would change anything");

        let mut unnamed = typed("")?;
        (unnamed.metadata.name, unnamed.metadata.generate_name) = (None, Some("web-".into()));
        let created = pods.create(&post, &unnamed).await?.metadata;
        assert_eq!((created.name.as_deref(), created.uid.is_some()), (Some("web-xxxxx"), true));
        pods.create(&post, &unnamed).await?;
        pods.patch("b", &apply, &Patch::Apply(typed("b")?)).await?;
        pods.evict("a", &EvictParams::default()).await?;
        let patched = pods.patch("a", &plain, &Patch::Merge(&to_blue)).await?;
        assert_eq!((patched.spec.is_some(), team(patched)), (true, Some("blue".into())));
        let failed = Patch::Merge(json!({"status": {"phase": "Failed"}}));
        pods.patch_status("a", &plain, &failed).await?;
        pods.delete_collection(&delete, &Default::default()).await?;
        term.delete_by_path("a").await
    })?;
    let counts = ["create", "patch", "delete"].map(|verb| term.changes(verb).unwrap());
    assert_eq!(counts, [4.0, 2.0, 2.0]);
    assert!(cluster.requests()?.iter().all(|request| !request.is_write()));
    assert_eq!(
        cluster.kube.list("Pod")?,
        [merged(stored, json!({"kind": null, "apiVersion": null}))]
    );
    Ok(())
}

#[test]
fn a_dry_run_checks_preconditions_and_replaces_only_what_the_api_server_would() -> Result<()> {
    let cluster = empty_cluster()?;
    let term = Term::new(cluster.client(User::Manager)?.api(), LeaseGuard::unlimited(), true)?;
    cluster.kube.create(pod("a", json!({})))?;
    let (pods, post) = (&term.pods, PostParams::default());
    let only =
        |uid| DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
    runtime().block_on(async {
        let mut pod = pods.get("a").await?;
        pod.metadata.managed_fields = None;
        pods.replace("a", &post, &pod).await?;
        pod.spec = None;
        assert!(pods.replace_status("a", &post, &pod).await?.spec.is_some());
        assert_eq!(term.changes("")?, 0.0, "neither would change anything");

        let mut outdated = pod.clone();
        outdated.metadata.resource_version = Some("1".into());
        assert_eq!(code(pods.replace_status("a", &post, &outdated).await), Some(409));
        let outdated = Patch::Merge(outdated);
        assert_eq!(code(pods.patch("a", &PatchParams::default(), &outdated).await), Some(409));
        assert_eq!(code(pods.delete("a", &only(Some("another".into()))).await), Some(409));
        assert_eq!(term.changes("")?, 0.0, "these would be refused");

        pod.status.get_or_insert_default().phase = Some("Failed".into());
        assert_eq!(pods.replace_status("a", &post, &pod).await?.status, pod.status);
        pods.delete("a", &only(pod.metadata.uid)).await?;
        assert_eq!((term.changes("update")?, term.changes("delete")?), (1.0, 1.0));
        Ok(())
    })
}

#[test]
fn the_client_that_every_replica_gets_at_setup_only_reads() -> Result<()> {
    struct KeepsTheClient(Option<kube::Client>);

    #[async_trait::async_trait]
    impl Controller for KeepsTheClient {
        fn name(&self) -> &'static str {
            "keeper"
        }

        fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()> {
            self.0 = Some(setup.api().kube_client());
            Ok(())
        }

        async fn run(&self, _: controllers_framework::Context) -> Result<()> {
            Ok(())
        }
    }

    let cluster = empty_cluster()?;
    cluster.kube.create(pod("a", json!({})))?;
    runtime().block_on(async {
        let mut controller = KeepsTheClient(None);
        Initializer::new(cluster.kube.api().clone(), &Registry::new(), false)?
            .initialize(&mut controller)?;
        let pods = Api::<Pod>::namespaced(controller.0.unwrap(), "default");
        let refusal = pods.delete("a", &DeleteParams::default()).await.unwrap_err();
        assert!(refusal.to_string().contains("only reads"), "{refusal}");
        assert_eq!(pods.get("a").await?.metadata.deletion_timestamp, None);
        Ok(())
    })
}
