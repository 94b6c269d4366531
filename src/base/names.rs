//! Values whose JSON form is a string: labels, enums of fixed words, and types that parse text.

/// Short text that recurs in many records, such as a model's name. It is held in memory once.
pub type Label = internment::Intern<String>;

pub fn label(text: &str) -> Label {
    Label::from_ref(text)
}

/// A label is never freed, so its text lives as long as the program.
pub fn text_of(label: Label) -> &'static str {
    label.as_ref()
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

        impl $name {
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }
    };
}
pub(crate) use named;

/// Gives a type that has `Display` the JSON form of a string, read by the function `$parse`.
/// `$spell` gives that string where it is not the one that `Display` gives.
macro_rules! json_text {
    ($name:ident, $parse:expr, $description:literal) => {
        json_text!($name, $parse, std::convert::identity, $description);
    };
    ($name:ident, $parse:expr, $spell:expr, $description:literal) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(&$spell(self))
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
pub(crate) use json_text;

/// Declares the type of a field that can have only one value, such as a record's version.
macro_rules! version {
    ($name:ident = $text:literal) => {
        $crate::base::named! { $name { V1 = $text, } }
    };
}
pub(crate) use version;
