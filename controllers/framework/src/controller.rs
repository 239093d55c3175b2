use anyhow::{Context as _, Result};
use async_trait::async_trait;

use crate::{Context, Setup};

/// One job of the manager.
#[async_trait]
pub trait Controller: Send + Sync {
    /// What `--controllers`, logs and metrics call it.
    fn name(&self) -> &'static str;

    /// Asks for stores, and declares permissions and webhooks. It runs once on every replica,
    /// before any watch starts, and writes nothing.
    fn initialize(&mut self, setup: &mut Setup<'_>) -> Result<()>;

    /// Does the work. It is called with synced stores each time this replica wins the controller's
    /// Lease, and dropped when it loses it. If it returns or panics, it is called again.
    ///
    /// Each call has a Tokio runtime of its own. Tasks that it spawns end with it, and so does a
    /// `kube::Client` that it makes.
    async fn run(&self, context: Context) -> Result<()>;
}

/// The running half of a controller, which owns the stores that it was given. See [`controller`].
pub trait Runnable: Send + Sync + 'static {
    /// Does the work, as [`Controller::run`] does.
    fn run(&self, context: Context) -> impl Future<Output = Result<()>> + Send;
}

/// Makes a [`Controller`] from a function that asks for stores and returns what runs on them.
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
        let initialize = self.initialize.take().context("it was initialized already")?;
        self.runnable = Some(initialize(setup)?);
        Ok(())
    }

    async fn run(&self, context: Context) -> Result<()> {
        self.runnable.as_ref().context("it was not initialized")?.run(context).await
    }
}

/// What a controller module makes of its flags.
#[non_exhaustive]
pub enum Built {
    /// Its controllers. Most modules have one.
    Controllers(Vec<Box<dyn Controller>>),
    /// Nothing, because this flag is not set.
    Needs(&'static str),
}

impl Built {
    /// A single controller.
    pub fn one(controller: impl Controller + 'static) -> Self {
        Self::Controllers(vec![Box::new(controller)])
    }
}
