use std::{
    env,
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    let seconds = env::var("PATIENCE_SECONDS").ok().and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(seconds.unwrap_or(90))
});

/// Repeats `check` until it succeeds. After 90 s, or `PATIENCE_SECONDS`, gives its last error.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        match check() {
            Err(_) if started.elapsed() < *PATIENCE => sleep(
                Duration::from_millis(50).max(asked.elapsed() * 2).min(Duration::from_secs(1)),
            ),
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// Checks that something stays true, for what must *not* happen.
pub fn holds_for(seconds: u64, what: &str, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let until = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < until {
        sleep(Duration::from_millis(200));
        check().with_context(|| format!("it stopped being true that {what}"))?;
    }
    Ok(())
}
