//! The labels or annotations of a record.

use std::{
    fmt,
    hash::{Hash, Hasher},
    num::NonZeroU64,
    sync::Arc,
};

use crate::{Decoder, Text};

/// With fewer pairs than this, splitting one off saves less than it costs.
const FEWEST_PAIRS_TO_SPLIT: usize = 6;

/// Labels or annotations, sorted by key.
#[derive(Clone, Default)]
pub struct Pairs(pub(crate) Arc<KeptPairs>);

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct KeptPairs {
    pairs: Box<[(Text, Text)]>,
    /// If this is set, `pairs` has only the pair that was split off, and this has the rest.
    others: Option<Arc<KeptPairs>>,
    /// A hash of the content that exceeded the limits, so that editing it still changes the record.
    left_out: Option<NonZeroU64>,
}

impl Pairs {
    /// Returns the value for `key`.
    pub fn get(&self, key: &str) -> Option<&Text> {
        [&*self.0.pairs, self.others()].into_iter().find_map(|pairs| {
            let position = pairs.binary_search_by(|(known, _)| known.as_str().cmp(key));
            position.ok().map(|position| &pairs[position].1)
        })
    }

    /// Returns `true` if `key` is present with exactly this value.
    pub fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|known| *known == value)
    }

    /// Returns an iterator over the keys and values, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        let (own, others) = (&*self.0.pairs, self.others());
        let (before, after) = others.split_at(others.partition_point(|it| Some(it) < own.first()));
        before.iter().chain(own).chain(after).map(|(key, value)| (key, value))
    }

    /// Returns `true` if the object exceeded the size limits of [`Fields`](crate::Fields).
    ///
    /// In that case a value is a placeholder, or a key that matches a prefix is missing. Before
    /// copying any values, read the object from the API server with
    /// [`Kind::without_limits`](crate::Kind::without_limits).
    pub fn is_abridged(&self) -> bool {
        self.0.left_out.is_some()
    }

    fn others(&self) -> &[(Text, Text)] {
        self.0.others.as_ref().map_or(&[], |others| &others.pairs)
    }
}

impl PartialEq for Pairs {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.left_out == other.0.left_out && self.iter().eq(other.iter()))
    }
}

impl Eq for Pairs {}

impl Hash for Pairs {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.0.pairs.len() + self.others().len()).hash(hasher);
        self.iter().for_each(|pair| pair.hash(hasher));
    }
}

impl fmt::Debug for Pairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Decoder {
    /// Returns the shared copy of sorted pairs.
    ///
    /// The Nodes of one rack often differ only in a label that holds their `name`, such as
    /// `kubernetes.io/hostname`. That pair is split off, so that they can share all the others.
    pub(crate) fn share_pairs(
        &mut self,
        mut pairs: Vec<(Text, Text)>,
        left_out: Option<u64>,
        name: Option<&str>,
    ) -> Pairs {
        if pairs.is_empty() && left_out.is_none() {
            return self.no_pairs.clone();
        }
        let left_out = left_out.map(|digest| NonZeroU64::MIN | digest);
        let name = name.filter(|_| pairs.len() >= FEWEST_PAIRS_TO_SPLIT);
        let Some(own) = name.and_then(|name| pairs.iter().position(|(_, value)| *value == name))
        else {
            return Pairs(self.share(KeptPairs { pairs: pairs.into(), others: None, left_out }));
        };
        let own = Box::new([pairs.remove(own)]);
        let others = self.share(KeptPairs { pairs: pairs.into(), ..KeptPairs::default() });
        Pairs(Arc::new(KeptPairs { pairs: own, others: Some(others), left_out }))
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use serde_json::{Value, json};

    use crate::{
        Record,
        records::{NODES, Node},
    };

    #[test]
    fn nodes_that_differ_only_in_their_name_share_their_other_labels() {
        let mut decoder = NODES.decoder();
        for own_key in ["a", "k3-host", "z"] {
            let mut labels_of = |name: &str, host: &str| {
                let mut labels = Value::from_iter((0..6).map(|n| (format!("k{n}"), "x")));
                labels[own_key] = host.into();
                let node = json!({"metadata": {"name": name, "labels": labels}}).to_string();
                Node::decode(node.as_bytes(), &mut decoder).unwrap().labels
            };
            let (one, two) = (labels_of("one", "one"), labels_of("two", "two"));
            assert_eq!((one.others().as_ptr(), one.others().len()), (two.others().as_ptr(), 6));
            assert!(one.has(own_key, "one") && one.has("k5", "x") && one.get("b").is_none());
            assert!(one.iter().is_sorted() && one.iter().count() == 7 && one != two);

            let (unsplit, hasher) = (labels_of("other", "one"), RandomState::new());
            assert_eq!((&unsplit, hasher.hash_one(&unsplit)), (&one, hasher.hash_one(&one)));
        }
    }
}
