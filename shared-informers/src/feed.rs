//! Fills one table from a watch. Each object is decoded once, then tested by each reader's filter.

use std::{any::Any, sync::Arc};

use hashbrown::{HashMap, HashSet};

use crate::{
    DecodeError, Decoder, Fields, Filter, Kind, ObjectKey, Record, Store, StoreState, Text,
    filter::Predicate,
    gate::Gate,
    health::{Failure, guarded},
    selector::{RawObject, Selector},
    state::Progress,
    table::{Readers, Table},
    wire::{Encoding, Identity},
};

/// Panics slow down the thread that all watches share. After panics on this many objects, a
/// reader's decoder and filter are suspended until the next list.
const MOST_PANICS: usize = 100;

pub(crate) struct Feed<R> {
    table: Arc<Table<R>>,
    decoder: Decoder,
    readers: Vec<Reader<R>>,
    /// The resource versions of skipped objects. Samples include these objects, and their absence
    /// from the table must not count as drift.
    skipped: HashMap<ObjectKey, Text>,
}

struct Reader<R> {
    store: Store<R>,
    kind: Kind<R>,
    filter: Filter<R>,
    /// Whether the filter passed nothing when the last list began. See [`Filter::once`].
    is_dormant: bool,
    /// The part of the filter's selector that the API server does not apply.
    local: Selector,
    /// The objects whose current version made the decoder or the filter panic.
    culprits: HashSet<ObjectKey>,
    failure: Option<Failure>,
}

/// A [`Feed`] of any record type.
pub(crate) trait AnyFeed: Any + Send + Sync {
    fn selectors(&self) -> Vec<&Selector>;
    fn gates(&self) -> Vec<Arc<Gate>>;

    /// Records the selector that the API server applies, and returns the cheapest usable encoding.
    fn prepare(&mut self, applied: &Selector) -> Encoding;

