//! Ids and fixed words, and how SQLite stores them. Each has one spelling once read, so equal
//! values compare equal.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use ulid::Ulid;
use uuid::Uuid;

use crate::base::{Time, named};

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
        Uuid::try_parse(text).map(Self::of).map_err(|_| "not a UUID".to_owned())
    }
}

/// A ULID in upper case, in which text order is numeric order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct EventId(String);
identifier!(EventId);

impl EventId {
    /// New ids for one instant, ascending so that events keep the order they were written in.
    pub fn series(at: Time) -> impl Iterator<Item = Self> {
        let millis = u64::try_from(at.microseconds() / 1000).unwrap_or(0);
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
            Err("not a ULID".to_owned())
        }
    }
}

/// The database stores a time as microseconds since 1970.
impl ToSql for Time {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.microseconds().to_sql(to)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let microseconds = value.as_i64()?;
        Self::from_microseconds(microseconds).ok_or(FromSqlError::OutOfRange(microseconds))
    }
}

named! {
    /// In rising order of authority.
    Role {
        Viewer = "viewer",
        Developer = "developer",
        Maintainer = "maintainer",
        Owner = "owner",
    }
}

named! {
    ActorKind {
        User = "user",
        Agent = "agent",
        System = "system",
    }
}

named! {
    HypothesisStatus {
        Proposed = "proposed",
        Accepted = "accepted",
        Dismissed = "dismissed",
    }
}

named! {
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
    use crate::base::Time;

    fn at(text: &str) -> Time {
        text.parse().unwrap()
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
