//! The manager with one more controller, which panics the first two times that it runs.

use std::{
    process::ExitCode,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::Result;
use async_trait::async_trait;
use controller_manager::Module;
use controllers_framework::{Built, Context, Controller, Setup};

#[derive(clap::Args)]
struct Flags {}

#[derive(Default)]
struct Faulty {
    runs: AtomicU32,
}

#[async_trait]
impl Controller for Faulty {
    fn name(&self) -> &'static str {
        "faulty"
    }

    fn initialize(&mut self, _: &mut Setup<'_>) -> Result<()> {
        Ok(())
    }

    async fn run(&self, _: Context) -> Result<()> {
        assert!(self.runs.fetch_add(1, Ordering::Relaxed) >= 2, "a bug in the controller");
        std::future::pending().await
    }
}

fn main() -> ExitCode {
    let mut modules = controller_manager::built_in();
    modules.push(Module::new(&[&["faulty"]], |_: Flags| Ok(Built::one(Faulty::default()))));
    controller_manager::run(&modules)
}
