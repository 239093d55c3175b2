//! Records that hold whole kube-rs objects.

use std::{fmt, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;

use crate::{DecodeError, Decoder, Kind, Meta, ObjectKey, Owner, Record, Resource};

/// A record that holds a whole object as the kube-rs type `K`.
///
/// `K` can be a k8s-openapi type, a type from `#[derive(CustomResource)]`, a `DynamicObject`, or a
/// `PartialObjectMeta` for metadata only.
///
/// This uses many times the memory of a compact record, and subscribers are notified of every new
/// resource version.
pub struct Whole<K> {
    /// The object's identity and resource version.
    pub meta: Meta,
    /// The object.
    pub object: Arc<K>,
}

impl<K> PartialEq for Whole<K> {
    fn eq(&self, other: &Self) -> bool {
        self.meta == other.meta && self.meta.resource_version == other.meta.resource_version
    }
}

impl<K> fmt::Debug for Whole<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.meta.fmt(f)
    }
}

impl<K: kube::Resource + DeserializeOwned + Send + Sync + 'static> Record for Whole<K> {
    fn reads_only_metadata() -> bool {
        K::metadata_api()
    }

    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        let object: K = serde_json::from_slice(json)?;
        let metadata = object.meta();
        let text = |field: &Option<String>| field.as_deref().unwrap_or_default().into();
        let namespace = decoder.text(metadata.namespace.as_deref().unwrap_or_default());
        let meta = Meta {
            resource: decoder.resource,
            key: ObjectKey { namespace, name: text(&metadata.name) },
            uid: text(&metadata.uid),
            resource_version: text(&metadata.resource_version),
            terminating: metadata.deletion_timestamp.is_some(),
        };
        Ok(Self { meta, object: object.into() })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl<K: kube::Resource> Kind<Whole<K>> {
    /// Creates the `Kind` for a kube-rs type.
    ///
    /// Like [`Resource::leak`], this leaks memory, so call it once per type.
    pub fn of() -> Self
    where
        K::DynamicType: Default,
    {
        Self::of_dynamic(&K::DynamicType::default())
    }

    /// Creates the `Kind` for a type that is known only at run time, such as a `DynamicObject`.
    ///
    /// Like [`Resource::leak`], this leaks memory, so call it once per type.
    pub fn of_dynamic(dynamic_type: &K::DynamicType) -> Self {
        Self::new(Resource::leak(ApiResource::erase::<K>(dynamic_type)))
    }
}

impl Resource {
    /// Creates a resource type that is known only at run time.
    ///
    /// This leaks memory, so call it once per type, while controllers are being initialized.
    pub fn leak(resource: ApiResource) -> &'static Self {
        let ApiResource { group, version, kind, plural, .. } = resource;
        Box::leak(Box::new(Self::new(group.leak(), version.leak(), kind.leak(), plural.leak())))
    }
}

impl From<&OwnerReference> for Owner {
    fn from(reference: &OwnerReference) -> Self {
        Self {
            api_version: reference.api_version.as_str().into(),
            kind: reference.kind.as_str().into(),
            name: reference.name.as_str().into(),
            uid: reference.uid.as_str().into(),
            controller: reference.controller.unwrap_or_default(),
        }
    }
}
