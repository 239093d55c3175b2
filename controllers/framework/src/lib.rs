//! The [`Controller`] trait, and all that a controller is built from.
//!
//! Data runs one way: watch → record → store → key on a [`Queue`] → [`Plan`] → [`Writer`].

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
