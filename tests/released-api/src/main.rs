//! A program as it was written against release 25251a3. Never adapt it to a later release.
//!
//! Its controller notes on each pod what it can read of it, once from the released record and once
//! from a record of its own.
#![allow(deprecated)]

mod items;

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use controller_manager::Module;
use controllers::{Built, Change, Context, Controller, Plan, Setup};
use serde::Deserialize;
use serde_json::{Value, json};
use shared_informers::{
    DecodeError, Decoder, Kind, Meta, Metadata, ObjectKey, Pairs, Record, Store,
    records::{PODS, Pod},
};

const OWN_PODS: Kind<OwnPod> = Kind::new(PODS.resource);
const SEEN: &str = "example.com/seen";

#[derive(PartialEq)]
struct OwnPod {
    meta: Meta,
    labels: Pairs,
    seen: Option<String>,
}

impl Record for OwnPod {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
        }
        let Wire { metadata } = serde_json::from_slice(json)?;
        Ok(Self {
            meta: decoder.meta(&metadata),
            labels: decoder.pairs(&metadata.labels, |key| key == "team"),
            seen: metadata.annotations.get(SEEN).cloned(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[derive(clap::Args)]
struct Flags {}

#[derive(Default)]
struct Reporter {
    stores: Option<(Store<Pod>, Store<OwnPod>)>,
}

#[async_trait]
impl Controller for Reporter {
    fn name(&self) -> &'static str {
        "reporter"
    }

    fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()> {
        setup.permit(PODS.resource, &["patch"]);
        self.stores = Some((setup.store(PODS), setup.store(OWN_PODS)));
        Ok(())
    }

    async fn run(&self, context: Context) -> Result<()> {
        let (pods, own_pods) = self.stores.as_ref().context("not initialized")?;
        let queue = context.queue();
        let _subscriptions = [
            queue.follow(pods, |update| [update.key.clone()]),
            queue.follow(own_pods, |update| [update.key.clone()]),
        ];
        let reconcile = |key: ObjectKey| {
            let mut plan = Plan::default();
            if let (Some(pod), Some(own)) = (pods.get(&key), own_pods.get(&key)) {
                let seen = describe(&pod, &own).to_string();
                let patch = json!({"metadata": {"annotations": {SEEN: seen}}});
                let is_new = own.seen != Some(seen);
                plan.then(is_new.then(|| Change::patch(&pod.meta, patch, "it was seen")));
            }
            context.writer.apply(plan)
        };
        queue.run(2, reconcile).await
    }
}

fn describe(pod: &Pod, own: &OwnPod) -> Value {
    let map = |pairs: &Pairs| json!(pairs.iter().collect::<BTreeMap<_, _>>());
    json!({
        "created": pod.created,
        "owner": pod.owner,
        "labels": map(&pod.labels),
        "annotations": map(&pod.annotations),
        "node": pod.node_name,
        "scheduler": pod.scheduler_name,
        "priorityClass": pod.priority_class,
        "tolerations": pod.tolerations,
        "usage": pod.usage,
        "finished": pod.finished,
        "taintEviction": format!("{:?}", pod.taint_eviction),
        "ownLabels": map(&own.labels),
    })
}

fn main() -> ExitCode {
    items::check_constants();
    let mut modules = controller_manager::built_in();
    modules.push(Module::new(&[&["reporter"]], |_: Flags| Ok(Built::one(Reporter::default()))));
    controller_manager::run(&modules)
}
