//! What a controller's role must allow.

use shared_informers::{Resource, Scope, Text};

use crate::Setup;

/// One verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Permission {
    /// `None` for the whole cluster.
    pub namespace: Option<Text>,
    /// The API group.
    pub group: &'static str,
    /// The plural name, with any subresource.
    pub resource: String,
    /// `None` for every object.
    pub name: Option<Text>,
    /// Such as `patch`.
    pub verb: &'static str,
}

impl Permission {
    /// Each of `verbs` on the objects in a scope.
    pub fn each(resource: &Resource, scope: &Scope, verbs: &[&'static str]) -> Vec<Self> {
        let (namespace, name) = match scope {
            Scope::Namespace(namespace) => (Some(namespace), None),
            Scope::Object(key) => {
                (Some(&key.namespace).filter(|namespace| !namespace.is_empty()), Some(&key.name))
            }
            _ => (None, None),
        };
        let permission = |verb: &&'static str| Self {
            namespace: namespace.cloned(),
            group: resource.group,
            resource: resource.plural.into(),
            name: name.cloned(),
            verb,
        };
        verbs.iter().map(permission).collect()
    }
}

impl Setup<'_> {
    /// Declares what the controller does to a type besides watching it.
    pub fn permit(&mut self, resource: &Resource, verbs: &[&'static str]) {
        self.permit_within(resource, &Scope::All, verbs);
    }

    /// The same for only some objects of the type.
    pub fn permit_within(&mut self, resource: &Resource, scope: &Scope, verbs: &[&'static str]) {
        self.needs.permissions.extend(Permission::each(resource, scope, verbs));
    }

    /// Declares that the controller patches a type's status.
    pub fn permit_status(&mut self, resource: &Resource) {
        self.permit_subresource(resource, "status", &["patch"]);
    }

    /// Declares what the controller does to a subresource, such as `create` on a pod's `eviction`.
    pub fn permit_subresource(
        &mut self,
        resource: &Resource,
        subresource: &str,
        verbs: &[&'static str],
    ) {
        self.permit_subresource_within(resource, subresource, &Scope::All, verbs);
    }

    /// The same for only some objects of the type.
    pub fn permit_subresource_within(
        &mut self,
        resource: &Resource,
        subresource: &str,
        scope: &Scope,
        verbs: &[&'static str],
    ) {
        for mut permission in Permission::each(resource, scope, verbs) {
            permission.resource = format!("{}/{subresource}", resource.plural);
            self.needs.permissions.insert(permission);
        }
    }
}