    /// Processes a new version of an object. Returns its resource version, if that was decoded.
    fn accept(&mut self, object: &RawObject<'_>) -> Result<Option<Text>, DecodeError>;

    fn remove(&mut self, key: &ObjectKey);
    fn begin_list(&mut self);
    fn finish_list(&mut self);
    fn tidy(&mut self);
    fn set_state(&self, state: &StoreState);

    /// The number of records.
    fn len(&self) -> usize;

    /// The number of objects in the scope, or `None` if every reader is filtered.
    fn count(&self) -> Option<usize>;

    /// The keys of all stored and skipped objects.
    fn keys(&self) -> Vec<ObjectKey>;

    fn version_of(&self, key: &ObjectKey) -> Option<Text>;

    /// Whether the feed is certain to store or skip this object once the watch has delivered it.
    fn must_know(&self, object: &RawObject<'_>) -> bool;

    /// Whether the object certainly passes a reader's selector, so that the watch delivers it.
    fn is_selected(&self, object: &RawObject<'_>) -> bool;
}

impl<R: Record> Feed<R> {
    pub(crate) fn new(kind: Kind<R>) -> Self {
        Self {
            table: Table::new(),
            decoder: kind.decoder(),
            readers: Vec::new(),
            skipped: HashMap::new(),
        }
    }

    /// Whether another reader with this declaration can share the records. A reader without a
    /// declaration must get exactly the default fields.
    pub(crate) fn can_serve(&self, fields: Option<&Fields>) -> bool {
        let is_within_default = |fields| R::DEFAULT_FIELDS.covers(fields);
        self.readers.len() < Readers::BITS as usize
            && match fields {
                Some(fields) => {
                    !self.decoder.declarations.contains(&None) || is_within_default(fields)
                }
                None => self.decoder.declarations.iter().flatten().all(is_within_default),
            }
    }

    pub(crate) fn add_reader(
        &mut self,
        kind: Kind<R>,
        filter: Filter<R>,
        progress: Arc<Progress>,
    ) -> Store<R> {
        let store = Store::new(self.table.clone(), 1 << self.readers.len(), progress);
        let (is_dormant, local, culprits, failure) = Default::default();
        let reader =
            Reader { store: store.clone(), kind, filter, is_dormant, local, culprits, failure };
        self.readers.push(reader);
        self.declare_fields();
        store
    }

    /// Has the decoder keep the fields of every reader that is not dormant.
    fn declare_fields(&mut self) {
        self.decoder.declarations.clear();
        for reader in self.readers.iter().filter(|reader| !reader.is_dormant) {
            if !self.decoder.declarations.contains(&reader.kind.fields) {
                self.decoder.declarations.push(reader.kind.fields);
            }
        }
    }

    /// Clears the failure of each of `readers` for which this object was the only remaining cause.
    fn acquit(&mut self, key: &ObjectKey, readers: Readers) {
        for reader in &mut self.readers {
            let is_meant = reader.store.reader & readers != 0 && !reader.is_resting();
            if is_meant && reader.culprits.remove(key) && reader.culprits.is_empty() {
                reader.failure = None;
            }
        }
    }

    /// Handles an object that gives no new record. The readers in `undecided` keep their old one.
    fn skip(
        &mut self,
        object: &RawObject<'_>,
        undecided: Readers,
    ) -> Result<Identity, DecodeError> {
        let identity = Identity::of(object.format, object.bytes)?;
        let key = identity.key();
        self.table.keep(&key, undecided);
        self.settle(&key, &identity.resource_version, undecided);
        Ok(identity)
    }

    fn settle(&mut self, key: &ObjectKey, version: &str, undecided: Readers) {
        if undecided == 0 {
            self.skipped.remove(key);
        } else {
            self.skipped.insert(key.clone(), version.into());
        }
        self.acquit(key, !undecided);
    }
}

impl<R: Record> Reader<R> {
    fn is_resting(&self) -> bool {
        self.culprits.len() >= MOST_PANICS
    }

    /// Whether a sampled object certainly passes this reader's selector and the given predicates.
    fn admits(&self, object: &RawObject<'_>, predicates: &[Predicate<R>]) -> bool {
        let selector = &self.filter.selector;
        // The API server may evaluate such a field selector differently from this crate.
        if selector.needs_json::<R>() {
            return false;
        }
        match selector.selects::<R>(object, None) {
            Some(is_selected) if !is_selected || predicates.is_empty() => is_selected,
            _ => self.failure.is_none() && passes(self.kind, selector, predicates, object),
        }
    }

    fn blame(&mut self, role: &str, kind: &str, key: &ObjectKey, panic: &str) {
        if self.culprits.insert(key.clone()) && self.culprits.len() == 1 {
            let reason = format!("{role} panicked on {kind} {key}: {panic}");
            self.failure = Some(self.store.health.fail(reason));
        }
    }
}

impl<R: Record> AnyFeed for Feed<R> {
    fn selectors(&self) -> Vec<&Selector> {
        self.readers.iter().map(|reader| &reader.filter.selector).collect()
    }

    fn gates(&self) -> Vec<Arc<Gate>> {
        self.readers.iter().flat_map(|reader| &reader.filter.gates).cloned().collect()
    }

    fn prepare(&mut self, applied: &Selector) -> Encoding {
        let mut needs_json = false;
        for reader in &mut self.readers {
            reader.local = reader.filter.selector.without(applied);
            needs_json |= reader.local.needs_json::<R>();
        }
        match () {
            () if needs_json => Encoding::Json,
            () if R::reads_only_metadata() => Encoding::Metadata,
            () if R::DECODE_PROTOBUF.is_some() => Encoding::Protobuf,
            () => Encoding::Json,
        }
    }

    fn accept(&mut self, object: &RawObject<'_>) -> Result<Option<Text>, DecodeError> {
        let (mut asking, mut undecided, kind) = (0, 0, self.decoder.resource.kind);
        for reader in self.readers.iter().filter(|reader| !reader.is_dormant) {
            if reader.is_resting() {
                undecided |= reader.store.reader;
            } else if reader.local.selects::<R>(object, None) != Some(false) {
                asking |= reader.store.reader;
            }
        }
        if asking == 0 {
            return Ok(Some(self.skip(object, undecided)?.resource_version.into()));
        }
        let decoded = guarded(|| object.format.record::<R>(object.bytes, &mut self.decoder));
        self.decoder.interner.finish_object(object.bytes.len());
        let record = match decoded {
            Ok(Ok(record)) => record,
            Ok(Err(error)) => {
                self.skip(object, asking | undecided)?;
                return Err(error);
            }
            Err(panic) => {
                let key = self.skip(object, asking | undecided)?.key();
                let readers = self.readers.iter_mut().filter(|it| it.store.reader & asking != 0);
                readers.for_each(|reader| reader.blame("the decoder", kind, &key, &panic));
                return Ok(None);
            }
        };

        let (key, version) = (record.meta().key.clone(), record.meta().resource_version.clone());
        let (mut shown, mut is_unreadable) = (0, false);
        for reader in self.readers.iter_mut().filter(|reader| reader.store.reader & asking != 0) {
            let passes = guarded(|| {
                let is_selected = reader.local.selects(object, Some(&record))?;
                Some(is_selected && reader.filter.predicates.iter().all(|test| test(&record)))
            });
            match &passes {
                Ok(Some(true)) => shown |= reader.store.reader,
                Ok(Some(false)) => {}
                Ok(None) => is_unreadable = true,
                Err(panic) => reader.blame("a filter", kind, &key, panic),
            }
            if !matches!(passes, Ok(Some(_))) {
                undecided |= reader.store.reader;
            }
        }
        if undecided != 0 {
            shown |= self.table.find(&key).map_or(0, |entry| entry.readers & undecided);
        }
        if shown == 0 {
            self.table.remove(&key);
        } else {
            self.table.insert(record, shown);
        }
        self.settle(&key, &version, undecided);
        if is_unreadable {
            return Err(DecodeError::new("the object cannot be checked against a selector"));
        }
        Ok(Some(version))
    }

    fn remove(&mut self, key: &ObjectKey) {
        self.table.remove(key);
        self.settle(key, "", 0);
    }

    fn begin_list(&mut self) {
        self.table.begin_list();
        self.skipped.clear();
        for reader in &mut self.readers {
            reader.culprits.clear();
            reader.is_dormant = reader.filter.is_dormant();
        }
        self.declare_fields();
    }

    fn finish_list(&mut self) {
        self.table.finish_list();
        for reader in self.readers.iter_mut().filter(|reader| reader.culprits.is_empty()) {
            reader.failure = None;
        }
    }

    fn tidy(&mut self) {
        for Reader { store, filter, .. } in self.readers.iter().filter(|it| it.filter.is_rechecked)
        {
            // A record that makes a predicate panic is kept. Its next change reports the panic.
            let fails = |record: &R| {
                guarded(|| filter.predicates.iter().all(|test| test(record))) == Ok(false)
            };
            for record in store.all().iter().filter(|record| fails(record)) {
                self.table.keep(&record.meta().key, !store.reader);
            }
        }
        self.table.tidy();
        self.decoder.interner.sweep();
    }

    fn set_state(&self, state: &StoreState) {
        self.readers.iter().for_each(|reader| reader.store.health.set_watch_state(state.clone()));
    }

    fn len(&self) -> usize {
        self.table.len()
    }

    fn count(&self) -> Option<usize> {
        let left_out = self.skipped.keys().filter(|key| self.table.find(key).is_none());
        let has_all = self.readers.iter().any(|reader| reader.filter.is_all());
        has_all.then(|| self.table.len() + left_out.count())
    }

    fn keys(&self) -> Vec<ObjectKey> {
        let held = self.table.shown_to(Readers::MAX);
        held.iter().map(|record| &record.meta().key).chain(self.skipped.keys()).cloned().collect()
    }

    fn version_of(&self, key: &ObjectKey) -> Option<Text> {
        let stored = || Some(self.table.find(key)?.record.meta().resource_version.clone());
        self.skipped.get(key).cloned().or_else(stored)
    }

    fn must_know(&self, object: &RawObject<'_>) -> bool {
        // Some predicates may have given another result when the object arrived.
        self.readers
            .iter()
            .any(|it| !it.filter.may_vary && it.admits(object, &it.filter.predicates))
    }

    fn is_selected(&self, object: &RawObject<'_>) -> bool {
        self.readers.iter().any(|reader| reader.admits(object, &[]))
    }
}

/// Whether an object can be decoded, and passes both the selector and the predicates.
pub(crate) fn passes<R: Record>(
    kind: Kind<R>,
    selector: &Selector,
    predicates: &[Predicate<R>],
    object: &RawObject<'_>,
) -> bool {
    let passes = guarded(|| {
        let record = object.format.record::<R>(object.bytes, &mut kind.decoder()).ok()?;
        let is_selected = selector.selects(object, Some(&record))?;
        Some(is_selected && predicates.iter().all(|test| test(&record)))
    });
    passes == Ok(Some(true))
}
