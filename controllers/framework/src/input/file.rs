use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

/// Reads a text file, and returns an error if it is larger than `limit_mib` MiB.
///
/// The file is decoded as UTF-8, or as UTF-16 if it starts with that byte-order mark.
pub fn read_text(path: &Path, limit_mib: u64) -> Result<String> {
    let bytes = read_bytes(path, limit_mib)?;
    // Invalid bytes are replaced. Names are ASCII, and a comment in another encoding is harmless.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(if text.contains('\n') { text.into_owned() } else { text.replace('\r', "\n") })
}

/// Reads a file, and returns an error if it is larger than `limit_mib` MiB.
pub fn read_bytes(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    let unreadable = || format!("cannot read {}", path.display());
    let (file, limit) = (File::open(path).with_context(unreadable)?, limit_mib << 20);
    let mut bytes = Vec::new();
    let stated_size = file.metadata().with_context(unreadable)?.len();
    if stated_size <= limit {
        bytes.reserve_exact(stated_size as usize);
        file.take(limit + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    }
    let size = stated_size.max(bytes.len() as u64);
    ensure!(size <= limit, "{} is over the limit of {limit_mib} MiB", path.display());
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_text(file.path(), 1)
    }

    #[test]
    fn byte_order_marks_are_understood() {
        for bytes in [&b"ab"[..], b"\xef\xbb\xbfab", b"\xff\xfea\0b\0", b"\xfe\xff\0a\0b"] {
            assert_eq!(read(bytes).unwrap(), "ab");
        }
    }

    #[test]
    fn carriage_returns_alone_end_lines() {
        assert_eq!(read(b"a\rb\r").unwrap(), "a\nb\n");
    }

    #[test]
    fn a_file_past_the_limit_is_refused_even_if_it_states_no_size() {
        assert!(read(&[b'x'; 1 << 20]).is_ok());
        assert!(read(&[b'x'; (1 << 20) + 1]).unwrap_err().to_string().ends_with("limit of 1 MiB"));
        assert!(
            read_text("/dev/zero".as_ref(), 1).unwrap_err().to_string().ends_with("limit of 1 MiB")
        );
    }
}
