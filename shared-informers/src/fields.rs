//! Declarations of the fields that a reader needs, and the size limits on them.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{Decoder, Metadata, Pairs, Record};

/// The longest value, in bytes, that is kept unchanged.
const LONGEST_VALUE: usize = 2 << 10;
/// The budget for one object's labels that match only a prefix. Its annotations get the same again.
const BYTES_UNDER_PREFIXES: usize = 16 << 10;
/// The overhead of a key-value pair: two allocations, their interner entries, and a slice element.
const BYTES_PER_PAIR: usize = 96;

/// A declaration of the labels, annotations and costly fields to keep in a record.
///
/// Pass it to [`Kind::keeping`]. A *costly* field is an optional field of a record that is filled
/// only on request.
///
/// A key that ends in `*` matches all keys with that prefix.
///
/// Anyone who can edit an object controls its size, so there are two limits. A value of over 2 KiB
/// is replaced by a short placeholder that does not parse as a valid value. Keys that match only a
/// prefix are kept up to 16 KiB per object, counting 96 bytes per pair plus its text.
/// [`Pairs::is_abridged`] reports whether either limit was exceeded.
///
/// [`Kind::keeping`]: crate::Kind::keeping
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fields {
    limited: [Keys; PARTS.len()],
    whole: [Keys; PARTS.len()],
    costly: Keys,
    has_limits: bool,
}

type Keys = &'static [&'static str];

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Labels,
    Annotations,
    Data,
}

const PARTS: [Part; 3] = [Part::Labels, Part::Annotations, Part::Data];

/// How a key was declared. If several readers declare it, the greatest variant applies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wanted {
    ByPrefix,
    ByName,
    Whole,
}

impl Fields {
    /// The empty declaration, with no labels, annotations or costly fields.
    pub const NONE: Self =
        Self { limited: [&[]; 3], whole: [&[]; 3], costly: &[], has_limits: true };

    /// Sets the labels to keep, subject to the size limits.
    pub const fn labels(mut self, keys: &'static [&'static str]) -> Self {
        self.limited[Part::Labels as usize] = keys;
        self
    }

    /// Sets the annotations to keep, subject to the size limits.
    pub const fn annotations(mut self, keys: &'static [&'static str]) -> Self {
        self.limited[Part::Annotations as usize] = keys;
        self
    }

    /// Sets the labels to keep without size limits. Use this for types that tenants cannot write.
    pub const fn whole_labels(mut self, keys: &'static [&'static str]) -> Self {
        self.whole[Part::Labels as usize] = keys;
        self
    }

    /// Sets the annotations to keep without size limits, such as those with a controller's state.
    pub const fn whole_annotations(mut self, keys: &'static [&'static str]) -> Self {
        self.whole[Part::Annotations as usize] = keys;
        self
    }

    /// Sets the entries of a ConfigMap's `data` to keep. They have no size limit.
    pub const fn data(mut self, keys: &'static [&'static str]) -> Self {
        self.whole[Part::Data as usize] = keys;
        self
    }

    /// Sets the costly fields to fill, such as [`Pod::USAGE`](crate::records::Pod::USAGE). The
    /// other costly fields stay empty.
    pub const fn costly(mut self, fields: &'static [&'static str]) -> Self {
        self.costly = fields;
        self
    }

    pub(crate) const fn without_limits(self) -> Self {
        Self { has_limits: false, ..self }
    }

    /// Whether adding `other` to this declaration would leave every record unchanged.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let has_all = |part: Part| {
            let mut keys = other.limited[part as usize].iter().chain(other.whole[part as usize]);
            keys.all(|key| self.wants(part, key) == Some(Wanted::Whole))
        };
        self == other
            || (PARTS.into_iter().all(has_all)
                && other.costly.iter().all(|field| self.costly.contains(field)))
    }

    fn wants(&self, part: Part, key: &str) -> Option<Wanted> {
        let matches = |pattern: &&str| {
            pattern.strip_suffix('*').map_or(*pattern == key, |prefix| key.starts_with(prefix))
        };
        let limited = self.limited[part as usize];
        if self.whole[part as usize].iter().any(matches) {
            Some(Wanted::Whole)
        } else if !limited.iter().any(matches) {
            None
        } else if !self.has_limits {
            Some(Wanted::Whole)
        } else {
            Some(if limited.contains(&key) { Wanted::ByName } else { Wanted::ByPrefix })
        }
    }
}

/// In these methods, `R` is the record type whose [`Record::DEFAULT_FIELDS`] apply. It can differ
/// from the store's record type, which may wrap `R`.
impl Decoder {
    /// Returns the labels in `metadata` that the record's readers have declared.
    pub fn labels<R: Record>(&mut self, metadata: &Metadata) -> Pairs {
        self.declared::<R>(Part::Labels, &metadata.labels, Some(&metadata.name))
    }

    /// Returns the annotations in `metadata` that the record's readers have declared.
    pub fn annotations<R: Record>(&mut self, metadata: &Metadata) -> Pairs {
        self.declared::<R>(Part::Annotations, &metadata.annotations, None)
    }

    /// Returns `true` if any reader has declared this costly field.
    pub fn keeps<R: Record>(&self, field: &str) -> bool {
        self.fields::<R>().any(|fields| fields.costly.contains(&field))
    }

    pub(crate) fn keeps_key<R: Record>(&self, part: Part, key: &str) -> bool {
        self.wants::<R>(part, key).is_some()
    }

