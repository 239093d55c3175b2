//! The Services, ConfigMaps, Secrets and NetworkPolicies that plugins create.
//!
//! These are read live and not cached. Volcano's ClusterRole cannot list all of these types, and
//! the objects are rarely needed.

use anyhow::Result;
use controllers_framework::{Change, Plan};
use serde_json::{Value, json};
use shared_informers::{Api, Kind, ObjectKey, Resource, records};

use super::{REFUSAL, ray, ssh, svc};
use crate::{
    api::{JOBS, Job, Live, Owned, controlled_by},
    job::obstacle::Obstacle,
};

pub(crate) const SERVICES: &Resource = &Resource::new("", "v1", "Service", "services");
pub(crate) const CONFIG_MAPS: &Resource = records::CONFIG_MAPS.resource;
pub(crate) const SECRETS: &Resource = &Resource::new("", "v1", "Secret", "secrets");
pub(crate) const NETWORK_POLICIES: &Resource =
    &Resource::new("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");

const ALL: [Name; 5] = [svc::SERVICE, svc::HOSTS, svc::POLICY, ssh::SECRET, ray::HEAD_SERVICE];

/// Identifies one of the objects that a plugin creates for a Job.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub(super) plugin: &'static str,
    pub(crate) resource: &'static Resource,
    /// The object's name is the Job's name followed by this suffix.
    pub(super) suffix: &'static str,
}

/// Generates extra `data` when an object is created, such as SSH keys. It may be slow.
type FirstData = Box<dyn FnOnce() -> Result<Value, String> + Send + Sync>;

pub(crate) struct Object {
    pub(crate) name: Name,
    /// The desired object. Only its `data` is kept up to date after creation.
    pub(super) body: Value,
    pub(super) first_data: Option<FirstData>,
}

impl Name {
    pub(super) fn of(self, job: &Job) -> String {
        format!("{}{}", job.meta.name(), self.suffix)
    }

    pub(super) fn with(self, body: Value) -> Object {
        Object { name: self, body, first_data: None }
    }

    fn key(self, job: &Job) -> ObjectKey {
        ObjectKey::new(job.meta.key.namespace.clone(), self.of(job))
    }
}

/// Plans to create the missing objects, and to update the `data` of the existing ones.
pub(crate) async fn provide(
    job: &Job,
    wanted: Vec<Object>,
    api: &Api,
) -> Result<Result<Plan, Obstacle>> {
    let mut changes = Vec::new();
    for object in wanted {
        let change =
            match Live::<Owned>::read(api, object.name.resource, &object.name.key(job)).await? {
                Some(live) => refresh(job, object.body, &live.record, live.parse()?),
                None => create(job, object).await?.map(Some),
            };
        match change {
            Ok(change) => changes.extend(change),
            Err(message) => return Ok(Err(Obstacle::new(REFUSAL, message))),
        }
    }
    Ok(Ok(plan_of(job, changes)))
}

async fn create(job: &Job, object: Object) -> Result<Result<Change, String>> {
    let Object { name, mut body, first_data } = object;
    if let Some(first_data) = first_data {
        match tokio::task::spawn_blocking(first_data).await? {
            Ok(data) => add_data(&mut body, &data),
            Err(message) => return Ok(Err(format!("the plugin {}: {message}", name.plugin))),
        }
    }
    body["metadata"] = json!({"ownerReferences": controlled_by(&job.meta)});
    let reason = format!("the plugin {} of its Job needs it", name.plugin);
    Ok(Ok(Change::create(name.resource, name.key(job), body, reason)))
}

/// Updates an existing object's `data`. An object that does not belong to the Job is never changed,
/// but is accepted if it already has the right data.
fn refresh(
    job: &Job,
    wanted: Value,
    Owned { meta, owner }: &Owned,
    mut json: Value,
) -> Result<Option<Change>, String> {
    let object = format!("the {} {}", meta.resource.kind, meta.name());
    let is_own = job.controls(owner.as_deref());
    let is_predecessors = owner
        .as_ref()
        .is_some_and(|it| !is_own && it.is(JOBS.resource) && it.name == *job.meta.name());
    if meta.terminating || is_predecessors {
        return Err(format!("{object} is from an earlier run, and must go first"));
    }
    let mut data = wanted["data"].as_object().into_iter().flatten();
    if data.all(|(key, value)| json["data"][key] == *value) {
        return Ok(None);
    }
    if !is_own {
        return Err(format!(
            "{object} has other contents than the Job needs, and is not the Job's"
        ));
    }
    add_data(&mut json, &wanted["data"]);
    Ok(Some(Change::update(meta, json, "its Job's list of hosts has changed")))
}

fn add_data(object: &mut Value, data: &Value) {
    for (key, value) in data.as_object().into_iter().flatten() {
        object["data"][key] = value.clone();
    }
}

/// Plans to delete the plugins' objects that the Job controls.
pub(crate) async fn remove(job: &Job, api: &Api) -> Result<Plan> {
    let mut changes = Vec::new();
    for name in ALL.into_iter().filter(|name| job.spec.plugins.contains_key(name.plugin)) {
        let live = api.read_live(Kind::<Owned>::new(name.resource), &name.key(job)).await?;
        let own = live.filter(|live| job.controls(live.owner.as_deref()) && !live.meta.terminating);
        let reason = "its Job has stopped or is restarting";
        changes.extend(own.map(|own| Change::delete_gracefully(&own.meta, reason)));
    }
    Ok(plan_of(job, changes))
}

fn plan_of(job: &Job, changes: Vec<Change>) -> Plan {
    Plan::of(changes.into_iter().map(|it| it.on_behalf_of(&job.meta).refused_as(REFUSAL)))
}
