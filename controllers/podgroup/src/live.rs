//! Rereads the inputs of a decision from the API server before the controller writes.
//!
//! A write's precondition covers only the object that is written, and the caches of all other
//! objects may lag.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::Result;
use serde_json::Value;
use shared_informers::{
    Api, Kind, Owner, Record, Scope, Text,
    records::{Pod, Workload},
};

use super::{
    membership::{GroupId, is_left_behind, named_group, workload_kind},
    situation::Situation,
    stores::Stores,
    update::OUR_MANAGERS,
    usage::{OwnerState, Usage},
};
use crate::kinds::{JOBS, POD_GROUPS, PODS};

/// Rereads the owner before a group is created. An outdated size could let part of a gang start,
/// and a group that was deleted with its owner must not be recreated.
pub(super) async fn before_creation(situation: &mut Situation, api: &Api) -> Result<()> {
    reread_workload(situation, api).await?;
    let bare = situation.members.iter().position(|pod| pod.owner.is_none());
    if let Some(bare) = bare.filter(|_| situation.group_vanished()) {
        let live = api.read_live(PODS, &situation.members[bare].meta.key).await?;
        if !live.is_some_and(|pod| pod.meta.uid == situation.id.uid && pod.is_live()) {
            situation.members.clear();
        }
    }
    Ok(())
}

/// Rereads the owner and pods before a group is updated. Outdated ones would restore old values.
pub(super) async fn before_update(
    situation: &mut Situation,
    stores: &Stores,
    api: &Api,
) -> Result<()> {
    reread_workload(situation, api).await?;
    let mut pods = Vec::new();
    if let Some(workload) = &situation.workload {
        let namespace = Scope::Namespace(situation.id.namespace.clone());
        let is_member = |pod: &Pod| stores.is_member(&situation.id, pod);
        pods = api.list_live_where(PODS, &namespace, &workload.pod_selector, is_member).await?;
    }
    // The selector misses a pod without an owner, and a pod whose labels were changed.
    if let Some(model) = situation.model_pod()
        && !pods.iter().any(|pod| pod.meta.key == model.meta.key)
    {
        pods.extend(api.read_live(PODS, &model.meta.key).await?);
    }
    pods.retain(|pod| stores.is_member(&situation.id, pod));
    situation.members = pods.into_iter().map(Arc::new).collect();
    Ok(())
}

/// Confirms that the group is not running, before a change that depends on that. A pod of another
/// scheduler may have started the group, and such pods are not cached.
pub(super) async fn before_change_of_waiting_group(
    situation: &mut Situation,
    api: &Api,
) -> Result<()> {
    let id = &situation.id;
    let namespace = Scope::Namespace(id.namespace.clone());
    let bound = api.list_live_where(PODS, &namespace, "", |pod| id.is_started_by(pod)).await?;
    situation.has_bound_pod = !bound.is_empty();
    Ok(())
}

/// Whether an operator or a user has set the size or resources of the group, or it is gone.
pub(super) async fn is_sized_by_others(id: &GroupId, api: &Api) -> Result<bool> {
    let group: Value = match api.get(&POD_GROUPS.resource.object_path(&id.key())).await {
        Err(error) if error.code() == Some(404) => return Ok(true),
        json => serde_json::from_slice(&json?)?,
    };
    let mut entries = group["metadata"]["managedFields"].as_array().into_iter().flatten();
    Ok(entries.any(|entry| {
        let spec = &entry["fieldsV1"]["f:spec"];
        !OUR_MANAGERS.iter().any(|ours| entry["manager"] == *ours)
            && (spec.get("f:minMember").is_some() || spec.get("f:minResources").is_some())
    }))
}

