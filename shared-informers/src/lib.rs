//! One reflector (list, watch, store) per Kubernetes resource type and scope.
//!
//! A [`Store`] keeps *records*: only the fields that some controller reads, decoded straight from
//! the wire, with repeated values shared. Ask an [`InformerFactory`] for stores, then run it.
//! Each reader declares the [`Fields`] that it reads, and a [`Filter`] for the objects.

mod api;
mod client;
mod decode;
mod discovery;
mod factory;
mod feed;
mod fields;
mod filter;
mod health;
mod index;
mod informers;
mod intern;
mod link;
mod list;
mod meta;
mod metrics;
mod observer;
mod pool;
mod quantity;
pub mod records;
mod reflector;
mod resource;
mod selector;
mod state;
mod store;
mod table;
mod text;
mod thread;
mod tls;
mod whole;
mod wire;

pub use api::{Api, ApiError, MERGE_PATCH, STRATEGIC_MERGE_PATCH};
pub use client::Interceptor;
pub use decode::{DecodeError, Decoder, Metadata, ProtobufDecoder, Record, SelectableField};
pub use discovery::ServedType;
pub use factory::InformerFactory;
pub use fields::Fields;
pub use filter::Filter;
pub use index::Index;
pub use informers::{Holders, Informers};
pub use meta::{Meta, ObjectKey, Owner, Pairs};
pub use quantity::{InvalidQuantity, Quantity, Resources};
pub use resource::{Kind, Resource, Scope};
pub use selector::InvalidSelector;
pub use state::{StoreState, StoreStatus};
pub use store::{Store, StoreWriter, Subscription, Update};
pub use text::Text;
pub use tls::with_tls_advice;
pub use whole::Whole;
