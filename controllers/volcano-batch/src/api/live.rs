//! Reads full objects from the API server, for the few operations that need more than a record.

use std::sync::Arc;

use serde::Deserialize;
use shared_informers::{
    Api, ApiError, DecodeError, Decoder, Kind, Meta, Metadata, ObjectKey, Owner, Record, Resource,
};

/// An object's record, and all of its JSON.
#[derive(PartialEq)]
pub(crate) struct Live<R> {
    pub(crate) record: Arc<R>,
    json: Box<[u8]>,
}

impl<R: Record> Live<R> {
    /// Parses the full JSON. A `Value` is thirty times the size of the text, so do not hold one
    /// across an `await`, or every worker may hold one at the same time.
    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.json)
    }

    /// Returns the size of the JSON in bytes.
    pub(crate) fn size(&self) -> usize {
        self.json.len()
    }

    /// Reads an object from the API server. Returns `None` if it does not exist.
    pub(crate) async fn read(
        api: &Api,
        resource: &'static Resource,
        key: &ObjectKey,
    ) -> Result<Option<Self>, ApiError> {
        api.read_live(Kind::new(resource), key).await
    }

    /// Reads a known object again. Returns `None` if it no longer exists, is being deleted, or has
    /// been replaced by another object of the same name.
    pub(crate) async fn reread(api: &Api, known: &Meta) -> Result<Option<Self>, ApiError> {
        let live = Self::read(api, known.resource, &known.key).await?;
        Ok(live.filter(|live| live.meta().uid == known.uid && !live.meta().terminating))
    }
}

impl<R: Record> Record for Live<R> {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        Ok(Self { record: R::decode(json, decoder)?.into(), json: json.into() })
    }

    fn meta(&self) -> &Meta {
        self.record.meta()
    }
}

/// A record for an object of any type, which keeps only the metadata and the controlling owner.
#[derive(PartialEq)]
pub(crate) struct Owned {
    pub(crate) meta: Meta,
    pub(crate) owner: Option<Arc<Owner>>,
}

impl Record for Owned {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
        }
        let Wire { metadata } = serde_json::from_slice(json)?;
        Ok(Self { meta: decoder.meta(&metadata), owner: decoder.controlling_owner(&metadata) })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
