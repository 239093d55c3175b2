//! Warns of pods that wait for a group which someone else should have made.

use std::{collections::HashMap, sync::Arc, time::Duration};

use controllers_framework::{Outcome, Plan, Writer, input::names};
use parking_lot::Mutex;
use shared_informers::{ObjectKey, records::Pod};
use tokio::time::Instant;

use super::{
    lineage::Lineage,
    live,
    membership::{GroupId, is_volcanos, named_group},
    owner_kinds::OwnerKinds,
    plan::repeat_for_author,
    situation::{Situation, seniority},
    stores::Stores,
};
use crate::kinds::{POD_GROUPS, keys};

/// The Warning is delayed because an operator may create its pods before their group.
const WARN_AFTER: Duration = Duration::from_secs(30);
const REPEAT_AFTER: Duration = Duration::from_secs(300);

/// Returns the group that an unscheduled pod names, unless it is the pod's own `podgroup-<uid>` or
/// the pod belongs to a Volcano Job.
pub(super) fn awaited_by(pod: &Pod) -> Option<ObjectKey> {
    let name = named_group(pod).filter(|_| pod.is_live() && pod.node_name.is_none())?;
    let is_foreign = !is_volcanos(pod) && !GroupId::home_of(pod).is_named_by(pod);
    is_foreign.then(|| ObjectKey::new(pod.meta.key.namespace.clone(), name.clone()))
}

#[derive(Default)]
pub(super) struct MissingGroups {
    /// When each group is next read from the API server. New pods do not bring that time forward.
    due: Mutex<HashMap<ObjectKey, Instant>>,
}

impl MissingGroups {
    pub(super) async fn check(
        &self,
        key: ObjectKey,
        stores: &Stores,
        kinds: &OwnerKinds,
        writer: &Writer,
    ) -> Outcome {
        let (pods, now, api) = (stores.pods_that_miss(&key), Instant::now(), writer.api());
        if pods.is_empty() {
            self.due.lock().remove(&key);
            return Ok(None);
        }
        let due = *self.due.lock().entry(key.clone()).or_insert(now + WARN_AFTER);
        if now < due && !writer.is_planning() {
            return Ok(Some(due - now));
        }
        // The name comes from a user, and the API server rejects a request for an invalid name.
        let may_exist = names::is_dns_subdomain(&key.name);
        if !may_exist || api.read_live(POD_GROUPS, &key).await?.is_none() {
            for mut situation in by_owner(pods) {
                situation.workload = match situation.owner() {
                    Some(owner) if stores.watches(owner) => stores.workload(&situation.id, owner),
                    Some(owner) => live::workload(&situation.id, owner, api).await?,
                    None => None,
                };
                if !kinds.is_empty() {
                    situation.lineage = Lineage::read(&situation, kinds, Some(stores), api).await;
                }
                writer.apply(warning(&situation, &key)).await?;
            }
        }
        self.due.lock().insert(key, now + REPEAT_AFTER);
        Ok(Some(REPEAT_AFTER))
    }
}

fn by_owner(pods: Vec<Arc<Pod>>) -> Vec<Situation> {
    let mut homes = HashMap::<_, Vec<_>>::new();
    pods.into_iter().for_each(|pod| homes.entry(GroupId::home_of(&pod)).or_default().push(pod));
    homes.into_iter().map(|(id, pods)| Situation::new(id, None, pods)).collect()
}

/// Warns only on the oldest pod, so that one mistake in a template gives one Warning.
fn warning(situation: &Situation, group: &ObjectKey) -> Plan {
    let mut plan = Plan::default();
    if let Some(pod) = situation.members.iter().min_by_key(|pod| seniority(pod)) {
        let message = format!(
            "the PodGroup {:?} does not exist, so its pods are not scheduled; create it, or correct \
             or remove {} in the pod template",
            group.name,
            keys::GROUP_NAME
        );
        plan.warn(&pod.meta, "GroupMissing", message);
    }
    repeat_for_author(situation, &mut plan);
    plan
}
