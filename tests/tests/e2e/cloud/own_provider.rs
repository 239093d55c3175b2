//! A provider that is added through the public trait. Its code is in `src/own_cloud.rs`.

use std::{path::Path, sync::Arc};

use clap::Args;
use controllers::cloud_node::{
    FlagsWith, Instance, Lookup, Provider, ProviderFactory, Purpose, Query, explain_with,
};
use controllers_framework::{Explanation, Question};
use shared_informers::{ObjectKey, records::NODES};

use super::*;

#[test]
fn an_outsiders_provider_initialises_nodes_and_its_faults_delete_none() -> Result<()> {
    let cluster = empty_cluster()?;
    let (kube, set_fault) = (&cluster.kube, |fault: &str| cluster.files.write("fault", fault));
    kube.create_all(["gone-1", "lives"].map(|name| down(name, &format!("acme://{name}"))))?;
    kube.create(uninitialized_node("new", json!({})))?;
    let program = env!("CARGO_BIN_EXE_faulty-manager").as_ref();
    let manager = Manager::spawn(Manager::command_for(program, &cluster, User::Manager)?.args([
        "--controllers=cloud-node,cloud-node-lifecycle",
        "--node-monitor-period=100ms",
        "--cloud-provider=acme",
        "--acme-zone=hall-a",
        "--cloud-config",
        &set_fault("few")?,
    ]))?;
    for (fault, logged) in [
        ("few", "it gave 1 answers to 2 queries"),
        ("many", "it gave 3 answers to 2 queries"),
        ("panic", "it panicked"),
        ("hang", "it gave no answer within 300ms"),
    ] {
        set_fault(fault)?;
        eventually(logged, || {
            let log = manager.process.log();
            ensure!(log.lines().any(|line| line.contains(logged) && line.contains("keeping them")));
            Ok(())
        })?;
    }
    assert_eq!(deletions(&cluster)?, [""; 0]);

    set_fault("none")?;
    let new = wait_for_taints(kube, "new", &[])?;
    assert_eq!(new["spec"]["providerID"], "acme://new");
    assert_eq!(new["metadata"]["labels"]["topology.kubernetes.io/zone"], "hall-a");
    eventually("the one deletion", || {
        (deletions(&cluster)? == ["gone-1"]).then_some(()).context("no")
    })
}

#[test]
fn an_outsiders_providers_go_beside_the_built_in_ones_or_in_their_place() {
    #[derive(Args)]
    struct Own<const BESIDE: bool> {}

    impl<const BESIDE: bool> ProviderFactory for Own<BESIDE> {
        const NAMES: &[&str] = &["acme", "aws"];
        const KEEPS_BUILT_IN: bool = BESIDE;

        fn build(self, name: &str, _: Option<&Path>) -> Result<Arc<dyn Provider>> {
            anyhow::bail!("our own {name}")
        }
    }

    fn error<const BESIDE: bool>(name: &str) -> String {
        let build = || {
            let command = FlagsWith::<Own<BESIDE>>::augment_args(clap::Command::new("test"));
            let matches = command.try_get_matches_from(["test", "--cloud-provider", name])?;
            let flags = clap::FromArgMatches::from_arg_matches(&matches)?;
            controllers::cloud_node::build_with::<Own<BESIDE>>(flags).map(drop)
        };
        build().unwrap_err().to_string()
    }

    assert_eq!(["acme", "aws"].map(error::<true>), ["our own acme", "our own aws"]);
    assert!(error::<true>("static").contains("needs an inventory"));
    assert!(error::<false>("static").contains("[possible values: acme, aws]"));
}

#[test]
fn an_outsiders_provider_is_asked_for_an_explanation() -> Result<()> {
    #[derive(Args)]
    struct Asleep {}

    impl ProviderFactory for Asleep {
        const NAMES: &[&str] = &["asleep"];

        fn build(self, _: &str, _: Option<&Path>) -> Result<Arc<dyn Provider>> {
            Ok(Arc::new(self))
        }
    }

    #[async_trait::async_trait]
    impl Provider for Asleep {
        async fn look_up(&self, queries: &[Query], _: Purpose) -> Vec<Lookup> {
            vec![Lookup::Stopped(Instance::new("asleep://n")); queries.len()]
        }
    }

    let (cluster, mut answer) = (empty_cluster()?, Explanation::default());
    cluster.kube.create(down("n", "asleep://n"))?;
    let command = FlagsWith::<Asleep>::augment_args(clap::Command::new("test"));
    let matches = command.try_get_matches_from(["test", "--cloud-provider=asleep"])?;
    let flags = clap::FromArgMatches::from_arg_matches(&matches)?;
    tests::runtime().block_on(async {
        let question = Question::read(cluster.kube.api(), NODES.resource, ObjectKey::cluster("n"));
        explain_with::<Asleep>(flags, &question.await?.context("no Node")?, &mut answer).await
    })?;
    let reasons = Vec::from_iter(answer.findings().iter().map(|finding| &finding.reason));
    assert_eq!(reasons, ["NodeDown", "InstanceStopped"]);
    Ok(())
}
