//! Bytes to typed records and back. Nothing here does I/O.
//!
//! A store is in one of two dialects (see [`plan::Dialect`]). Both decode into the same records.

pub mod bank;
pub mod budget;
pub mod decision;
pub mod digest;
pub mod event;
pub mod json;
pub mod layout;
pub mod ledger;
pub mod manifest;
pub mod money;
pub mod operator;
pub mod parent;
pub mod plan;
pub mod row;
mod scan;
pub mod segment;
pub mod slot;
pub mod terminal;
pub mod time;
pub mod usage;

/// Short text that recurs in many records, such as a model's name. It is held in memory once.
pub type Label = internment::Intern<String>;

pub fn label(text: &str) -> Label {
    Label::from_ref(text)
}

/// Declares an enum whose values have one name in JSON, in messages and on the command line.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}
pub(crate) use named;

/// Gives a type that has `Display` the JSON form of a string, read by the function `$parse`.
macro_rules! json_text {
    ($name:ident, $parse:expr, $description:literal) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Text;
                impl serde::de::Visitor<'_> for Text {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str($description)
                    }

                    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<$name, E> {
                        $parse(text).map_err(E::custom)
                    }
                }
                deserializer.deserialize_str(Text)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $description })
            }
        }
    };
}
use json_text;
