//! Places Nodes by their labels.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use controllers_framework::input::names::{is_dns_subdomain, is_label_key};
use shared_informers::{
    Text,
    records::{HyperNode, Node},
};

use super::{Domain, StoredTree};

const MOST_TIERS: usize = 16;
const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Debug, PartialEq)]
pub(crate) struct LabelTypes(Vec<LabelType>);

#[derive(Debug, PartialEq)]
struct LabelType {
    name: String,
    /// The name as it appears in the names of HyperNodes.
    slug: String,
    /// From tier 1 up. Never empty.
    keys: Vec<Text>,
    /// The last label of the configured list, which identifies the Node itself.
    node_key: String,
}

/// Label values from tier 1 up.
type Path<'a> = Vec<&'a Text>;

impl LabelTypes {
    /// Validates the types. Each type's keys are in the configured order: the top tier first, and
    /// the label that identifies the Node last.
    pub(crate) fn new(types: Vec<(String, Vec<String>)>) -> Result<Self> {
        ensure!(!types.is_empty(), "networkTopologyTypes is empty");
        let checked = |(name, keys): (String, _)| {
            LabelType::new(&name, keys).with_context(|| format!("type {name:.40}"))
        };
        types.into_iter().map(checked).collect::<Result<_>>().map(Self)
    }

    pub(super) fn tree(&self, nodes: &[Arc<Node>]) -> Vec<Domain> {
        let mut placed: Vec<Vec<(Path<'_>, &Text)>> = vec![Vec::new(); self.0.len()];
        for node in nodes {
            let mut paths: Vec<_> =
                self.0.iter().map(|kind| kind.path_of(node)).enumerate().collect();
            // If types share a leaf label, only the best match gets the Node.
            paths.sort_by_key(|(at, path)| (Reverse(path.len()), self.0[*at].keys.len()));
            let mut leaf_keys = HashSet::new();
            for (at, path) in paths
                .into_iter()
                .filter(|(at, path)| !path.is_empty() && leaf_keys.insert(&self.0[*at].keys[0]))
            {
                placed[at].push((path, node.meta.name()));
            }
        }
        let mut tree = Vec::new();
        for (kind, mut placed) in self.0.iter().zip(placed) {
            complete_paths(&mut placed, kind.keys.len());
            kind.grow(&mut tree, &placed);
        }
        tree
    }

    /// Reconstructs the types that produced a stored tree, from its names and `tierName` fields.
    /// Returns `None` if those are missing or inconsistent.
    ///
    /// A HyperNode's name contains only a type's slug, so the original type names come from `self`.
    pub(crate) fn recover(&self, stored: &StoredTree<'_>) -> Option<Self> {
        let mut keys_of: BTreeMap<&str, BTreeMap<u64, &Text>> = BTreeMap::new();
        for hypernode in stored.iter() {
            let name = hypernode.meta.name().strip_prefix("hypernode-")?;
            let (slug, _) = name.split_once(&format!("-tier{}-", hypernode.tier))?;
            let key =
                hypernode.tier_name.as_ref().filter(|key| hypernode.labels.get(key).is_some())?;
            let known = keys_of.entry(slug).or_default().insert(hypernode.tier, key);
            if known.is_some_and(|known| known != key) {
                return None;
            }
        }
        let mut types = Vec::new();
        for (slug, keys) in keys_of {
            if !keys.keys().copied().eq(1..=keys.len() as u64) {
                return None;
            }
            let name = self.0.iter().find(|kind| kind.slug == slug).map_or(slug, |kind| &kind.name);
            let top_first = keys.into_values().rev().map(Text::as_str).chain([HOSTNAME]);
            types.push((name.to_owned(), top_first.map(Into::into).collect()));
        }
        types.sort();
        Self::new(types).ok()
    }

    /// Returns whether these types could have produced a HyperNode, given suitable Nodes.
    pub(crate) fn describe(&self, hypernode: &HyperNode) -> bool {
        self.0.iter().any(|kind| {
            kind.keys.iter().zip(1..).any(|(key, tier)| {
                hypernode.labels.get(key).is_some()
                    && hypernode.meta.name().starts_with(&kind.prefix(tier))
            })
        })
    }

    /// Returns the name prefix of each type's HyperNodes.
    pub(crate) fn stems(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(LabelType::stem)
    }

    /// Returns the tier-1 label of each type. A Node needs one of these to be in a leaf.
    pub(crate) fn leaf_keys(&self) -> BTreeSet<&str> {
        self.0.iter().map(|kind| kind.keys[0].as_str()).collect()
    }

    /// The configured labels that no Node has.
    pub(crate) fn missing_labels(&self, nodes: &[Arc<Node>]) -> BTreeSet<&str> {
        let keys = self
            .0
            .iter()
            .flat_map(|kind| kind.keys.iter().map(Text::as_str).chain([kind.node_key.as_str()]));
        keys.filter(|key| nodes.iter().all(|node| node.labels.get(key).is_none())).collect()
    }

    /// Describes the problem if a type's last label is shared by several Nodes. Such a list has
    /// probably lost its last entry, and would lose a tier.
    pub(crate) fn cut_short(&self, nodes: &[Arc<Node>]) -> Option<String> {
        let LabelType { name, node_key, .. } =
            self.0.iter().filter(|kind| kind.node_key != HOSTNAME).find(|kind| {
                let mut seen = HashSet::new();
                nodes
                    .iter()
                    .filter_map(|node| node.labels.get(&kind.node_key))
                    .any(|value| !seen.insert(value))
            })?;
        Some(format!(
            "type {name} ends with {node_key}, but several Nodes have the same value for that \
             label. The last entry must be {HOSTNAME}"
        ))
    }
}

impl LabelType {
    fn new(name: &str, mut keys: Vec<String>) -> Result<Self> {
        ensure!((1..=20).contains(&name.len()), "its name is not 1 to 20 characters long");
        let slug = name
            .to_ascii_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        ensure!(
            is_dns_subdomain(&format!("a-{slug}-a")),
            "each dot in its name needs a letter or digit on both sides"
        );
        ensure!(
            (2..=MOST_TIERS + 1).contains(&keys.len()),
            "it needs 1 to {MOST_TIERS} labels, and then {HOSTNAME}"
        );
        for (at, key) in keys.iter().enumerate() {
            if !is_label_key(key) || key == super::SOURCE_LABEL {
                bail!("level {} is not a valid label key", at + 1);
            }
            ensure!(!keys[..at].contains(key), "{key} is listed twice");
        }
        let node_key = keys.pop().unwrap_or_default();
        Ok(Self {
            name: name.into(),
            slug,
            keys: keys.into_iter().rev().map(Text::from).collect(),
            node_key,
        })
    }

