//! Watches the ConfigMap, and keeps the last valid configuration after an invalid edit.

use std::{path::PathBuf, sync::Arc};

use controllers_framework::Setup;
use shared_informers::{Meta, ObjectKey, Scope, Store, Subscription, records::ConfigMap};
use tokio::sync::watch;

use super::config::{Config, Input};
use crate::{
    kinds::{CONFIG_MAPS, keys},
    sources::Source,
};

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) config_map: Meta,
    /// The configuration text in the ConfigMap, whether or not it is valid.
    pub(super) text: Option<Arc<str>>,
    pub(super) last_good: Arc<Config>,
    pub(super) error: Option<String>,
}

/// Tracks the ConfigMap. It also runs on standby replicas, so that a new leader knows the last
/// valid configuration.
pub(crate) struct SettingsWatcher {
    config_maps: Store<ConfigMap>,
    settings: watch::Sender<Option<Settings>>,
    _subscription: Subscription,
}

impl SettingsWatcher {
    pub(super) fn new(setup: &mut Setup<'_>, config_map: ObjectKey) -> Self {
        let config_maps = setup.scoped_store(CONFIG_MAPS, Scope::Object(config_map));
        let settings = watch::Sender::new(None::<Settings>);
        let shared = settings.clone();
        let subscription = config_maps.subscribe(move |update| {
            let before = shared.borrow().clone();
            let last_good = before.map(|before| before.last_good).unwrap_or_default();
            shared.send_replace(update.new.map(|ConfigMap { meta, data, .. }| {
                let text = data.get(keys::DISCOVERY_CONFIG).map(|text| text.as_str());
                let (last_good, error) =
                    match Config::parse(text.unwrap_or_default(), &meta.key.namespace) {
                        Ok(config) => (config.into(), None),
                        Err(error) => (last_good, Some(format!("{error:#}"))),
                    };
                Settings { config_map: meta.clone(), text: text.map(Into::into), last_good, error }
            }));
        });
        Self { config_maps, settings, _subscription: subscription }
    }

    /// Returns the current settings, or `None` if the ConfigMap does not exist.
    pub(super) fn current(&self) -> Option<Settings> {
        self.settings.borrow().clone()
    }

    pub(crate) fn config_maps(&self) -> &Store<ConfigMap> {
        &self.config_maps
    }

    /// Waits until a source is configured to read a file, and returns the file's path.
    pub(crate) async fn file_of(&self, source: Source) -> PathBuf {
        let mut settings = self.settings.subscribe();
        loop {
            let current = settings.borrow_and_update().clone();
            let entry = current.as_ref().and_then(|current| current.last_good.entry(source));
            if let Some(Input::Fabric(fabric)) = entry.map(|entry| &entry.input)
                && let Some(path) = fabric.path()
            {
                return path.into();
            }
            // This cannot fail, since `self` holds the sender.
            settings.changed().await.ok();
        }
    }
}
