//! Computes the smallest patch that gives an existing group the wanted contents.
//!
//! Others write the same object, so a field is removed only if `managedFields` shows that this
//! manager or Volcano's controller manager set it.

use std::collections::BTreeMap;

use controllers_framework::FIELD_MANAGER;
use serde_json::{Map, Value, json};
use shared_informers::{Pairs, Quantity, Text, records::PodGroup};

use super::contents::Contents;
use crate::kinds::keys;

pub(super) const OUR_MANAGERS: [&str; 2] = [FIELD_MANAGER, "vc-controller-manager"];

type Patch = Map<String, Value>;

/// Returns the merge patch and the names of its fields, or `None` if the group is up to date.
pub(super) fn patch(group: &PodGroup, wanted: &Contents) -> Option<(Value, Vec<String>)> {
    let mut metadata = Patch::new();
    nest(&mut metadata, "labels", pairs(group, "labels", &group.labels, &wanted.labels));
    nest(
        &mut metadata,
        "annotations",
        pairs(group, "annotations", &group.annotations, &wanted.annotations),
    );

    let mut spec = Patch::new();
    if group.min_member != wanted.min_member {
        spec.insert("minMember".into(), wanted.min_member.into());
    }
    nest(&mut spec, "minResources", min_resources(group, wanted));
    if wanted.pods_queue.is_some() && wanted.pods_queue != group.queue {
        spec.insert("queue".into(), json!(wanted.pods_queue));
    }
    if wanted.priority_class != group.priority_class
        && (wanted.priority_class.is_some() || we_set(group, "spec", Some("priorityClassName")))
    {
        spec.insert("priorityClassName".into(), json!(wanted.priority_class));
    }
    if wanted.network_topology.is_none()
        && group.network_topology.is_some()
        && we_set(group, "networkTopology", None)
    {
        spec.insert("networkTopology".into(), Value::Null);
    } else {
        nest(&mut spec, "networkTopology", network_topology(group, wanted));
    }

    let fields: Vec<_> = spec.keys().chain(metadata.keys()).cloned().collect();
    let mut patch = Patch::new();
    nest(&mut patch, "metadata", metadata);
    nest(&mut patch, "spec", spec);
    (!patch.is_empty()).then(|| (patch.into(), fields))
}

fn nest(parent: &mut Patch, name: &str, child: Patch) {
    if !child.is_empty() {
        parent.insert(name.into(), child.into());
    }
}

/// Whether only [`OUR_MANAGERS`] set the field `name`. Without a name, checks all of `parent`.
fn we_set(group: &PodGroup, parent: &str, name: Option<&str>) -> bool {
    let owners = group.field_owners.iter();
    let mut owners = owners
        .filter(|field| field.parent == parent && name.is_none_or(|name| field.name == name))
        .peekable();
    owners.peek().is_some() && owners.all(|field| OUR_MANAGERS.contains(&field.manager.as_str()))
}

fn pairs(group: &PodGroup, parent: &str, present: &Pairs, wanted: &BTreeMap<Text, Text>) -> Patch {
    let set = wanted.iter().filter(|(key, value)| !present.has(key, value));
    // The cached group also has keys that other controllers asked for, which must not be removed.
    let dropped = present
        .iter()
        .filter(|(key, _)| key.starts_with(keys::VOLCANO_PREFIX) || **key == keys::INHERITED_FROM)
        .filter(|(key, _)| !wanted.contains_key(*key) && we_set(group, parent, Some(key)));
    let set = set.map(|(key, value)| (key.to_string(), json!(value)));
    set.chain(dropped.map(|(key, _)| (key.to_string(), Value::Null))).collect()
}

fn min_resources(group: &PodGroup, wanted: &Contents) -> Patch {
    let (present, wanted) = (&*group.min_resources, &wanted.min_resources);
    let value = |amount: Option<&Quantity>| amount.copied().unwrap_or_default();
    let differing = present
        .keys()
        .chain(wanted.keys())
        .filter(|name| value(present.get(*name)) != value(wanted.get(*name)));
    differing.map(|name| (name.to_string(), json!(wanted.get(name)))).collect()
}

fn network_topology(group: &PodGroup, wanted: &Contents) -> Patch {
    let (present, wanted) = (group.network_topology.as_ref(), wanted.network_topology.as_ref());
    let mut patch = Patch::new();
    if let Some(wanted) =
        wanted.filter(|wanted| present.is_none_or(|present| present.mode != wanted.mode))
    {
        patch.insert("mode".into(), json!(wanted.mode));
    }
    let tier = wanted.and_then(|wanted| wanted.highest_tier_allowed);
    if tier != present.and_then(|present| present.highest_tier_allowed)
        && (tier.is_some() || we_set(group, "networkTopology", Some("highestTierAllowed")))
    {
        patch.insert("highestTierAllowed".into(), json!(tier));
    }
    patch
}
