use anyhow::{Context as _, Result};
use async_trait::async_trait;

use crate::{Context, Setup};

/// A controller that the manager can run.
///
/// The function [`controller()`] is usually more convenient than implementing this trait by hand.
#[async_trait]
pub trait Controller: Send + Sync {
    /// Returns the controller's name, as it appears in `--controllers`, logs and metrics.
    fn name(&self) -> &'static str;

    /// Requests the controller's stores, and declares its permissions and webhooks.
    ///
    /// The manager calls this once on every replica, before any watch starts. It must not write to
    /// the cluster.
    fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()>;

    /// Runs the controller.
    ///
    /// The manager calls this each time that this replica acquires the controller's Lease, once the
    /// controller's stores have synced. The future is dropped when the Lease is lost. If it returns
    /// or panics, the manager calls `run` again.
    ///
    /// Each call gets a new Tokio runtime. Tasks that the call spawns end with that runtime, and a
    /// `kube::Client` that the call creates stops working.
    async fn run(&self, context: Context) -> Result<()>;
}

/// An initialized controller, which holds its stores and is ready to run. See [`controller()`].
pub trait Runnable: Send + Sync + 'static {
    /// Runs the controller, under the same rules as [`Controller::run`].
    fn run(&self, context: Context) -> impl Future<Output = Result<()>> + Send;
}

/// Creates a [`Controller`] from a name and a function that initializes it.
///
/// The function requests stores from the [`Setup`], and returns the [`Runnable`] that uses them.
///
/// ```
/// use controllers_framework::{Built, Context, Runnable, controller};
/// use shared_informers::{Store, records::{NODES, Node}};
///
/// struct Labeller {
///     nodes: Store<Node>,
/// }
///
/// impl Runnable for Labeller {
///     async fn run(&self, context: Context) -> anyhow::Result<()> {
///         let queue = context.queue();
///         let _subscription = queue.follow(&self.nodes, |update| [update.key.clone()]);
///         queue.run(4, async |_node| Ok(None)).await
///     }
/// }
///
/// Built::one(controller("labeller", |setup| Ok(Labeller { nodes: setup.store(NODES) })));
/// ```
pub fn controller<R: Runnable>(
    name: &'static str,
    initialize: impl FnOnce(&mut Setup<'_>) -> Result<R> + Send + Sync + 'static,
) -> impl Controller {
    FromFn { name, initialize: Some(initialize), runnable: None }
}

struct FromFn<F, R> {
    name: &'static str,
    initialize: Option<F>,
    runnable: Option<R>,
}

#[async_trait]
impl<F, R: Runnable> Controller for FromFn<F, R>
where
    F: FnOnce(&mut Setup<'_>) -> Result<R> + Send + Sync,
{
    fn name(&self) -> &'static str {
        self.name
    }

    fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()> {
        let initialize = self.initialize.take().context("the controller is already initialized")?;
        self.runnable = Some(initialize(setup)?);
        Ok(())
    }

    async fn run(&self, context: Context) -> Result<()> {
        self.runnable.as_ref().context("the controller is not initialized")?.run(context).await
    }
}

/// The result of building a module's controllers from the module's flags.
#[non_exhaustive]
pub enum Built {
    /// The module's controllers. Most modules have only one.
    Controllers(Vec<Box<dyn Controller>>),
    /// No controller was built, because the named flag is required and is not set.
    Needs(&'static str),
}

impl Built {
    /// Returns the result for a module that has a single controller.
    pub fn one(controller: impl Controller + 'static) -> Self {
        Self::Controllers(vec![Box::new(controller)])
    }
}
