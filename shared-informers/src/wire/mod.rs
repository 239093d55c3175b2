//! The API's two encodings, JSON and protobuf, and the envelopes around objects in each.
//!
//! A struct that derives both `Deserialize` and `Message` can be decoded from either encoding. Its
//! protobuf tags come from Kubernetes' `generated.proto` files, where they never change.

mod json_page;
mod parts;
mod protobuf_page;
#[cfg(test)]
mod tests;
mod watch;

use bytes::Bytes;
use http::{HeaderMap, header};
use prost::Message;
use serde::{Deserialize, de::DeserializeOwned};

use self::{json_page::JsonPage, protobuf_page::ProtobufPage};
pub(crate) use self::{
    parts::{Nothing, Object, OwnerReference, Time},
    watch::{Event, EventReader},
};
use crate::{DecodeError, Decoder, ObjectKey, Record};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// The prefix of every protobuf object and list.
const MAGIC: &[u8] = b"k8s\0";
/// A limit on buffering, far above the size of any object that etcd stores.
const LARGEST_OBJECT: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Json,
    Protobuf,
}

/// The encoding that a list or watch requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    Json,
    Protobuf,
    /// JSON with nothing but each object's metadata.
    Metadata,
}

impl Encoding {
    pub(crate) fn accept_for_object(self) -> &'static str {
        match self {
            Self::Json => "application/json, */*",
            Self::Protobuf => "application/vnd.kubernetes.protobuf, application/json",
            Self::Metadata => {
                "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json"
            }
        }
    }

    pub(crate) fn accept_for_list(self) -> &'static str {
        match self {
            Self::Metadata => {
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
            }
            _ => self.accept_for_object(),
        }
    }
}

impl Format {
    /// Returns the format of a response. It can differ from the request, as a proxy may support
    /// only JSON.
    pub(crate) fn of_answer(headers: &HeaderMap) -> Self {
        match headers.get(header::CONTENT_TYPE) {
            Some(given) if given.as_bytes().starts_with(PROTOBUF.as_bytes()) => Self::Protobuf,
            _ => Self::Json,
        }
    }

    pub(crate) fn page_reader(self) -> Box<dyn PageReader> {
        match self {
            Self::Json => Box::<JsonPage>::default(),
            Self::Protobuf => Box::<ProtobufPage>::default(),
        }
    }

    /// Extracts the object from the envelope of a response or a watch event.
    pub(crate) fn unwrap(self, wrapped: Bytes) -> Result<Bytes, DecodeError> {
        #[derive(Message)]
        struct Envelope {
            #[prost(bytes = "bytes", tag = 2)]
            raw: Bytes,
        }

        match self {
            Self::Json => Ok(wrapped),
            Self::Protobuf if wrapped.starts_with(MAGIC) => {
                Ok(Envelope::decode(wrapped.slice(MAGIC.len()..))?.raw)
            }
            Self::Protobuf => Err(DecodeError::new("the data is not Kubernetes protobuf")),
        }
    }

    pub(crate) fn parse<T>(self, object: &[u8]) -> Result<T, DecodeError>
    where
        T: DeserializeOwned + Message + Default,
    {
        Ok(match self {
            Self::Json => serde_json::from_slice(object)?,
            Self::Protobuf => T::decode(object)?,
        })
    }

    pub(crate) fn record<R: Record>(
        self,
        object: &[u8],
        decoder: &mut Decoder,
    ) -> Result<R, DecodeError> {
        match (self, R::DECODE_PROTOBUF) {
            (Self::Json, _) => R::decode(object, decoder),
            (Self::Protobuf, Some(decode)) => decode(object, decoder),
            (Self::Protobuf, None) => Err(DecodeError::new("expected JSON, but got protobuf")),
        }
    }
}

/// Rejects a response once `size` bytes of one unfinished object are over the limit.
pub(crate) fn check_object_size(size: usize) -> Result<(), DecodeError> {
    if size > LARGEST_OBJECT {
        return Err(DecodeError::new("it has an object larger than 32 MiB"));
    }
    Ok(())
}

/// Splits a list page into objects as it arrives, so that the page is never buffered whole.
pub(crate) trait PageReader: Send {
    /// Appends `data`, and passes complete objects to `visit`, unparsed. A large object, and those
    /// behind it, may be held back until a later call.
    fn feed(&mut self, data: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<(), DecodeError>;

    /// The number of buffered bytes. It exceeds the size limit only if a single object does.
    fn pending(&self) -> usize;

    /// Passes the objects that were held back to `visit`. Returns `None` if the page is incomplete,
    /// because its missing objects would otherwise count as deleted.
    fn finish(&mut self, visit: &mut dyn FnMut(&[u8]))
    -> Result<Option<PageMetadata>, DecodeError>;
}

#[derive(PartialEq, Deserialize, Message)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageMetadata {
    #[prost(string, tag = 2)]
    pub(crate) resource_version: String,
    #[prost(string, tag = 3)]
    #[serde(default, rename = "continue")]
    pub(crate) next: String,
    #[prost(uint64, optional, tag = 4)]
    pub(crate) remaining_item_count: Option<u64>,
}

/// The `Status` object with which the API server reports a failure.
#[derive(Deserialize, Message)]
pub(crate) struct Status {
    #[prost(string, tag = 3)]
    pub(crate) message: String,
    #[prost(uint32, tag = 6)]
    #[serde(default)]
    pub(crate) code: u32,
}

/// An object's name and version, which can be decoded even if its record cannot.
#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 3)]
    namespace: String,
    #[prost(string, tag = 6)]
    pub(crate) resource_version: String,
}

impl Identity {
    pub(crate) fn of(format: Format, object: &[u8]) -> Result<Self, DecodeError> {
        #[derive(Deserialize, Message)]
        struct Identified {
            #[prost(message, required, tag = 1)]
            metadata: Identity,
        }

        Ok(format.parse::<Identified>(object)?.metadata)
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.as_str(), self.name.as_str())
    }
}

/// A length-delimited protobuf field.
#[cfg(test)]
fn field(tag: u8, value: &[u8]) -> Vec<u8> {
    let mut field = vec![tag << 3 | 2];
    prost::encode_length_delimiter(value.len(), &mut field).unwrap();
    field.extend(value);
    field
}
