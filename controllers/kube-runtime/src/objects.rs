use anyhow::{Context, Result};
use controllers_framework::Setup;
use kube::runtime::watcher;
use shared_informers::{Filter, Kind, Record, Scope, Store};

/// Selects which objects of a type a hosted controller watches.
///
/// A `watcher::Config` converts into the objects that match its label and field selectors, in all
/// namespaces. Its other settings have no effect, because the watch is shared.
#[derive(Clone)]
pub struct Objects {
    pub(crate) scope: Scope,
    config: watcher::Config,
}

impl Objects {
    /// Selects the objects in one namespace that match the selectors of `config`.
    pub fn namespaced(namespace: &str, config: watcher::Config) -> Self {
        Self { scope: Scope::Namespace(namespace.into()), config }
    }

    pub(crate) fn store<R: Record>(
        &self,
        kind: Kind<R>,
        setup: &mut Setup<'_>,
    ) -> Result<Store<R>> {
        let watcher::Config { label_selector, field_selector, .. } = &self.config;
        let filter = Filter::all()
            .labels(label_selector.as_deref().unwrap_or_default())
            .and_then(|filter| filter.fields(field_selector.as_deref().unwrap_or_default()))
            .with_context(|| format!("cannot watch {}", kind.resource.qualified_name()))?;
        Ok(setup.filtered_store(kind, self.scope.clone(), filter))
    }
}

impl From<watcher::Config> for Objects {
    fn from(config: watcher::Config) -> Self {
        Self { scope: Scope::All, config }
    }
}
