//! Instants. Stores write them in UTC, with six fraction digits or none.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::Serializer;

use super::names::json_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    microseconds: i64,
}

json_text!(Time, Time::parse, "an RFC 3339 time with an offset");

impl Time {
    pub fn now() -> Self {
        Self { microseconds: Timestamp::now().as_microsecond() }
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let instant: Timestamp = text.parse().map_err(|_| "a time is RFC 3339, with an offset")?;
        Ok(Self { microseconds: instant.as_microsecond() })
    }

    pub fn plus(self, duration: SignedDuration) -> Self {
        let shift = i64::try_from(duration.as_micros()).unwrap_or(i64::MAX);
        let microseconds = self.microseconds.saturating_add(shift);
        Self { microseconds: microseconds.min(Timestamp::MAX.as_microsecond()) }
    }

    pub fn plus_seconds(self, seconds: u32) -> Self {
        self.plus(SignedDuration::from_secs(seconds.into()))
    }

    fn without_offset(self) -> String {
        let instant = Timestamp::from_microsecond(self.microseconds).unwrap_or_default();
        let seconds = instant.strftime("%Y-%m-%dT%H:%M:%S");
        match self.microseconds.rem_euclid(1_000_000) {
            0 => seconds.to_string(),
            fraction => format!("{seconds}.{fraction:06}"),
        }
    }

    /// The spelling of reports and rows, for `serialize_with`.
    pub fn with_numeric_offset<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}+00:00", self.without_offset()))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Z", self.without_offset())
    }
}

#[cfg(test)]
mod tests {
    use super::Time;

    #[test]
    fn fractions_have_six_digits_or_none() {
        for (given, written) in [
            ("2026-03-01T10:00:00.12+00:00", "2026-03-01T10:00:00.120000Z"),
            ("2026-03-01T12:00:00.000000+02:00", "2026-03-01T10:00:00Z"),
        ] {
            assert_eq!(Time::parse(given).unwrap().to_string(), written);
        }
        assert!(Time::parse("2026-03-01T10:00:00").is_err());
    }
}
