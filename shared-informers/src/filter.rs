//! Filters, which choose the objects that a store holds.

use std::sync::Arc;

use crate::{
    InvalidSelector, Record, Resource, Store,
    gate::Gate,
    selector::{Selector, Subject, Term, Test},
};

/// A filter that chooses the objects in a store. Each method adds a further condition.
///
/// The conditions that all filters of a watch have in common are sent to the API server as a
/// selector. The rest are evaluated on the client. An object that passes no filter is not cached,
/// and an object that stops passing is reported as removed.
pub struct Filter<R> {
    pub(crate) selector: Selector,
    pub(crate) predicates: Vec<Predicate<R>>,
    pub(crate) gates: Vec<Arc<Gate>>,
    /// Those of `gates` that let no object through while they are closed.
    barriers: Vec<Arc<Gate>>,
    /// Whether stored records must be tested again from time to time.
    pub(crate) is_rechecked: bool,
    /// Whether a predicate might give another result for the same record later.
    pub(crate) may_vary: bool,
}

pub(crate) type Predicate<R> = Arc<dyn Fn(&R) -> bool + Send + Sync>;

impl<R> Filter<R> {
    /// Creates a filter that every object passes.
    pub fn all() -> Self {
        let (selector, predicates, gates, barriers) = Default::default();
        Self { selector, predicates, gates, barriers, is_rechecked: false, may_vary: false }
    }

    /// Adds a label selector in Kubernetes' syntax, such as `app=web,tier in (a,b)`.
    pub fn labels(mut self, selector: &str) -> Result<Self, InvalidSelector> {
        self.selector.0.extend(Selector::labels(selector)?.0);
        Ok(self)
    }

    /// Adds a field selector in Kubernetes' syntax, such as `spec.nodeName=n1`.
    pub fn fields(mut self, selector: &str) -> Result<Self, InvalidSelector> {
        self.selector.0.extend(Selector::fields(selector)?.0);
        Ok(self)
    }

    /// Requires a field to have one of `values`. The API server must support selecting by the
    /// field.
    pub fn field_in(mut self, field: &str, values: impl IntoIterator<Item: Into<String>>) -> Self {
        self.selector.0.push(Term::field_in(field, values.into_iter().map(Into::into)));
        self
    }

    /// Requires the object's controlling owner to be of this type, in any API version.
    ///
    /// Unlike a predicate, this is tested before the object is decoded, which saves CPU.
    pub fn controlled_by(mut self, owner: &'static Resource) -> Self {
        self.selector.0.push(Term { subject: Subject::Controller(owner), test: Test::Exists });
        self
    }

    /// Requires at least one of these annotations, with any value.
    ///
    /// Unlike a predicate, this is tested before the object is decoded, which saves CPU.
    pub fn with_any_annotation(mut self, keys: &'static [&'static str]) -> Self {
        self.selector.0.push(Term { subject: Subject::Annotations(keys), test: Test::Exists });
        self
    }

    /// Adds a predicate, for a condition that a selector cannot express.
    ///
    /// The predicate runs again only when the object changes or is relisted, so its result should
    /// depend only on the record.
    pub fn matching(mut self, test: impl Fn(&R) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Arc::new(test));
        self.may_vary = true;
        self
    }

    /// Like [`Self::matching`], for a function that is certain to depend only on the record.
    ///
    /// Prefer this where it applies. The manager can then take an object that passes, but is
    /// missing from the store, as proof that the store is stale.
    pub fn matching_fn(mut self, test: fn(&R) -> bool) -> Self
    where
        R: 'static,
    {
        self.predicates.push(Arc::new(test));
        self
    }

    /// Adds a predicate that applies only until `other` holds a record that passes `ends_it`.
    ///
    /// Use it when a controller needs few objects in most clusters, and all of them once a feature
    /// is in use. When the first such record appears, the type is listed again to fill the store.
    /// The predicate then stays off, even if that record is removed.
    ///
    /// The first list waits for `other` to be listed. If that takes over 10 s, the predicate is
    /// switched off too. So `other` must not share this store's watch.
    pub fn matching_until<T: Record>(
        mut self,
        test: impl Fn(&R) -> bool + Send + Sync + 'static,
        other: &Store<T>,
        ends_it: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Self {
        let gate = Gate::new(other, ends_it);
        self.gates.push(gate.clone());
        self.matching(move |record| gate.is_open() || test(record))
    }

    /// Keeps the store empty until `other` holds a record that passes `starts_it`.
    ///
    /// This is [`Self::matching_until`] with a predicate that nothing passes. In addition, the
    /// fields that this store declares are left out of other stores' records until then.
    pub fn once<T: Record>(
        self,
        other: &Store<T>,
        starts_it: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Self {
        let mut filter = self.matching_until(|_| false, other, starts_it);
        filter.barriers.extend(filter.gates.last().cloned());
        filter
    }

    /// Leaves out the objects that are no longer needed, judging by the records in `other`.
    ///
    /// Stored records are tested again every 5 s. An object that was left out is tested again only
    /// when it changes or is relisted, so `is_unneeded` should stay true once it is true. The first
    /// list waits up to 10 s for `other` to be listed, so `other` must not share this store's
    /// watch.
    pub fn excluding<T: Record>(
        mut self,
        other: &Store<T>,
        is_unneeded: impl Fn(&R, &Store<T>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.gates.push(Gate::waiting_for(other));
        self.is_rechecked = true;
        let other = other.clone();
        self.matching(move |record| !is_unneeded(record, &other))
    }

    pub(crate) fn is_dormant(&self) -> bool {
        self.barriers.iter().any(|gate| !gate.is_open())
    }

    pub(crate) fn is_all(&self) -> bool {
        self.selector.0.is_empty() && self.predicates.is_empty()
    }
}

impl<R> Clone for Filter<R> {
    fn clone(&self) -> Self {
        Self {
            selector: self.selector.clone(),
            predicates: self.predicates.clone(),
            gates: self.gates.clone(),
            barriers: self.barriers.clone(),
            is_rechecked: self.is_rechecked,
            may_vary: self.may_vary,
        }
    }
}
