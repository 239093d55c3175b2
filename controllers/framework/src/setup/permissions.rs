//! The RBAC permissions that a controller declares.

use shared_informers::{Resource, Scope, Text};

use crate::Setup;

/// The RBAC permission to use one verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Permission {
    /// The namespace in which the permission applies, or `None` for the whole cluster.
    pub namespace: Option<Text>,
    /// The API group.
    pub group: &'static str,
    /// The plural name of the resource, with the subresource if there is one, as in `pods/status`.
    pub resource: String,
    /// The name of the only object to which the permission applies, or `None` for all objects.
    pub name: Option<Text>,
    /// The verb, such as `patch`.
    pub verb: &'static str,
}

impl Permission {
    /// Returns one permission for each of `verbs`, limited to the objects in `scope`.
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
    /// Declares that the controller uses these verbs on a type, in the whole cluster.
    ///
    /// Requesting a store already declares `list` and `watch`.
    pub fn permit(&mut self, resource: &Resource, verbs: &[&'static str]) {
        self.permit_within(resource, &Scope::All, verbs);
    }

    /// Like [`Self::permit`], but only for the objects in `scope`.
    pub fn permit_within(&mut self, resource: &Resource, scope: &Scope, verbs: &[&'static str]) {
        self.needs.permissions.extend(Permission::each(resource, scope, verbs));
    }

    /// Declares that the controller patches a type's status.
    pub fn permit_status(&mut self, resource: &Resource) {
        self.permit_subresource(resource, "status", &["patch"]);
    }

    /// Declares that the controller uses these verbs on a subresource, such as `create` on a pod's
    /// `eviction`.
    pub fn permit_subresource(
        &mut self,
        resource: &Resource,
        subresource: &str,
        verbs: &[&'static str],
    ) {
        self.permit_subresource_within(resource, subresource, &Scope::All, verbs);
    }

    /// Like [`Self::permit_subresource`], but only for the objects in `scope`.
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
