//! Finds the listed owners above a group's pods: those whose type is in `--podgroup-owner-kinds`.

use std::sync::Arc;

use serde::Deserialize;
use shared_informers::{
    Api, ApiError, DecodeError, Decoder, Meta, Metadata, Owner, Pairs, Record, Text,
};

use super::{
    membership::{GroupId, workload_kind},
    owner_kinds::OwnerKinds,
    situation::Situation,
    stores::Stores,
};
use crate::kinds::{PODS, keys};

/// The most owners to follow. A limit is needed because owner references may form a loop.
pub(super) const LONGEST_CHAIN: usize = 6;

/// The metadata of an owner of any type.
#[derive(Debug, PartialEq)]
pub(super) struct Ancestor {
    pub(super) meta: Meta,
    pub(super) owner: Option<Arc<Owner>>,
    pub(super) annotations: Pairs,
}

impl Record for Ancestor {
    fn reads_only_metadata() -> bool {
        true
    }

    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
        }

        let Wire { metadata } = serde_json::from_slice(json)?;
        Ok(Self {
            meta: decoder.meta(&metadata),
            owner: decoder.controlling_owner(&metadata),
            annotations: decoder.annotations::<Self>(&metadata),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Ancestor {
    /// Returns `Kind/name`, such as `Workflow/nightly`.
    pub(super) fn reference(&self) -> String {
        format!("{}/{}", self.meta.resource.kind, self.meta.name())
    }
}

#[derive(Default)]
pub(super) struct Lineage {
    /// The listed owners, starting with the one nearest to the pods.
    pub(super) owners: Vec<Arc<Ancestor>>,
    /// The next owner in the chain, if it is missing or could not be read.
    pub(super) gap: Option<Gap>,
}

pub(super) enum Gap {
    Missing(Owner),
    Unreadable(Owner, ApiError),
}

impl Lineage {
    /// Follows controlling owners upwards, and stops at the first whose type is not listed.
    ///
    /// Pods and workloads need not be listed: a LeaderWorkerSet's workers reach it through both. An
    /// owner that is not in `stores` is read from the API server.
    pub(super) async fn read(
        situation: &Situation,
        kinds: &OwnerKinds,
        stores: Option<&Stores>,
        api: &Api,
    ) -> Self {
        let (mut lineage, mut next) = (Self::default(), situation.first_ancestor());
        for _ in 0..LONGEST_CHAIN {
            let Some(owner) = next else { break };
            let id = GroupId { namespace: situation.id.namespace.clone(), uid: owner.uid.clone() };
            let above = if is_passed_through(&owner) {
                lineage.pass_through(&id, &owner, stores, api).await
            } else {
                lineage.add(&id, &owner, kinds, stores.is_none(), api).await
            };
            next = above.map(|above| above.as_deref().cloned()).unwrap_or_else(|error| {
                lineage.gap = Some(Gap::Unreadable(owner, error));
                None
            });
        }
        lineage
    }

    /// Adds `owner` if its type is listed, and returns its own controlling owner.
    async fn add(
        &mut self,
        id: &GroupId,
        owner: &Owner,
        kinds: &OwnerKinds,
        is_live: bool,
        api: &Api,
    ) -> Result<Option<Arc<Owner>>, ApiError> {
        let Some(listed) = kinds.type_of(owner, api).await? else { return Ok(None) };
        let key = listed.key(&id.namespace, owner);
        let found = match kinds.stored(listed.kind.resource, &key) {
            Some(it) if !is_live && it.meta.uid == id.uid && !it.annotations.is_abridged() => {
                Some(it)
            }
            _ => api.read_live(listed.kind.without_limits(), &key).await?.map(Arc::new),
        };
        let Some(found) = found.filter(|found| found.meta.uid == id.uid) else {
            self.gap = Some(Gap::Missing(owner.clone()));
            return Ok(None);
        };
        Ok(self.owners.push_mut(found).owner.clone())
    }

    /// Returns the owner of a pod or workload.
    async fn pass_through(
        &mut self,
        id: &GroupId,
        owner: &Owner,
        stores: Option<&Stores>,
        api: &Api,
    ) -> Result<Option<Arc<Owner>>, ApiError> {
        let key = id.key_of(owner);
        let found = if let Some(kind) = workload_kind(owner) {
            let workload = match stores.and_then(|stores| stores.workload(id, owner)) {
                None => api.read_live(kind, &key).await?.map(Arc::new),
                stored => stored,
            };
            workload.map(|it| (it.meta.uid.clone(), it.owner.clone()))
        } else {
            let pod = match stores.and_then(|stores| stores.pod(&key)) {
                Some(pod) if pod.meta.uid == id.uid => Some(pod),
                _ => api.read_live(PODS, &key).await?.map(Arc::new),
            };
            pod.map(|it| (it.meta.uid.clone(), it.owner.clone()))
        };
        let Some((_, above)) = found.filter(|(uid, _)| *uid == id.uid) else {
            self.gap = Some(Gap::Missing(owner.clone()));
            return Ok(None);
        };
        Ok(above)
    }

    /// Returns the nearest owner that has the annotation `key`, and the annotation's value.
    pub(super) fn find(&self, key: &str) -> Option<(&Meta, &Text)> {
        self.owners.iter().find_map(|owner| Some((&owner.meta, owner.annotations.get(key)?)))
    }

    /// Returns the highest owner that has an annotation which a group inherits.
    pub(super) fn highest_giver(&self) -> Option<&Arc<Ancestor>> {
        let is_inherited = |key: &str| {
            [keys::GROUP_MIN_MEMBER, keys::QUEUE_NAME].contains(&key)
                || key.starts_with(keys::VOLCANO_PREFIX)
        };
        self.owners.iter().rfind(|owner| owner.annotations.iter().any(|(key, _)| is_inherited(key)))
    }
}

/// Whether this is a pod or a workload, whose type need not be listed.
pub(super) fn is_passed_through(owner: &Owner) -> bool {
    owner.is(PODS.resource) || workload_kind(owner).is_some()
}
