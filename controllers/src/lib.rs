//! Re-exports the controller framework and every built-in controller.
//!
//! Depending on this crate compiles all the built-in controllers. To write your own controller, you
//! need only `controllers-framework`.

pub use controllers_cloud_node as cloud_node;
pub use controllers_framework::*;
pub use controllers_hypernode as hypernode;
pub use controllers_nodepool_label as nodepool_label;
pub use controllers_podgroup as podgroup;
pub use controllers_pool_coordinator as pool_coordinator;
pub use controllers_volcano_batch as volcano_batch;

/// The former name of [`Initializer`].
#[deprecated = "use Initializer"]
pub type Workshop = Initializer;

/// The former name of [`LeaseGuard`].
#[deprecated = "use LeaseGuard"]
pub type Permit = LeaseGuard;
