use std::time::Duration;

/// The longest duration that Go accepts. Adding it to an instant cannot overflow.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

/// Parses a duration in Go's format, such as `1m30s`. Returns `None` if it is zero or negative.
pub fn go_duration(text: &str) -> Result<Option<Duration>, String> {
    let invalid = || "expected a duration with a unit, such as 30s or 1h30m".to_owned();
    let parsed: kube::core::Duration = text.parse().map_err(|_| invalid())?;
    let duration = Duration::from(parsed);
    if !text.contains(|c: char| c.is_ascii_digit()) || duration > LONGEST {
        return Err(invalid());
    }
    Ok((!parsed.is_negative() && !duration.is_zero()).then_some(duration))
}

/// Parses a duration in Go's format, and returns an error if it is zero or negative.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    go_duration(text)?.ok_or_else(|| "the duration must be above zero".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        assert_eq!(go_duration("1m30s"), Ok(Some(Duration::from_secs(90))));
        assert_eq!(go_duration("1.5h"), Ok(Some(Duration::from_secs(5400))));
        for nothing in ["0", "0s", "-5m"] {
            assert_eq!(go_duration(nothing), Ok(None));
        }
        for invalid in ["", "-", "30", "1d", "s", "9999999999h", "1 m"] {
            assert!(go_duration(invalid).is_err(), "{invalid}");
        }
    }
}