    fn fields<R: Record>(&self) -> impl Iterator<Item = &Fields> {
        self.declarations.iter().map(|declared| declared.as_ref().unwrap_or(&R::DEFAULT_FIELDS))
    }

    fn wants<R: Record>(&self, part: Part, key: &str) -> Option<Wanted> {
        self.fields::<R>().filter_map(|fields| fields.wants(part, key)).max()
    }

    pub(crate) fn declared<R: Record>(
        &mut self,
        part: Part,
        all: &BTreeMap<String, String>,
        name: Option<&str>,
    ) -> Pairs {
        let (mut kept, mut room) = (Vec::new(), BYTES_UNDER_PREFIXES);
        let mut left_out: Option<DefaultHasher> = None;
        for (key, value) in all {
            let Some(wanted) = self.wants::<R>(part, key) else { continue };
            let stand_in = (wanted != Wanted::Whole && value.len() > LONGEST_VALUE).then(|| {
                let digest = left_out.get_or_insert_default();
                value.hash(digest);
                format!("<{} bytes, not kept, {:016x}>", value.len(), digest.finish())
            });
            let value = stand_in.as_ref().unwrap_or(value);
            if wanted == Wanted::ByPrefix {
                let Some(left) = room.checked_sub(BYTES_PER_PAIR + key.len() + value.len()) else {
                    (key, value).hash(left_out.get_or_insert_default());
                    continue;
                };
                room = left;
            }
            kept.push((self.text(key), self.text(value)));
        }
        self.share_pairs(kept, left_out.map(|digest| digest.finish()), name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;
    use crate::records::{PODS, Pod};

    const FIELDS: Fields = Fields::NONE.annotations(&["z/named", "a/*"]).whole_annotations(&["w"]);

    fn pod(fields: Fields, annotations: Value) -> Pod {
        let pod = json!({
            "metadata": {"labels": {"app": "x"}, "annotations": annotations},
            "spec": {"tolerations": [{"key": "k"}]},
        });
        PODS.keeping(fields).decode(pod.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_record_has_what_was_declared_and_no_more() {
        let annotations = || json!({"a/1": "1", "b": "2", "z/named": "3", "z/named-too": "4"});
        let narrow = pod(FIELDS, annotations());
        let keys = Vec::from_iter(narrow.annotations.iter().map(|(key, _)| key.as_str()));
        assert_eq!(keys, ["a/1", "z/named"]);
        assert!(narrow.labels.get("app").is_none() && narrow.tolerations.is_empty());
        assert!(narrow.usage.is_empty() && !narrow.annotations.is_abridged());

        let wide = Fields::NONE.labels(&["*"]).costly(&[Pod::TOLERATIONS, Pod::USAGE]);
        let wide = pod(wide, annotations());
        assert!(wide.labels.has("app", "x") && wide.tolerations.len() == 1);
        assert!(!wide.usage.is_empty());
    }

    #[test]
    fn a_record_around_a_built_in_one_gets_its_default_fields() {
        #[derive(PartialEq)]
        struct Wrapper(Pod);

        impl Record for Wrapper {
            fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, crate::DecodeError> {
                Pod::decode(json, decoder).map(Self)
            }

            fn meta(&self) -> &crate::Meta {
                &self.0.meta
            }
        }

        let json = br#"{"metadata": {"labels": {"controller-revision-hash": "1"}}}"#;
        let Wrapper(pod) = crate::Kind::new(PODS.resource).decode(json).unwrap();
        assert!(pod.labels.has("controller-revision-hash", "1") && !pod.usage.is_empty());
    }

    #[test]
    fn a_long_value_is_present_but_is_no_part_of_itself() {
        let with = |key: &str, value: String| pod(FIELDS, json!({key: value})).annotations;
        let at_limit = "7".repeat(LONGEST_VALUE);
        assert!(with("z/named", at_limit.clone()).has("z/named", &at_limit));

        let [one, other] = ["1", "2"].map(|end| with("z/named", at_limit.clone() + end));
        let stand_in = one.get("z/named").unwrap();
        assert!(one.is_abridged() && stand_in.starts_with("<2049 bytes, not kept, "));
        assert_ne!(one, other, "an edit must still wake the controller");

        let live = pod(FIELDS.without_limits(), json!({"a/1": "7".repeat(250_000)})).annotations;
        assert!(!live.is_abridged() && live.get("a/1").unwrap().len() == 250_000);
        let own = with("w", "7".repeat(250_000));
        assert!(!own.is_abridged() && own.get("w").unwrap().len() == 250_000);
    }

    #[test]
    fn many_keys_under_a_prefix_are_bounded_and_crowd_out_no_named_one() {
        for (count, length) in [(120, LONGEST_VALUE), (20_000, 1)] {
            let with_last = |last: &str| {
                let pairs = (0..count).map(|n| (format!("a/{n}"), "x".repeat(length).into()));
                let mut all: Map<_, _> = pairs.collect();
                all.insert("a/z".into(), last.repeat(LONGEST_VALUE).into());
                all.insert("z/named".into(), "kept".into());
                pod(FIELDS, all.into()).annotations
            };
            let kept = with_last("1");
            let matched = kept.iter().filter(|(key, _)| key.starts_with("a/"));
            let bytes = matched.map(|(key, value)| BYTES_PER_PAIR + key.len() + value.len());
            assert!((12 << 10..=16 << 10).contains(&bytes.sum::<usize>()));
            assert!(kept.is_abridged() && kept.has("z/named", "kept"));
            assert_ne!(kept, with_last("2"));
        }
    }
}
