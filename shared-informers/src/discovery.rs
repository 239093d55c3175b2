//! API discovery, which finds the served version and the names of a resource type.

use serde::{Deserialize, de::DeserializeOwned};

use crate::{Api, ApiError, Owner, Resource, resource::escaped};

/// A resource type as the API server serves it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServedType {
    /// The API group, empty for the core group.
    pub group: String,
    /// The most preferred version that has the type.
    pub version: String,
    /// The kind, such as `Workflow`.
    pub kind: String,
    /// The plural resource name, such as `workflows`.
    pub plural: String,
    /// Whether the type is namespaced.
    pub namespaced: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    /// In order of preference.
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Types {
    resources: Vec<Type>,
}

#[derive(Deserialize)]
struct Type {
    name: String,
    kind: String,
    namespaced: bool,
}

impl ServedType {
    /// Converts the type into a [`Resource`]. This leaks memory, so call it once per type.
    pub fn leak(&self) -> &'static Resource {
        let [group, version, kind, plural] =
            [&self.group, &self.version, &self.kind, &self.plural].map(|it| &*it.clone().leak());
        Box::leak(Box::new(Resource::new(group, version, kind, plural)))
    }
}

impl Api {
    /// Looks up a type by API group and plural name. Returns `None` if it is not installed.
    pub async fn discover(
        &self,
        group: &str,
        plural: &str,
    ) -> Result<Option<ServedType>, ApiError> {
        self.discover_where(group, |it| it.name == plural).await
    }

    /// Looks up the type that an owner reference points to. Returns `None` if it is not installed.
    pub async fn discover_owner(&self, owner: &Owner) -> Result<Option<ServedType>, ApiError> {
        // A subresource such as `workflows/status` has its parent's kind.
        self.discover_where(owner.group(), |it| it.kind == *owner.kind && !it.name.contains('/'))
            .await
    }

    async fn discover_where(
        &self,
        group: &str,
        is_wanted: impl Fn(&Type) -> bool,
    ) -> Result<Option<ServedType>, ApiError> {
        let (root, versions) = match group {
            "" => ("/api".into(), vec![Version { version: "v1".into() }]),
            _ => {
                let root = format!("/apis/{}", escaped(group));
                let Group { versions } = self.document(&root).await?;
                (root, versions)
            }
        };
        // A type may exist in only some of its group's versions, so try each in turn.
        for Version { version } in versions {
            let path = format!("{root}/{}", escaped(&version));
            let Types { resources } = self.document(&path).await?;
            if let Some(Type { name, kind, namespaced }) = resources.into_iter().find(&is_wanted) {
                let group = group.into();
                return Ok(Some(ServedType { group, version, kind, plural: name, namespaced }));
            }
        }
        Ok(None)
    }

    async fn document<T: DeserializeOwned + Default>(&self, path: &str) -> Result<T, ApiError> {
        match self.get(path).await {
            Err(error) if error.code() == Some(404) => Ok(T::default()),
            json => Ok(serde_json::from_slice(&json?)?),
        }
    }
}
