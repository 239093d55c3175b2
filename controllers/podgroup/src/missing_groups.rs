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

/// An operator may make its pods before their group.
const WARN_AFTER: Duration = Duration::from_secs(30);
const REPEAT_AFTER: Duration = Duration::from_secs(300);

/// The group that a pod without a node names, unless that is its own or a Volcano Job's.
pub(super) fn awaited_by(pod: &Pod) -> Option<ObjectKey> {
    let name = named_group(pod).filter(|_| pod.is_live() && pod.node_name.is_none())?;
    let is_foreign = !is_volcanos(pod) && !GroupId::home_of(pod).is_named_by(pod);
    is_foreign.then(|| ObjectKey::new(pod.meta.key.namespace.clone(), name.clone()))
}

#[derive(Default)]
pub(super) struct MissingGroups {
    /// When each is next read live, however many pods appear meanwhile.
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
        // The name is a user's text, and the server refuses a path that no object can have.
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

/// One mistake in a template must not become a Warning for each of its pods.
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
