//! Shared, memory-efficient caches of Kubernetes objects, with one watch per type and scope.
//!
//! A [`Store`] is an informer cache. Instead of whole objects it holds *records*, which contain
//! only the fields that some controller reads. Records are decoded directly from the API server's
//! response, and values that repeat between them are stored once.
//!
//! Request stores from an [`InformerFactory`], then start the factory. It runs a *reflector* for
//! each resource type and [`Scope`], which lists and watches the objects and updates the stores.
//!
//! The code that requests a store, usually a controller, is called a *reader*. Each reader declares
//! the [`Fields`] that it needs, and can pass a [`Filter`] to cache only some of the objects.

mod api;
mod client;
mod decode;
mod discovery;
mod factory;
mod feed;
mod fields;
mod filter;
mod gate;
mod health;
mod index;
mod informers;
mod intern;
mod link;
mod list;
mod meta;
mod metrics;
mod observer;
mod pairs;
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
pub use meta::{Meta, ObjectKey, Owner};
pub use pairs::Pairs;
pub use quantity::{InvalidQuantity, Quantity, Resources};
pub use resource::{Kind, Resource, Scope};
pub use selector::InvalidSelector;
pub use state::{StoreState, StoreStatus};
pub use store::{Store, StoreWriter, Subscription, Update};
pub use text::Text;
pub use tls::with_tls_advice;
pub use whole::Whole;
