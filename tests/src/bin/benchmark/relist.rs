//! Memory while every store is listed again, as it is after a restart of the API server.

use anyhow::Result;
use tests::Manager;

use crate::{
    bench::{Bench, wait_until},
    contender::Running,
};

pub fn measure(bench: &mut Bench<'_>, running: &Running, manager: &Manager) -> Result<()> {
    let lists_of =
        |resource| manager.metric("controller_manager_informer_lists_total", &[resource]);
    let lists = || Ok::<_, anyhow::Error>((lists_of("\"pods\"")?, lists_of("\"nodes\"")?));
    let (usage, before) = (running.usage(), lists()?);
    usage.reset_peak()?;
    let settled = usage.resident_mib()?;
    bench.cluster.start_api_server()?;
    wait_until("the relist", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        lists().map(|(pods, nodes)| pods > before.0 && nodes > before.1)
    })?;
    bench.wait_for_no_requests()?;
    bench.record(
        running,
        "Relist: peak memory",
        "times the settled size",
        usage.peak_mib()? / settled,
    );
    Ok(())
}
