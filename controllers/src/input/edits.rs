use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// Two edits within this time may leave a file with the same time of change.
const COARSEST_FILE_CLOCK: Duration = Duration::from_secs(1);

/// Spares reading a large file again and again to see whether it was edited.
#[derive(Default)]
pub(crate) struct EditDetector {
    /// The file's inode, size and time of change, if that was safely past when it was last read.
    stamp: Option<(u64, u64, Duration)>,
}

impl EditDetector {
    /// Whether to read the file now. When in doubt, yes.
    pub(crate) fn may_have_changed(&mut self, path: &Path, now: SystemTime) -> bool {
        let stamp = || {
            // Opening it makes a network file system ask its server.
            let file = File::open(path).ok()?.metadata().ok()?;
            let changed =
                Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
            let age = now.duration_since(UNIX_EPOCH).ok()?.checked_sub(changed)?;
            (age > COARSEST_FILE_CLOCK).then(|| (file.ino(), file.size(), changed))
        };
        let before = std::mem::replace(&mut self.stamp, stamp());
        self.stamp.is_none() || self.stamp != before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_has_long_been_the_same_is_not_read() {
        let (file, mut detector) =
            (tempfile::NamedTempFile::new().unwrap(), EditDetector::default());
        let (just_then, later) = (
            file.as_file().metadata().unwrap().modified().unwrap(),
            SystemTime::now() + COARSEST_FILE_CLOCK * 60,
        );
        let mut twice = |path: &Path, now| [(); 2].map(|()| detector.may_have_changed(path, now));
        assert_eq!(twice(file.path(), just_then), [true, true]);
        assert_eq!(twice(file.path(), later), [true, false]);
        std::fs::write(&file, "edited").unwrap();
        assert_eq!(twice(file.path(), later), [true, false]);
        assert_eq!(twice(&file.path().join("missing"), later), [true, true]);
    }
}
