//! Detects that a file was edited, and that the edit is complete.

use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

/// An edit counts as finished once the file has been unchanged for this long. The period exceeds
/// the coarsest timestamp resolution of any file system, so a later edit always changes the ctime.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

/// Detects edits to one file from its metadata, without reading its contents.
///
/// Call [`poll`](Self::poll) about once a second, on a thread that is allowed to block.
#[derive(Default)]
pub struct EditDetector {
    last_seen: Option<Sighting>,
}

/// The state of a file, as reported by [`EditDetector::poll`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    /// The file has not changed since the last [`Edit::Finished`].
    Unchanged,
    /// The file changed a moment ago, so it may be half-written.
    InProgress,
    /// The file has changed and is now stable, so the caller should read it.
    ///
    /// This is reported once for the file's initial state, and once for each edit. It is also
    /// reported for a file that stays missing, so that the caller can report the error.
    Finished,
}

struct Sighting {
    /// `None` if the file cannot be opened.
    version: Option<Version>,
    since: Instant,
    is_reported: bool,
}

/// Identifies a version of a file. A write changes the size or the ctime. A rename or a swapped
/// symlink changes the inode.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    inode: u64,
    size: u64,
    changed: SystemTime,
}

impl EditDetector {
    /// Checks the file's metadata, and reports whether the file has been edited.
    pub fn poll(&mut self, path: &Path, now: Instant) -> Edit {
        let version = Version::of(path);
        let sighting = self.last_seen.get_or_insert_with(|| {
            // Only the first poll trusts the file's timestamp, so that an old file is read at once.
            let age = version.and_then(|version| version.changed.elapsed().ok());
            let since = now.checked_sub(age.unwrap_or_default().min(QUIET_PERIOD)).unwrap_or(now);
            Sighting { version, since, is_reported: false }
        });
        if sighting.version != version {
            *sighting = Sighting { version, since: now, is_reported: false };
        }
        if sighting.is_reported {
            Edit::Unchanged
        } else if now.duration_since(sighting.since) < QUIET_PERIOD {
            Edit::InProgress
        } else {
            sighting.is_reported = true;
            Edit::Finished
        }
    }

    /// Returns `true` if the file has changed since the last poll.
    ///
    /// Call this after reading the file. If it returns `true`, discard what you read. A later poll
    /// will report the new edit.
    pub fn changed_since_poll(&mut self, path: &Path) -> bool {
        let Some(sighting) = &mut self.last_seen else { return true };
        let has_changed = sighting.version != Version::of(path);
        // If the file was only briefly unreachable, it returns with the same version. The caller
        // has discarded its read, so that version must be reported again.
        sighting.is_reported &= !has_changed;
        has_changed
    }
}

impl Version {
    fn of(path: &Path) -> Option<Self> {
        // Opening the file makes a network file system refresh its cached attributes.
        let file = File::open(path).ok()?.metadata().ok()?;
        // Use the ctime, because `cp -p` and rsync can set the mtime back.
        let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        Some(Self {
            inode: file.ino(),
            size: file.size(),
            changed: UNIX_EPOCH.checked_add(changed)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write, os::unix::fs::symlink, path::PathBuf};

    use super::{Edit::*, *};

    /// A file that has been read once, and a fake clock that advances one second with each poll.
    struct Followed {
        folder: tempfile::TempDir,
        path: PathBuf,
        detector: EditDetector,
        now: Instant,
    }

    const ONE_EDIT: [Edit; 5] = [InProgress, InProgress, InProgress, Finished, Unchanged];

    impl Followed {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("file");
            fs::write(&path, "old").unwrap();
            let mut file =
                Self { folder, path, detector: EditDetector::default(), now: Instant::now() };
            assert_eq!(file.polls::<5>().iter().filter(|edit| **edit == Finished).count(), 1);
            file
        }

        fn polls<const N: usize>(&mut self) -> [Edit; N] {
            [(); N].map(|()| {
                self.now += Duration::from_secs(1);
                self.detector.poll(&self.path, self.now)
            })
        }
    }

    #[test]
    fn a_file_written_in_pieces_is_reported_once_after_the_last() {
        let mut file = Followed::new();
        let mut writer = File::create(&file.path).unwrap();
        for _ in 0..5 {
            assert_eq!(file.polls(), [InProgress; 2]);
            writer.write_all(b"piece").unwrap();
        }
        assert_eq!(file.polls(), ONE_EDIT);
    }

    #[test]
    fn a_rename_and_a_swapped_symlink_are_edits() {
        let mut file = Followed::new();
        let [data, next, first, second] =
            ["..data", "next", "first", "second"].map(|name| file.folder.path().join(name));
        fs::write(&next, "new").unwrap();
        fs::rename(&next, &file.path).unwrap();
        assert_eq!(file.polls(), ONE_EDIT);

        // The kubelet updates a mounted ConfigMap like this.
        fs::remove_file(&file.path).unwrap();
        symlink(data.join("file"), &file.path).unwrap();
        for version in [first, second] {
            fs::create_dir(&version).unwrap();
            fs::write(version.join("file"), "new").unwrap();
            symlink(&version, &next).unwrap();
            fs::rename(&next, &data).unwrap();
            assert_eq!(file.polls(), ONE_EDIT);
        }
    }

    #[test]
    fn a_file_is_reported_missing_only_if_it_stays_so() {
        let mut file = Followed::new();
        fs::remove_file(&file.path).unwrap();
        assert_eq!(file.polls(), [InProgress; 2]);
        fs::write(&file.path, "back").unwrap();
        assert_eq!(file.polls(), ONE_EDIT);
        fs::remove_file(&file.path).unwrap();
        assert_eq!(file.polls(), ONE_EDIT);
    }

    #[test]
    fn an_edit_during_the_read_is_noticed_and_reported_later() {
        let mut file = Followed::new();
        assert!(!file.detector.changed_since_poll(&file.path));
        fs::write(&file.path, "newer").unwrap();
        assert!(file.detector.changed_since_poll(&file.path));
        assert_eq!(file.polls(), ONE_EDIT);
    }

    #[test]
    fn the_first_poll_waits_only_for_a_new_file() {
        let first_poll = |path: &Path| EditDetector::default().poll(path, Instant::now());
        assert_eq!(first_poll(tempfile::NamedTempFile::new().unwrap().path()), InProgress);
        assert_eq!(first_poll("/bin/sh".as_ref()), Finished);
    }
}
