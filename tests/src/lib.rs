//! A real control plane on loopback, and a blocking way to drive it and the real binary.
//!
//! Nothing here reads the user's kubeconfig, or talks to a server that it did not start.

mod audit;
pub mod batch;
mod certificate;
mod client;
mod control_plane;
mod crds;
mod download;
mod etcd;
mod kubelets;
mod manager;
mod metrics;
pub mod objects;
mod own_cloud;
mod pod_runner;
mod process;
mod programs;
mod usage;
mod wait;
mod web;
mod webhooks;

use std::{path::Path, sync::LazyLock};

pub use audit::{AuditLog, Request};
pub use certificate::Certificate;
pub use client::Kube;
pub use control_plane::{ControlPlane, User};
pub use crds::{BATCH_KINDS, CRD_FOLDER_VARIABLE, crd};
pub use kubelets::{EVICTION_CONTROLLERS, EVICTION_FLAGS, Kubelets};
pub use manager::{Manager, build, build_beside_tests, manager_command};
pub use metrics::metric_sum;
pub use own_cloud::add_own_cloud;
pub use pod_runner::PodRunner;
pub use process::{Process, Scratch, free_port, output};
pub use programs::{moto_server, program};
pub use usage::Usage;
pub use wait::{eventually, holds_for};
pub use web::Web;
pub use webhooks::{register_webhooks, unregister_webhooks};

/// The root of the repository.
pub fn repository() -> &'static Path {
    let this_crate = Path::new(env!("CARGO_MANIFEST_DIR"));
    this_crate.parent().unwrap_or(this_crate)
}

/// The runtime behind every blocking call here.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    #[expect(clippy::expect_used, reason = "nothing can run without it")]
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().expect("a runtime"));
    &RUNTIME
}
