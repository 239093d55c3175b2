//! The times at which a CronJob is due.

use std::{cmp::Ordering, time::Duration};

use controllers_framework::input::go_duration;
use croner::{
    CivilDateTime, Cron, CronDateTime, CronError, Resolution, Weekday,
    parser::{CronParser, Seconds, Year},
};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

use crate::api::{after, time_between, whole_seconds};

const LONGEST: usize = 1000;
/// How far ahead to search for the next run. The next 29 February may be 8 years away.
const FARTHEST: SignedDuration = SignedDuration::from_hours(9 * 366 * 24);

pub(super) enum Schedule {
    Fields(Box<Cron>, TimeZone),
    /// `@every`, which counts from the last run.
    Interval(Duration),
}

/// Looks up a time zone by name, with Go's meanings for the empty name and for `Local`.
pub(super) fn time_zone(name: &str) -> Result<TimeZone, String> {
    match name {
        "" => Ok(TimeZone::UTC),
        "Local" => Ok(TimeZone::try_system().unwrap_or(TimeZone::UTC)),
        name => TimeZone::get(name).map_err(|_| format!("there is no time zone {name:.80?}")),
    }
}

impl Schedule {
    pub(super) fn parse(text: &str, mut zone: TimeZone) -> Result<Self, String> {
        let mut text = text.trim();
        if text.len() > LONGEST {
            return Err(format!("it has over {LONGEST} characters"));
        }
        if let Some(rest) = text.strip_prefix("TZ=").or(text.strip_prefix("CRON_TZ=")) {
            let (name, fields) = rest.split_once(' ').unwrap_or((rest, ""));
            (zone, text) = (time_zone(name)?, fields.trim());
        }
        if let Some(interval) = text.strip_prefix("@every ") {
            let seconds = go_duration(interval.trim())?.unwrap_or_default().as_secs();
            return Ok(Self::Interval(Duration::from_secs(seconds.max(1))));
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let fields = text.split_whitespace().enumerate();
        let fields =
            Vec::from_iter(fields.map(|(at, field)| as_robfig_reads(field, at == 4))).join(" ");
        let cron = parser.sloppy_ranges(true).build().parse(&fields);
        Ok(Self::Fields(cron.map_err(|error| error.to_string())?.into(), zone))
    }

    /// Returns the first scheduled time after `time`. As in Volcano, a local time that a clock
    /// change skips never occurs, and one that it repeats occurs twice.
    pub(super) fn next(&self, time: Timestamp) -> Option<Timestamp> {
        let (cron, zone) = match self {
            Self::Fields(cron, zone) => (cron, zone),
            Self::Interval(interval) => return Some(after(whole_seconds(time), *interval)),
        };
        let mut from = after(whole_seconds(time), Duration::from_secs(1));
        while from.duration_since(time) < FARTHEST {
            let offset = zone.to_offset(from);
            let found =
                cron.find_next_occurrence(&WallClock(offset.to_datetime(from)), true).ok()?;
            let found = offset.to_timestamp(found.0).ok()?;
            match zone.following(from).next().map(|change| change.timestamp()) {
                Some(change) if change <= found => from = change,
                _ => return Some(found),
            }
        }
        None
    }

    /// Returns the latest scheduled time that is after `since` and not after `now`.
    pub(super) fn latest(&self, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let elapsed = time_between(since, now).as_secs();
        if let Self::Interval(interval) = self {
            let whole = elapsed - elapsed % interval.as_secs();
            return (whole > 0).then(|| after(since, Duration::from_secs(whole)));
        }
        self.next(since).filter(|first| *first <= now)?;
        // Search backwards in growing windows. Iterating from `since` could take millions of steps.
        let windows = (6..40).map(|power| SignedDuration::from_secs(1 << power));
        let mut starts =
            windows.map(|window| now.checked_sub(window).map_or(since, |it| it.max(since)));
        starts.find_map(|start| self.times_after(start).take_while(|time| *time <= now).last())
    }

    pub(super) fn times_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(time), |time| self.next(*time))
    }
}

/// Rewrites a field so that croner reads it as robfig/cron, Volcano's library, does.
///
/// That library accepts `?` in any field. It treats a field as unrestricted if any list item is `*`
/// or `*/1`, which decides whether the day of the month and the weekday must both match. It also
/// skips empty items, and its week ends on Saturday instead of on a second Sunday.
fn as_robfig_reads(field: &str, is_weekday: bool) -> String {
    let field = field.replace('?', "*");
    let items = Vec::from_iter(field.split(',').filter(|item| !item.is_empty()));
    if items.is_empty() {
        return field;
    }
    if items.iter().any(|item| matches!(*item, "*" | "*/1")) {
        return "*".into();
    }
    let within_week = |item: &str| match item.split_once('/') {
        _ if !is_weekday => item.to_owned(),
        Some((first, step)) if !first.contains(['*', '-']) => format!("{first}-6/{step}"),
        _ => item.to_uppercase().replace("-SUN", "-0"),
    };
    Vec::from_iter(items.into_iter().map(within_week)).join(",")
}

/// Adapts a time without a zone to croner, whose own support is for another major version of jiff.
#[derive(Clone)]
struct WallClock(DateTime);

impl CronDateTime for WallClock {
    fn to_civil(&self) -> CivilDateTime {
        let time = self.0;
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()]
                .map(|part| part as u32);
        CivilDateTime::new(
            croner::CivilDate::from_parts_unchecked(time.year().into(), month, day),
            croner::CivilTime::from_parts_unchecked(hour, minute, second),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(self.0.weekday().to_sunday_zero_offset() as u32)
    }

    fn resolve_civil(&self, time: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()]
                .map(|part| part as i8);
        let time = DateTime::new(time.year() as i16, month, day, hour, minute, second, 0);
        time.map(|time| Resolution::Single(Self(time))).map_err(|_| CronError::InvalidDate)
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0.checked_add(SignedDuration::from_secs(seconds)).ok().map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}
