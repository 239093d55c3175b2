//! Gathers a group's situation from the stores, or from the API server where a mistake would hurt.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use shared_informers::{
    Api, Index, ObjectKey, Owner, Resource, Scope, Store, Subscription,
    records::{POD_GROUPS, PODS, Pod, PodGroup, Workload},
};
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::{
    membership::{GroupId, Schedulers, WORKLOADS, named_group, workload_kind},
    plan::{Situation, plan},
};
use crate::{Context, Outcome, Queue, Setup, Writer};

/// Before a second live read, when the first found pods that the store lacks.
const RECHECK_DELETION_AFTER: Duration = Duration::from_secs(60);
/// Each look at a group goes through all its pods. Without a pause that grows with it, pods that
/// arrive one by one would cost the square of their number.
const PAUSE_PER_POD: Duration = Duration::from_micros(20);
const SMALLEST_GROUP_THAT_PAUSES: usize = 100;

pub(super) struct Reconciler {
    schedulers: Schedulers,
    inherit: bool,
    pods: Store<Pod>,
    pods_by_home: Index<Pod, GroupId>,
    visitors: Index<Pod, GroupId>,
    groups: Store<PodGroup>,
    workloads: Vec<(&'static Resource, Store<Workload>)>,
}

type WaitingSince = Mutex<HashMap<GroupId, Instant>>;

impl Reconciler {
    pub(super) fn new(setup: &mut Setup<'_>, schedulers: Schedulers, inherit: bool) -> Self {
        let (pods, listed) = (setup.store(PODS), schedulers.clone());
        let workloads = WORKLOADS.map(|kind| {
            setup.permit(kind.resource, &["get"]);
            (kind.resource, setup.store(kind))
        });
        Self {
            schedulers,
            inherit,
            pods_by_home: pods.index(move |pod| {
                (pod.is_live() && listed.place(pod)).then(|| GroupId::home_of(pod))
            }),
            visitors: pods.index(|pod| GroupId::visited_by(pod).filter(|_| pod.is_live())),
            pods,
            groups: setup.store(POD_GROUPS),
            workloads: workloads.into(),
        }
    }

    pub(super) async fn run(&self, context: Context, workers: usize) -> Result<()> {
        let (queue, waiting) = (context.queue(), WaitingSince::default());
        let _subscriptions = self.subscribe(&queue);
        queue.run(workers, |id| self.reconcile(id, &waiting, &context.writer)).await
    }

    fn subscribe(&self, queue: &Queue<GroupId>) -> Vec<Subscription> {
        let (schedulers, visitors) = (self.schedulers.clone(), self.visitors.clone());
        let pods = queue.follow(&self.pods, move |update| {
            let matters = update.changes(|pod| {
                (&pod.meta, pod.finished, &pod.owner, &pod.labels, &pod.annotations, &pod.usage)
            });
            let pods = update.records().filter(|pod| matters && schedulers.place(pod));
            pods.flat_map(|pod| [Some(GroupId::home_of(pod)), GroupId::visited_by(pod)])
                .flatten()
                .collect::<Vec<_>>()
        });
        let groups = queue.follow(&self.groups, move |update| {
            let Some(id) = GroupId::parse(&update.key.namespace, &update.key.name) else {
                return Vec::new();
            };
            let homes = visitors.get(&id).into_iter().map(|pod| GroupId::home_of(&pod));
            homes.chain([id]).collect()
        });
        let workloads = self.workloads.iter().map(|(_, store)| {
            queue.follow(store, |update| {
                update.records().last().map(|workload| GroupId::owned_by(&workload.meta))
            })
        });
        workloads.chain([pods, groups]).collect()
    }

    async fn reconcile(&self, id: GroupId, waiting: &WaitingSince, writer: &Writer) -> Outcome {
        let since = waiting.lock().remove(&id).unwrap_or_else(Instant::now);
        let mut situation = self.gather(id, since.elapsed());
        let deletion_was_due = situation.is_scaled_to_zero();
        if deletion_was_due || situation.group_vanished() {
            reread(&mut situation, writer.api()).await?;
        }
        let mut plan = plan(&situation);
        if plan.recheck.is_some() {
            waiting.lock().insert(situation.id.clone(), since);
        }
        if deletion_was_due && situation.in_use {
            plan.recheck_in(RECHECK_DELETION_AFTER);
        }
        let outcome = writer.apply(plan).await;
        if let size @ SMALLEST_GROUP_THAT_PAUSES.. = situation.members.len() {
            sleep(PAUSE_PER_POD.saturating_mul(size as u32)).await;
        }
        outcome
    }

    fn gather(&self, id: GroupId, waited: Duration) -> Situation {
        let mut members = self.pods_by_home.get(&id);
        let in_use = !members.is_empty() || !self.visitors.get(&id).is_empty();
        members.retain(|pod| {
            let claimed = id.claims(pod, |key| self.groups.get(key));
            if !claimed {
                debug!(
                    pod = %pod.meta.key,
                    group = ?named_group(pod),
                    "leaving a pod in the group that it names",
                );
            }
            claimed
        });
        let mut situation = Situation {
            group: self.groups.get(&id.key()),
            id,
            members,
            in_use,
            workload: None,
            inherit: self.inherit,
            waited,
        };
        situation.workload = owner(&situation).and_then(|(owner, key)| {
            let (_, store) = self.workloads.iter().find(|(resource, _)| owner.is(resource))?;
            store.get(&key).filter(|workload| workload.meta.uid == situation.id.uid)
        });
        situation
    }
}

fn owner(situation: &Situation) -> Option<(&Owner, ObjectKey)> {
    let owner = match situation.members.first() {
        Some(pod) => pod.owner.as_deref(),
        None => situation.group.as_ref()?.owner.as_ref(),
    }?;
    Some((owner, ObjectKey::new(situation.id.namespace.clone(), owner.name.clone())))
}

/// Replaces what a deletion or a second creation rests on with what the API server has now.
async fn reread(situation: &mut Situation, api: &Api) -> Result<()> {
    let id = situation.id.clone();
    let workload = owner(situation).and_then(|(owner, key)| Some((workload_kind(owner)?, key)));
    if let Some((kind, key)) = workload.filter(|_| situation.workload.is_some()) {
        let live = api.read_live(kind, &key).await?;
        situation.workload = live.filter(|workload| workload.meta.uid == id.uid).map(Arc::new);
    }
    match (situation.members.as_slice(), &situation.workload) {
        ([bare], _) if bare.owner.is_none() => {
            let live = api.read_live(PODS, &bare.meta.key).await?;
            if !live.is_some_and(|pod| pod.meta.uid == id.uid && pod.is_live()) {
                situation.members.clear();
            }
        }
        ([], Some(workload)) => {
            let pods = api
                .list_live(PODS, &Scope::Namespace(id.namespace.clone()), &workload.pod_selector)
                .await?;
            situation.in_use = pods
                .iter()
                .any(|pod| pod.is_live() && (GroupId::home_of(pod) == id || id.is_named_by(pod)));
            situation.group = api.read_live(POD_GROUPS, &id.key()).await?.map(Arc::new);
        }
        _ => {}
    }
    Ok(())
}
