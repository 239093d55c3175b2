//! Reads whole objects and their owners, using only permissions that the controllers already have.

use std::collections::HashMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use shared_informers::{Api, ApiError, Informers, ObjectKey, Owner, Resource, Text};

use super::ObjectName;
use crate::writer::path_of_list_of_one;

/// Limits the walk up the owner references, which may form a cycle.
const MOST_GENERATIONS: usize = 6;
const MOST_REMEMBERED_OWNERS: usize = 20_000;

pub(super) struct Objects {
    informers: Informers,
    /// A cache of owners by UID, since many changes have the same owners.
    owners: Mutex<HashMap<Text, Origin>>,
}

#[derive(Clone)]
struct Origin {
    created: Option<Timestamp>,
    owner: Option<Owner>,
}

#[derive(Default)]
pub(super) struct Lineage {
    pub(super) created: Option<Timestamp>,
    pub(super) owner_created: Option<Timestamp>,
    /// The topmost known owner. Only objects of watched types are read, so the walk ends at the
    /// first owner whose type is not watched.
    pub(super) workload: Option<ObjectName>,
}

impl Origin {
    fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let owners = Vec::<Owner>::deserialize(&metadata["ownerReferences"]).unwrap_or_default();
        Self {
            created: Timestamp::deserialize(&metadata["creationTimestamp"]).ok(),
            owner: owners.into_iter().min_by_key(|owner| !owner.controller),
        }
    }
}

impl Objects {
    pub(super) fn new(informers: Informers) -> Self {
        Self { informers, owners: Mutex::default() }
    }

    /// Reads an object. Returns `Null` if it does not exist.
    pub(super) async fn read(
        &self,
        api: &Api,
        resource: &Resource,
        key: &ObjectKey,
    ) -> Result<Value, ApiError> {
        // A controller with a store has the verb `list`, but may lack `get`.
        let by_list = self.is_watched(resource, key);
        let path =
            if by_list { path_of_list_of_one(resource, key) } else { resource.object_path(key) };
        let mut answer: Value = match api.get(&path).await {
            Err(error) if error.code() == Some(404) => return Ok(Value::Null),
            json => serde_json::from_slice(&json?)?,
        };
        Ok(answer
            .pointer_mut(if by_list { "/items/0" } else { "" })
            .map(Value::take)
            .unwrap_or_default())
    }

    /// Like `read`, but also returns `Null` if the type is not watched or the read fails.
    pub(super) async fn read_if_watched(
        &self,
        api: &Api,
        resource: &Resource,
        key: &ObjectKey,
    ) -> Value {
        if !self.is_watched(resource, key) {
            return Value::Null;
        }
        self.read(api, resource, key).await.unwrap_or_default()
    }

    pub(super) async fn lineage(&self, api: &Api, namespace: &Text, object: &Value) -> Lineage {
        let Origin { created, mut owner } = Origin::of(object);
        let mut lineage = Lineage { created, ..Lineage::default() };
        for generation in 0..MOST_GENERATIONS {
            let Some(current) = owner else { break };
            let origin = self.origin_of(api, namespace, &current).await;
            if generation == 0 {
                lineage.owner_created = origin.created;
            }
            let Owner { api_version, kind, name, .. } = current;
            let namespace = namespace.clone();
            lineage.workload = Some(ObjectName { api_version, kind, namespace, name });
            owner = origin.owner;
        }
        lineage
    }

    async fn origin_of(&self, api: &Api, namespace: &Text, owner: &Owner) -> Origin {
        if let Some(known) = self.owners.lock().get(&owner.uid) {
            return known.clone();
        }
        let key = ObjectKey::new(namespace.clone(), owner.name.clone());
        let object = match self.informers.resources().find(|resource| owner.is(resource)) {
            Some(resource) => self.read_if_watched(api, resource, &key).await,
            None => Value::Null,
        };
        let origin = Origin::of(&object);
        if !object.is_null() {
            let mut owners = self.owners.lock();
            if owners.len() >= MOST_REMEMBERED_OWNERS {
                owners.clear();
            }
            owners.insert(owner.uid.clone(), origin.clone());
        }
        origin
    }

    fn is_watched(&self, resource: &Resource, key: &ObjectKey) -> bool {
        !self.informers.versions_of(resource, key).is_empty()
    }
}
