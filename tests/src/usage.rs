//! What Linux says that a process has used.

use std::fs;

use anyhow::{Context, Result};

/// Linux reports CPU time in hundredths of a second, whatever its own clock's rate.
const TICKS_PER_SECOND: f64 = 100.0;

/// Holds a process ID.
#[derive(Clone, Copy)]
pub struct Usage(pub u32);

impl Usage {
    /// User and system time.
    pub fn cpu_seconds(self) -> Result<f64> {
        let stat = self.read("stat")?;
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
        let in_ticks = ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND;
        // This is exact, but lacks the threads that have ended.
        let nanos = fs::read_dir(format!("/proc/{}/task", self.0))?.filter_map(|thread| {
            let times = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            times.split(' ').next()?.parse::<f64>().ok()
        });
        Ok(in_ticks.max(nanos.sum::<f64>() / 1e9))
    }

    /// Its resident memory now.
    pub fn resident_mib(self) -> Result<f64> {
        self.mib("VmRSS:")
    }

    /// Its heap and stacks now. The kernel may drop pages of code, which would hide a leak.
    pub fn anonymous_mib(self) -> Result<f64> {
        self.mib("RssAnon:")
    }

    /// Its most resident memory so far.
    pub fn peak_mib(self) -> Result<f64> {
        self.mib("VmHWM:")
    }

    /// Starts the peak over from the present size.
    pub fn reset_peak(self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.0), "5")?)
    }

    fn mib(self, field: &str) -> Result<f64> {
        let status = self.read("status")?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(kib.context("the program has ended")?.parse::<f64>()? / 1024.0)
    }

    fn read(self, file: &str) -> Result<String> {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).context("cannot read /proc")
    }
}
