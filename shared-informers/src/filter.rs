//! Filters, which choose the objects that a store holds.

use std::sync::Arc;

use crate::{
    InvalidSelector,
    selector::{Selector, Term},
};

/// A filter that chooses the objects in a store. Each method adds a further condition.
///
/// The conditions that all filters of a watch have in common are sent to the API server as a
/// selector. The rest are evaluated on the client. An object that passes no filter is not cached,
/// and an object that stops passing is reported as removed.
pub struct Filter<R> {
    pub(crate) selector: Selector,
    pub(crate) predicates: Vec<Predicate<R>>,
}

type Predicate<R> = Arc<dyn Fn(&R) -> bool + Send + Sync>;

impl<R> Filter<R> {
    /// Creates a filter that every object passes.
    pub fn all() -> Self {
        Self { selector: Selector::default(), predicates: Vec::new() }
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

    /// Adds a predicate, for a condition that a selector cannot express.
    ///
    /// The predicate runs again only when the object changes or is relisted, so its result should
    /// depend only on the record.
    pub fn matching(mut self, test: impl Fn(&R) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Arc::new(test));
        self
    }

    pub(crate) fn is_all(&self) -> bool {
        self.selector.0.is_empty() && self.predicates.is_empty()
    }
}

impl<R> Clone for Filter<R> {
    fn clone(&self) -> Self {
        Self { selector: self.selector.clone(), predicates: self.predicates.clone() }
    }
}
