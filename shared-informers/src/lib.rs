//! One reflector (list, watch, store) per Kubernetes resource type.
//!
//! A [`Store`] keeps *records*: only the fields that some controller reads, decoded straight from
//! the wire, with repeated values shared. Ask an [`InformerFactory`] for stores, then run it.

mod api;
mod client;
mod decode;
mod factory;
mod freshness;
mod index;
mod intern;
mod list;
mod meta;
mod metrics;
mod quantity;
pub mod records;
mod reflector;
mod resource;
mod state;
mod store;
mod text;
mod thread;
mod whole;
mod wire;

pub use api::{Api, ApiError, MERGE_PATCH, STRATEGIC_MERGE_PATCH};
pub use client::Interceptor;
pub use decode::{DecodeError, Decoder, Metadata, ProtobufDecoder, Record};
pub use factory::{InformerFactory, Informers};
pub use index::Index;
pub use meta::{Meta, ObjectKey, Owner, Pairs};
pub use quantity::{InvalidQuantity, Quantity, Resources};
pub use resource::{Kind, Resource, Scope};
pub use state::{StoreState, StoreStatus};
pub use store::{Store, Subscription, Update};
pub use text::Text;
pub use whole::Whole;
