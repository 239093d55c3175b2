//! Which objects a store holds.

use std::sync::Arc;

use crate::{
    InvalidSelector,
    selector::{Selector, Term},
};

/// The objects that a reader cares about. Each call narrows it further.
///
/// The API server is asked for what the filters of one watch have in common, and the rest is checked
/// here. An object that passes no filter is not kept, and one that stops passing counts as removed.
pub struct Filter<R> {
    pub(crate) selector: Selector,
    pub(crate) predicates: Vec<Predicate<R>>,
}

type Predicate<R> = Arc<dyn Fn(&R) -> bool + Send + Sync>;

impl<R> Filter<R> {
    /// Every object.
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

    /// Requires a field that the API server can select by to have one of these values.
    pub fn field_in(mut self, field: &str, values: impl IntoIterator<Item: Into<String>>) -> Self {
        self.selector.0.push(Term::field_in(field, values.into_iter().map(Into::into)));
        self
    }

    /// Adds a test that no selector can say. It is not asked again until the object changes or is
    /// listed, so it should depend on nothing else.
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
