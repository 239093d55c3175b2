//! An ordinary kube-runtime controller, which does not depend on the manager.
//!
//! For each Roster, the controller maintains a ConfigMap with the same name. The ConfigMap lists
//! the pods that are labelled `example.com/roster: <name>`, each with its node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, CustomResource, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::{
        controller::Action,
        events::{Event, EventType, Recorder},
        finalizer::{self, finalizer},
        reflector::{ObjectRef, Store},
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub const LABEL: &str = "example.com/roster";
const FINALIZER: &str = "example.com/announce-the-end";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Roster", namespaced)]
#[kube(status = "RosterStatus")]
#[serde(rename_all = "camelCase")]
pub struct RosterSpec {
    /// Whether pods that have no node yet are left out.
    #[serde(default)]
    scheduled_only: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct RosterStatus {
    /// How many pods are listed.
    pods: u32,
}

pub struct Context {
    client: Client,
    recorder: Recorder,
    pods: Store<Pod>,
}

impl Context {
    pub fn new(client: Client, pods: Store<Pod>) -> Arc<Self> {
        Arc::new(Self { recorder: Recorder::new(client.clone(), "roster".into()), client, pods })
    }
}

type Error = finalizer::Error<kube::Error>;

pub async fn reconcile(roster: Arc<Roster>, context: Arc<Context>) -> Result<Action, Error> {
    let rosters = Api::namespaced(context.client.clone(), &roster.namespace().unwrap_or_default());
    finalizer(&rosters, FINALIZER, roster, |event| async {
        match event {
            finalizer::Event::Apply(roster) => publish(&roster, &rosters, &context).await,
            finalizer::Event::Cleanup(roster) => announce_the_end(&roster, &context).await,
        }
    })
    .await
}

pub fn error_policy(_: Arc<Roster>, _: &Error, _: Arc<Context>) -> Action {
    Action::requeue(Duration::from_secs(1))
}

pub fn roster_of(pod: Pod) -> Option<ObjectRef<Roster>> {
    Some(ObjectRef::new(pod.labels().get(LABEL)?).within(&pod.namespace()?))
}

async fn publish(
    roster: &Roster,
    rosters: &Api<Roster>,
    context: &Context,
) -> kube::Result<Action> {
    let (name, namespace) = (roster.name_any(), roster.namespace().unwrap_or_default());
    let entry = |pod: Arc<Pod>| {
        let node = pod.spec.as_ref()?.node_name.clone();
        let is_listed = pod.namespace()? == namespace
            && *pod.labels().get(LABEL)? == name
            && (node.is_some() || !roster.spec.scheduled_only);
        is_listed.then(|| (pod.name_any(), node.unwrap_or_default()))
    };
    let entries: BTreeMap<_, _> = context.pods.state().into_iter().filter_map(entry).collect();
    let status = json!({"status": {"pods": entries.len()}});
    let list = ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(LABEL.into(), name.clone())].into()),
            owner_references: roster.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        },
        data: Some(entries),
        ..ConfigMap::default()
    };
    let lists = Api::<ConfigMap>::namespaced(context.client.clone(), &namespace);
    lists.patch(&name, &PatchParams::apply("roster").force(), &Patch::Apply(list)).await?;
    rosters.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(Action::await_change())
}

async fn announce_the_end(roster: &Roster, context: &Context) -> kube::Result<Action> {
    let event = Event {
        type_: EventType::Normal,
        reason: "Disbanded".into(),
        note: Some("its pods are no longer listed".into()),
        action: "Delete".into(),
        secondary: None,
    };
    context.recorder.publish(&event, &roster.object_ref(&())).await?;
    Ok(Action::await_change())
}
