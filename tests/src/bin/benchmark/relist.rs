//! Memory while every store is listed again, as it is after a restart of the API server.

use std::{thread::sleep, time::Duration};

use anyhow::Result;

use crate::{
    bench::{Bench, wait_until},
    contender::Contender,
    start,
};

/// This is longer than the pause that a reflector makes after its watch has broken.
const OUTAGE: Duration = Duration::from_secs(5);

pub fn measure(bench: &mut Bench<'_>, ours: &Contender) -> Result<()> {
    let (running, _) = start::start(bench, ours)?;
    let (manager, usage) = (running.manager()?, running.usage());
    let lists_of =
        |resource| manager.metric("controller_manager_informer_lists_total", &[resource]);
    let lists = || anyhow::Ok((lists_of("\"pods\"")?, lists_of("\"nodes\"")?));
    for run in 0..bench.flags.runs {
        // That pause grows unless the watch has lasted for a while.
        sleep(if run == 0 { Duration::ZERO } else { OUTAGE * 3 });
        usage.reset_peak()?;
        let before = lists()?;
        bench.record(&running, "Relist: Memory before", "MiB", usage.resident_mib()?);
        // After a very short outage, a watch may simply resume. A failed sample forces the relist.
        bench.cluster.kill_api_server();
        sleep(OUTAGE);
        bench.cluster.start_api_server()?;
        wait_until("the relist", || {
            sleep(Duration::from_millis(500));
            lists().map(|(pods, nodes)| pods > before.0 && nodes > before.1)
        })?;
        bench.wait_for_no_requests()?;
        bench.record(&running, "Relist: Peak memory during it", "MiB", usage.peak_mib()?);
    }
    Ok(())
}
