//! An HTTPS server for Kubernetes admission webhooks.
//!
//! Register handlers on [`Webhooks`], then pass its router and a [`Certificate`] to [`serve`]. A
//! handler receives a [`Request`] and returns a [`Verdict`]. The certificate can be loaded from
//! [`CertificateFiles`] or created by an [`Issuer`].
//!
//! This crate does not depend on any controller.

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
