//! An HTTPS server for Kubernetes admission webhooks. It knows no controller.
//!
//! Register handlers on [`Webhooks`], then [`serve`] its router with a [`Certificate`].

mod admission;
mod body;
mod certificate;
mod issuer;
mod offload;
mod routes;
mod server;

pub use admission::{Operation, Request, Verdict};
pub use certificate::{Certificate, CertificateFiles};
pub use issuer::{Issuer, Keyring};
pub use routes::{AsyncHandler, Handler, Webhooks};
pub use server::{DRAIN_TIMEOUT, serve, serve_at_most};
