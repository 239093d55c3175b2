//! Names each domain of a tree, reusing the name of an existing HyperNode where one matches.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde_json::{Value, json};
use shared_informers::{
    DecodeError, Text,
    records::{HyperNode, Member, MemberKind},
};

use super::super::sources::{Domain, SOURCE_LABEL, Source};
use crate::kinds::HYPER_NODES;

/// Names are limited so that they are also valid label values.
const LONGEST_NAME: usize = 63;

/// The desired state of a discovered HyperNode.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub(crate) name: Text,
    pub(super) tier: u64,
    /// The Node label that defines the HyperNode. Its key also becomes `spec.tierName`.
    pub(super) label: Option<(Text, Text)>,
    pub(super) members: BTreeSet<Text>,
}

impl Wanted {
    pub(super) fn member_kind(&self) -> MemberKind {
        if self.tier == 1 { MemberKind::Node } else { MemberKind::HyperNode }
    }

    /// Converts to the record that the stored HyperNode would have, without copying member names.
    pub(crate) fn into_record(mut self, source: Source) -> Result<HyperNode, DecodeError> {
        let (kind, members) = (self.member_kind(), std::mem::take(&mut self.members));
        let mut record = HYPER_NODES.decode(self.to_json(source).to_string().as_bytes())?;
        record.members = members.into_iter().map(|name| Member::exact(kind, name)).collect();
        Ok(record)
    }

    /// Returns JSON that works both as a new object and as a merge patch.
    pub(crate) fn to_json(&self, source: Source) -> Value {
        let member =
            |name| json!({"type": self.member_kind(), "selector": {"exactMatch": {"name": name}}});
        let mut object = json!({
            "metadata": {"name": self.name, "labels": {SOURCE_LABEL: source.name()}},
            "spec": {
                "tier": self.tier,
                "members": self.members.iter().map(member).collect::<Vec<_>>(),
            },
        });
        if let Some((key, value)) = &self.label {
            object["metadata"]["labels"][key.as_str()] = json!(value);
            object["spec"]["tierName"] = json!(key);
        }
        object
    }
}

/// Names the domains of `tree`. The result keeps their order, with children before parents.
pub(crate) fn name(source: Source, tree: &[Domain], existing: &[Arc<HyperNode>]) -> Vec<Wanted> {
    let mut ours: Vec<_> = existing
        .iter()
        .map(|hypernode| &**hypernode)
        .filter(|hypernode| source.owns(hypernode))
        .collect();
    ours.sort_by_key(|hypernode| hypernode.meta.name());
    let own_names: Vec<Text> = tree.iter().map(|domain| new_name(domain, 0)).collect();
    let mut names: Vec<Option<Text>> = vec![None; tree.len()];
    let mut unclaimed: BTreeMap<&Text, &HyperNode> =
        ours.iter().map(|hypernode| (hypernode.meta.name(), *hypernode)).collect();

    // Match existing HyperNodes to domains first by the number of shared Nodes, then by name, and
    // last by label.
    let mut overlaps = overlaps(tree, &ours);
    overlaps
        .sort_by_key(|(at, name, shared)| (Reverse(*shared), **name != own_names[*at], *name, *at));
    let by_nodes = overlaps.iter().map(|(at, name, _)| (*at, *name));
    for (at, name) in by_nodes.chain(own_names.iter().enumerate()) {
        if names[at].is_none() && unclaimed.remove(name).is_some() {
            names[at] = Some(name.clone());
        }
    }
    let mut taken: HashSet<Text> =
        existing.iter().map(|hypernode| hypernode.meta.name().clone()).collect();
    let mut wanted: Vec<Wanted> = Vec::new();
    for (domain, name) in tree.iter().zip(names) {
        let by_label = || {
            domain.label.as_ref()?;
            let name = *unclaimed.iter().find(|(_, hypernode)| domain.may_adopt(hypernode))?.0;
            unclaimed.remove(name).map(|_| name.clone())
        };
        let name = name.or_else(by_label).unwrap_or_else(|| {
            let mut candidates = (0..).map(|attempt| new_name(domain, attempt));
            candidates.find(|name| taken.insert(name.clone())).unwrap_or_default()
        });
        let children = domain.children.iter().map(|child| wanted[*child].name.clone());
        let members = children.chain(domain.nodes.iter().cloned()).collect();
        wanted.push(Wanted { name, tier: domain.tier, label: domain.label.clone(), members });
    }
    wanted
}

/// Counts the Nodes that each domain shares with each HyperNode that it may adopt.
fn overlaps<'a>(tree: &[Domain], ours: &[&'a HyperNode]) -> Vec<(usize, &'a Text, usize)> {
    let mut listers: HashMap<(MemberKind, &Text), Vec<usize>> = HashMap::new();
    for (at, hypernode) in ours.iter().enumerate() {
        for kind in [MemberKind::Node, MemberKind::HyperNode] {
            hypernode
                .exact_members(kind)
                .for_each(|name| listers.entry((kind, name)).or_default().push(at));
        }
    }
    let listers_of = |kind, name| listers.get(&(kind, name)).into_iter().flatten().copied();
    let holders_of = |node| {
        let (mut holders, mut pending) =
            (BTreeSet::new(), Vec::from_iter(listers_of(MemberKind::Node, node)));
        while let Some(at) = pending.pop() {
            if holders.insert(at) {
                pending.extend(listers_of(MemberKind::HyperNode, ours[at].meta.name()));
            }
        }
        holders
    };

    let mut shared_by_domain: Vec<HashMap<usize, usize>> = Vec::new();
    for domain in tree {
        let mut shared = HashMap::new();
        let own = domain.nodes.iter().flat_map(holders_of).map(|holder| (holder, 1));
        let inherited = domain.children.iter().flat_map(|child| &shared_by_domain[*child]);
        for (holder, count) in own.chain(inherited.map(|(holder, count)| (*holder, *count))) {
            *shared.entry(holder).or_default() += count;
        }
        shared_by_domain.push(shared);
    }
    let all = shared_by_domain
        .into_iter()
        .enumerate()
        .flat_map(|(at, shared)| shared.into_iter().map(move |pair| (at, pair)));
    let adoptable = all.filter(|(at, (holder, _))| tree[*at].may_adopt(ours[*holder]));
    adoptable.map(|(at, (holder, count))| (at, ours[holder].meta.name(), count)).collect()
}

/// The first 4 bytes of a SHA-256, in hexadecimal.
pub(super) fn short_hash(text: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}

/// Returns `<prefix><hint>-<hash>`. The hint is for readability, and the hash makes the name
/// unique.
fn new_name(domain: &Domain, attempt: u32) -> Text {
    let hash = short_hash(&format!("{attempt}/{}", domain.identity));
    let words =
        domain.hint.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut hint = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    hint.truncate(LONGEST_NAME.saturating_sub(domain.prefix.len() + 1 + hash.len()));
    match hint.trim_end_matches('-') {
        "" => format!("{}{hash}", domain.prefix).into(),
        hint => format!("{}{hint}-{hash}", domain.prefix).into(),
    }
}