/// Reads in full each object that was too large to cache and that the group's contents depend on.
///
/// If such an object no longer exists, nothing is planned until the caches catch up.
pub(super) async fn unabridge(situation: &mut Situation, stores: &Stores, api: &Api) -> Result<()> {
    if situation.members.is_empty() {
        return Ok(());
    }
    let kind = situation.owner().and_then(workload_kind);
    if let Some((kind, workload)) = kind.zip(situation.workload.as_mut())
        && situation.inherit
        && workload.annotations.is_abridged()
        && !read_whole(kind, workload, api).await?
    {
        situation.members.clear();
    }
    if let Some(group) = &mut situation.group
        && (group.labels.is_abridged() || group.annotations.is_abridged())
        && !read_whole(POD_GROUPS, group, api).await?
    {
        situation.members.clear();
    }
    let (id, is_shared) = (situation.id.clone(), situation.is_shared());
    for job in situation.job_set.iter_mut().filter(|_| is_shared).flat_map(|set| &mut set.jobs) {
        if job.annotations.is_abridged() && !read_whole(JOBS, job, api).await? {
            situation.members.clear();
        }
    }
    let is_member = |pod: &Pod| match is_shared {
        true => pod.is_live() && (id.is_named_by(pod) || named_group(pod).is_none()),
        false => stores.is_member(&id, pod),
    };
    // This is a loop because rereading the model pod may make a different pod the model.
    while let Some(model) = situation.model_pod().filter(|pod| pod.annotations.is_abridged()) {
        let key = model.meta.key.clone();
        let Some(pod) = situation.members.iter_mut().find(|pod| pod.meta.key == key) else { break };
        if !read_whole(PODS, pod, api).await? || !is_member(pod) {
            situation.members.clear();
        }
    }
    Ok(())
}

/// Replaces `record` with the full object, and returns whether the object still exists.
async fn read_whole<R: Record>(kind: Kind<R>, record: &mut Arc<R>, api: &Api) -> Result<bool> {
    let live = api.read_live(kind.without_limits(), &record.meta().key).await?;
    let live = live.filter(|live| live.meta().uid == record.meta().uid);
    Ok(live.map(|live| *record = Arc::new(live)).is_some())
}

/// Confirms that the former group of adopted pods still has no owner, before the pods leave it.
pub(super) async fn before_moves(situation: &mut Situation, api: &Api) -> Result<()> {
    let named = situation.members.iter().filter_map(|pod| GroupId::visited_by(pod));
    let formers: HashSet<_> = named.filter(|named| *named != situation.id).collect();
    for former in formers {
        let live = api.read_live(POD_GROUPS.without_limits(), &former.key()).await?;
        if live.is_none_or(|group| !is_left_behind(&group)) {
            situation.members.retain(|pod| !former.is_named_by(pod));
        }
    }
    Ok(())
}

/// Reads the owner from the API server, if it is a workload and exists.
pub(super) async fn workload(
    id: &GroupId,
    owner: &Owner,
    api: &Api,
) -> Result<Option<Arc<Workload>>> {
    let Some(kind) = workload_kind(owner) else { return Ok(None) };
    let live = api.read_live(kind, &id.key_of(owner)).await?;
    Ok(live.filter(|live| live.meta.uid == id.uid).map(Arc::new))
}

async fn reread_workload(situation: &mut Situation, api: &Api) -> Result<()> {
    if let Some(owner) = situation.owner().filter(|_| situation.workload.is_some()) {
        situation.workload = workload(&situation.id, owner, api).await?;
    }
    Ok(())
}

pub(super) async fn reread_owner(usage: &mut Usage, api: &Api) -> Result<()> {
    let Some(owner) = &usage.group.owner else { return Ok(()) };
    let key = usage.id.key_of(owner);
    if let Some(kind) = workload_kind(owner) {
        usage.owner = OwnerState::of_workload(api.read_live(kind, &key).await?.as_ref(), owner);
    } else if owner.is(PODS.resource) {
        usage.owner = OwnerState::of_pod(api.read_live(PODS, &key).await?.as_ref(), owner);
    }
    Ok(())
}

/// Lists the pods, of any scheduler, that affect each of these groups. Any pod may name any group
/// in an annotation, so no selector can shorten the list.
pub(super) async fn pods_by_group(
    namespace: &Text,
    wanted: HashSet<&GroupId>,
    api: &Api,
) -> Result<HashMap<GroupId, Vec<Arc<Pod>>>> {
    let (mut groups, namespace) =
        (HashMap::<_, Vec<_>>::new(), Scope::Namespace(namespace.clone()));
    let is_wanted = |pod: &Pod| GroupId::all_of(pod).any(|id| wanted.contains(&id));
    for pod in api.list_live_where(PODS, &namespace, "", is_wanted).await? {
        let pod = Arc::new(pod);
        GroupId::all_of(&pod).for_each(|id| groups.entry(id).or_default().push(pod.clone()));
    }
    Ok(groups)
}
