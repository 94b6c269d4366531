//! Instants. Stores write them in UTC, with six fraction digits or none.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use serde::Serializer;

use super::names::json_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    microseconds: i64,
}

json_text!(Time, Time::from_str, "an RFC 3339 time with an offset");

const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

impl Time {
    /// Earlier than any record.
    pub const START: Self = Self { microseconds: i64::MIN };
    /// Later than any record.
    pub const END: Self = Self { microseconds: i64::MAX };

    /// `None` if it lies outside the calendar.
    pub fn from_microseconds(microseconds: i64) -> Option<Self> {
        Timestamp::from_microsecond(microseconds).ok().map(|_| Self { microseconds })
    }

    /// Since 1970.
    pub fn microseconds(self) -> i64 {
        self.microseconds
    }

    pub fn now() -> Self {
        Self { microseconds: Timestamp::now().as_microsecond() }
    }

    pub fn plus(self, duration: SignedDuration) -> Self {
        let shift = i64::try_from(duration.as_micros()).unwrap_or(i64::MAX);
        let microseconds = self.microseconds.saturating_add(shift);
        Self { microseconds: microseconds.min(Timestamp::MAX.as_microsecond()) }
    }

    pub fn plus_seconds(self, seconds: u32) -> Self {
        self.plus(SignedDuration::from_secs(seconds.into()))
    }

    /// Rounded up, and zero if `later` is not later.
    pub fn seconds_until(self, later: Self) -> u32 {
        let microseconds = u64::try_from(later.microseconds.saturating_sub(self.microseconds));
        microseconds.unwrap_or(0).div_ceil(1_000_000).try_into().unwrap_or(u32::MAX)
    }

    pub fn minus_days(self, days: u32) -> Self {
        let shift = i64::from(days).saturating_mul(MICROSECONDS_PER_DAY);
        let microseconds = self.microseconds.saturating_sub(shift);
        Self { microseconds: microseconds.max(Timestamp::MIN.as_microsecond()) }
    }

    pub fn whole_millis(self) -> Self {
        Self { microseconds: self.microseconds - self.microseconds.rem_euclid(1000) }
    }

    /// RFC 3339 in UTC, cut to that many fraction digits.
    pub fn with_digits(self, digits: usize) -> String {
        format!("{:.digits$}", Timestamp::from_microsecond(self.microseconds).unwrap_or_default())
    }

    /// The spelling of the profile reports, for `serialize_with`.
    pub fn with_six_digits<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.with_digits(6))
    }

    /// The spelling of reports and rows, for `serialize_with`.
    pub fn with_numeric_offset<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string().replace('Z', "+00:00"))
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SYNTAX: &str = "it is not a time with an offset, such as 2026-10-02T09:00:00Z";
        let instant: Timestamp = text.parse().map_err(|_| SYNTAX)?;
        Ok(Self { microseconds: instant.as_microsecond() })
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_digits(if self.microseconds % 1_000_000 == 0 { 0 } else { 6 }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Time {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_instant_are_equal() {
        for spelling in [
            "2026-10-02T09:00:00.120000+00:00",
            "2026-10-02T06:00:00.12-03:00",
            "2026-10-02 09:00:00.12+00",
            "2026-10-02t09:00:00.12z",
        ] {
            assert_eq!(at(spelling), at("2026-10-02T09:00:00.120Z"), "{spelling}");
        }
    }

    #[test]
    fn a_time_without_an_offset_is_refused() {
        for text in ["2026-10-02T09:00:00", "2026-10-02", "02/10/2026 09:00", "infinity", ""] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }

    #[test]
    fn milliseconds_are_truncated_and_padded() {
        let millis = |text| at(text).whole_millis().with_digits(3);
        assert_eq!(millis("2026-10-02T09:00:00.999999Z"), "2026-10-02T09:00:00.999Z");
        assert_eq!(millis("2026-10-02T10:00:00+01:00"), "2026-10-02T09:00:00.000Z");
    }

    #[test]
    fn an_absurd_window_starts_at_the_earliest_time() {
        assert!(at("2026-10-02T09:00:00Z").minus_days(u32::MAX).to_string().starts_with("-009999"));
    }

    #[test]
    fn fractions_have_six_digits_or_none() {
        for (given, written) in [
            ("2026-03-01T10:00:00.12+00:00", "2026-03-01T10:00:00.120000Z"),
            ("2026-03-01T12:00:00.000000+02:00", "2026-03-01T10:00:00Z"),
        ] {
            assert_eq!(at(given).to_string(), written);
        }
    }
}
