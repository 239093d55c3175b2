//! Reads a fabric's file once it is completely written, and watches it for edits.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use controllers_framework::input::{Edit, EditDetector};
use tokio::{task::spawn_blocking, time::sleep};

use super::{Graph, GraphBuilder, LARGEST_FILE_MIB};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Limits the polls so that they end before the read times out.
const MOST_POLLS_PER_READ: usize = 20;

type Parse<'a> = &'a dyn Fn(&mut dyn Read, GraphBuilder) -> Result<Graph>;

/// Reads and parses a file once it has stopped changing. A half-written file may well be valid.
pub(super) async fn read(
    path: &Path,
    parse: impl Fn(&mut dyn Read, GraphBuilder) -> Result<Graph> + Clone + Send + 'static,
) -> Result<Graph> {
    let mut detector = EditDetector::default();
    for _ in 0..MOST_POLLS_PER_READ {
        let (path, parse) = (path.to_owned(), parse.clone());
        let attempt = move || (read_if_still(&path, &mut detector, &parse), detector);
        let graph;
        (graph, detector) = spawn_blocking(attempt).await?;
        if let Some(graph) = graph? {
            return Ok(graph);
        }
        sleep(POLL_INTERVAL).await;
    }
    bail!("{} keeps changing", path.display())
}

fn read_if_still(
    path: &Path,
    detector: &mut EditDetector,
    parse: Parse<'_>,
) -> Result<Option<Graph>> {
    // Opening a pipe could block its thread for ever.
    ensure!(path.is_file(), "there is no file at {}", path.display());
    if detector.poll(path, Instant::now()) == Edit::InProgress {
        return Ok(None);
    }
    let graph = parse_file(path, parse);
    if detector.changed_since_poll(path) { Ok(None) } else { graph.map(Some) }
}

fn parse_file(path: &Path, parse: Parse<'_>) -> Result<Graph> {
    let unreadable = || format!("cannot read {}", path.display());
    let (file, limit) = (File::open(path).with_context(unreadable)?, LARGEST_FILE_MIB << 20);
    let size = file.metadata().with_context(unreadable)?.len();
    ensure!(size <= limit, "{} is over the limit of {LARGEST_FILE_MIB} MiB", path.display());
    // If the file grows during the read, the caller discards the result.
    parse(&mut file.take(limit), GraphBuilder::default())
        .with_context(|| path.display().to_string())
}

/// Calls `on_edit` each time the file at `path` has been edited and has stopped changing. Returns
/// only on an error.
pub(crate) async fn watch_file<F: Future<Output = PathBuf>>(
    path: impl Fn() -> F,
    on_edit: impl Fn(),
) -> Result<()> {
    let mut detector = EditDetector::default();
    loop {
        let path = path().await;
        let poll = move || {
            // Skip special files, because a poll would block on a pipe. The read reports them.
            let is_special = path.exists() && !path.is_file();
            ((!is_special).then(|| detector.poll(&path, Instant::now())), detector)
        };
        let edit;
        (edit, detector) = spawn_blocking(poll).await?;
        if edit == Some(Edit::Finished) {
            on_edit();
        }
        sleep(POLL_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::{super::slurm, *};

    #[test]
    fn a_file_that_was_just_written_is_not_read_yet() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut detector = EditDetector::default();
        let parse: Parse<'_> = &|bytes, graph| slurm::parse(bytes, &Default::default(), graph);
        // Poll before the write, so that the result does not depend on how fast the test runs.
        detector.poll(file.path(), Instant::now());
        file.write_all(b"BlockName=a Nodes=n1\n").unwrap();
        assert_eq!(read_if_still(file.path(), &mut detector, parse).unwrap(), None);
        detector.poll(file.path(), Instant::now() + Duration::from_secs(60));
        assert!(read_if_still(file.path(), &mut detector, parse).unwrap().is_some());
    }
}
