//! Reads objects whole from the API server, for the moment in which one is copied or replaced.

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
    /// As a `Value` it is thirty times the size. Keep that across no `await`, or each worker has one.
    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.json)
    }

    /// In bytes of JSON.
    pub(crate) fn size(&self) -> usize {
        self.json.len()
    }

    /// `None` if the object does not exist.
    pub(crate) async fn read(
        api: &Api,
        resource: &'static Resource,
        key: &ObjectKey,
    ) -> Result<Option<Self>, ApiError> {
        api.read_live(Kind::new(resource), key).await
    }

    /// `None` if the object is gone, is being deleted, or has given its name to another.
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

/// Of an object of any type, only who controls it.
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
