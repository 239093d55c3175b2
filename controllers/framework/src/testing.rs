//! For tests of decisions, which need neither a server nor a mock.
#![allow(clippy::unwrap_used, reason = "a test should fail at its first mistake")]

use std::sync::Arc;

use serde_json::Value;
use shared_informers::{Kind, Record};

use crate::{Change, Plan, plan::Action};

pub fn record<R: Record>(kind: Kind<R>, object: &Value) -> Arc<R> {
    Arc::new(kind.decode(object.to_string().as_bytes()).unwrap())
}

/// `object` with a JSON merge patch applied.
pub fn merged(mut object: Value, patch: &Value) -> Value {
    let Some(fields) = patch.as_object() else { return patch.clone() };
    if !object.is_object() {
        object = Value::Object(Default::default());
    }
    for (key, value) in fields {
        let previous = object.as_object_mut().unwrap().remove(key);
        if !value.is_null() {
            object[key] = merged(previous.unwrap_or_default(), value);
        }
    }
    object
}

impl Change {
    pub fn body(&self) -> Value {
        match &self.action {
            Action::Create(body) | Action::Patch { body, .. } => body.parse().unwrap(),
            Action::Delete => Value::Null,
        }
    }
}

impl Plan {
    /// Such as `["create group", "patch pod"]`.
    pub fn summary(&self) -> Vec<String> {
        self.changes().map(|change| format!("{} {}", change.verb(), change.key().name)).collect()
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.changes().map(Change::body).collect()
    }

    /// The message of the first Warning with this reason.
    pub fn warning(&self, reason: &str) -> Option<String> {
        let warning = self.warnings.iter().find(|warning| warning.reason == reason)?;
        Some(warning.message.clone())
    }

    pub fn warning_reasons(&self) -> Vec<&'static str> {
        self.warnings.iter().map(|warning| warning.reason).collect()
    }
}
