//! Ids, instants and fixed words. Each has one spelling once read, so equal values compare equal.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use ulid::Ulid;
use uuid::Uuid;

const MICROS_PER_MILLI: i64 = 1_000;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Quotes the start of a value, so that a huge one cannot flood a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Reads a JSON string through `FromStr`.
fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(from: D) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
    Text::deserialize(from)?.0.parse().map_err(de::Error::custom)
}

/// Gives a wrapper of `String` its printed, parsed and stored forms.
macro_rules! identifier {
    ($name:ident) => {
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                parsed(from)
            }
        }

        impl ToSql for $name {
            fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                self.0.to_sql(to)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                String::column_result(value).map(Self)
            }
        }
    };
}

/// A UUID in lower case, with hyphens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Id(String);
identifier!(Id);

impl Id {
    /// For places where the source also allows a name, which stays as written.
    pub fn or_name(text: &str) -> Self {
        Uuid::try_parse(text).map_or_else(|_| Self(text.to_owned()), Self::of)
    }

    fn of(uuid: Uuid) -> Self {
        Self(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned())
    }
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Uuid::try_parse(text).map(Self::of).map_err(|_| format!("{} is not a UUID", excerpt(text)))
    }
}

/// A ULID in upper case, in which text order is numeric order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct EventId(String);
identifier!(EventId);

impl EventId {
    /// New ids for one instant, ascending so that events keep the order they were written in.
    pub fn series(at: Instant) -> impl Iterator<Item = Self> {
        let millis = u64::try_from(at.0 / MICROS_PER_MILLI).unwrap_or(0);
        let first = Ulid::from_parts(millis, Ulid::generate().random());
        (u128::from(first)..).map(|number| Self(Ulid::from(number).to_string()))
    }
}

impl FromStr for EventId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A first digit above 7 overflows 128 bits, which the decoder does not notice.
        if Ulid::from_string(text).is_ok() && text < "8" {
            Ok(Self(text.to_ascii_uppercase()))
        } else {
            Err(format!("{} is not a ULID", excerpt(text)))
        }
    }
}

/// Microseconds since 1970, UTC: the precision of the source's database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(i64);

impl Instant {
    /// Earlier than any row.
    pub const START: Self = Self(i64::MIN);
    /// Later than any row, for questions about the tables as they stand.
    pub const END: Self = Self(i64::MAX);

    pub fn now() -> Self {
        Self(Timestamp::now().as_microsecond())
    }

    pub fn minus_days(self, days: u32) -> Self {
        let earlier = self.0.saturating_sub(i64::from(days).saturating_mul(MICROS_PER_DAY));
        Self(earlier.max(Timestamp::MIN.as_microsecond()))
    }

    pub fn whole_millis(self) -> Self {
        Self(self.0 - self.0.rem_euclid(MICROS_PER_MILLI))
    }

    /// RFC 3339 in UTC, cut to that many fraction digits.
    pub fn with_digits(self, digits: usize) -> String {
        match Timestamp::from_microsecond(self.0) {
            Ok(time) => format!("{time:.digits$}"),
            Err(_) => format!("{} microseconds from 1970", self.0),
        }
    }
}

impl FromStr for Instant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Timestamp>().map(|time| Self(time.as_microsecond())).map_err(|_| {
            format!("{} is not a time with an offset, such as 2026-10-02T09:00:00Z", excerpt(text))
        })
    }
}

/// For people: no fraction unless there is one.
impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_digits(if self.0 % 1_000_000 == 0 { 0 } else { 6 }))
    }
}

impl Serialize for Instant {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.with_digits(6))
    }
}

impl<'de> Deserialize<'de> for Instant {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parsed(from)
    }
}

impl JsonSchema for Instant {
    fn schema_name() -> Cow<'static, str> {
        "Instant".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

impl ToSql for Instant {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl FromSql for Instant {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let micros = value.as_i64()?;
        Timestamp::from_microsecond(micros).map_err(|_| FromSqlError::OutOfRange(micros))?;
        Ok(Self(micros))
    }
}

/// Declares an enum whose variants are spelled alike in JSON, SQLite and text.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }
    };
}
pub(super) use words;

words! {
    /// In rising order of authority.
    Role {
        Viewer = "viewer",
        Developer = "developer",
        Maintainer = "maintainer",
        Owner = "owner",
    }
}

words! {
    ActorKind {
        User = "user",
        Agent = "agent",
        System = "system",
    }
}

words! {
    HypothesisStatus {
        Proposed = "proposed",
        Accepted = "accepted",
        Dismissed = "dismissed",
    }
}

words! {
    QueueStatus {
        Pending = "pending",
        Consumed = "consumed",
    }
}

macro_rules! stored_as_word {
    ($($name:ident),*) => {$(
        impl ToSql for $name {
            fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                self.word().to_sql(to)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                Self::deserialize(de::value::StrDeserializer::new(value.as_str()?))
                    .map_err(|error: de::value::Error| FromSqlError::Other(error.into()))
            }
        }
    )*};
}
stored_as_word!(Role, ActorKind, HypothesisStatus, QueueStatus);

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Instant {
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
            assert!(text.parse::<Instant>().is_err(), "{text}");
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
    fn ids_ignore_letter_case_and_names_do_not() {
        let id = "0a1b2c3d-0000-4000-8000-00000000abcd";
        assert_eq!(id.to_uppercase().parse::<Id>().unwrap().to_string(), id);
        assert_eq!(Id::or_name("Planner").to_string(), "Planner");
        let event = "01K00000000000000000000ABC";
        assert_eq!(event.to_lowercase().parse::<EventId>().unwrap().to_string(), event);
        assert!("81K00000000000000000000ABC".parse::<EventId>().is_err());
    }

    #[test]
    fn new_event_ids_ascend_and_carry_their_instant() {
        let ids: Vec<_> = EventId::series(at("2026-10-02T09:00:00.120Z")).take(2).collect();
        assert!(ids[0] < ids[1]);
        assert_eq!(Ulid::from_string(&ids[0].0).unwrap().timestamp_ms(), 1_790_931_600_120);
    }
}
