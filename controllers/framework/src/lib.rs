//! The [`Controller`] trait, and the building blocks of a controller.
//!
//! Data flows in one direction. A shared watch decodes each object into a compact record, and keeps
//! the record in a store (an informer cache). A change in a store adds a key to a [`Queue`]. A
//! worker takes the key, computes a [`Plan`] from the records, and passes the plan to the
//! [`Writer`], which sends the writes to the API server.
//!
//! To write a controller, start with [`controller()`].

mod context;
mod controller;
mod events;
mod explain;
mod gate;
pub mod input;
mod lease_guard;
mod metrics;
mod outcome;
mod plan;
mod preview;
mod queue;
mod setup;
pub mod taints;
pub mod testing;
mod writer;

pub use context::{Context, Runtime};
pub use controller::{Built, Controller, Runnable, controller};
pub use explain::{Explanation, Finding, Level, Question, StoredEvent};
pub use kube::api::PropagationPolicy;
pub use lease_guard::LeaseGuard;
pub use outcome::{CheckFailed, Outcome, Retry};
pub use plan::{Change, InvalidObject, Operation, Plan, Warning};
pub use preview::{FieldChange, ObjectName, Pass, PassReport, PlannedChange, Remark};
pub use queue::Queue;
pub use setup::{
    FailurePolicy, Initializer, InputState, MatchCondition, Needs, Permission, Setup, Webhook,
};
pub use writer::{ChangeResult, ChangeStatus, FIELD_MANAGER, Receipt, WriteError, Writer};