    fn stem(&self) -> String {
        format!("hypernode-{}-tier", self.slug)
    }

    fn prefix(&self, tier: usize) -> String {
        format!("{}{tier}-", self.stem())
    }

    fn path_of<'a>(&self, node: &'a Node) -> Path<'a> {
        self.keys.iter().map_while(|key| node.labels.get(key)).collect()
    }

    fn grow(&self, tree: &mut Vec<Domain>, placed: &[(Path<'_>, &Text)]) {
        // The Nodes and children of each domain, keyed by its label values from this tier up.
        let mut tier: BTreeMap<&[&Text], (Vec<Text>, Vec<usize>)> = BTreeMap::new();
        for (path, node) in placed {
            tier.entry(path).or_default().0.push((*node).clone());
        }
        for (key, number) in self.keys.iter().zip(1..) {
            for (path, (mut nodes, children)) in std::mem::take(&mut tier) {
                let [value, above @ ..] = path else { continue };
                tier.entry(above).or_default().1.push(tree.len());
                nodes.sort();
                tree.push(Domain {
                    tier: number as u64,
                    prefix: self.prefix(number),
                    hint: (*value).clone(),
                    identity: path
                        .iter()
                        .rev()
                        .fold(self.name.clone(), |identity, value| identity + "/" + value),
                    label: Some((key.clone(), (*value).clone())),
                    nodes,
                    ambiguous: Vec::new(),
                    children,
                });
            }
        }
    }
}

/// Completes the paths of Nodes that lack higher labels. A path is extended only if exactly one
/// domain with a longer path has the same value at the path's last tier.
fn complete_paths<'a>(placed: &mut [(Path<'a>, &Text)], tiers: usize) {
    for length in (1..tiers).rev() {
        let mut ways_up: HashMap<&Text, BTreeSet<Path<'a>>> = HashMap::new();
        if placed.iter().all(|(path, _)| path.len() != length) {
            continue;
        }
        for (path, _) in placed.iter().filter(|(path, _)| path.len() > length) {
            ways_up.entry(path[length - 1]).or_default().insert(path[length..].to_vec());
        }
        for (path, _) in placed.iter_mut().filter(|(path, _)| path.len() == length) {
            let only_way = ways_up.get(path[length - 1]).filter(|ways| ways.len() == 1);
            path.extend(only_way.into_iter().flatten().flatten());
        }
    }
}
