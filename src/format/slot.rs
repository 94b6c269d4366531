//! A slot's name.

use std::borrow::Cow;
use std::fmt;

use internment::Intern;
use serde::{Deserialize, Serialize};

use crate::base::{Digest, Label, json, label, quoted, text_of, unable};

/// A list of strings. Each distinct key, and each distinct part, is held in memory once, however many
/// records name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SlotKey(Intern<Box<[Label]>>);

impl SlotKey {
    pub fn new<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> Self {
        Self(Intern::new(parts.into_iter().map(|part| label(part.as_ref())).collect()))
    }

    pub fn parts(self) -> impl DoubleEndedIterator<Item = &'static str> {
        Intern::as_ref(self.0).iter().copied().map(text_of)
    }

    /// The first part. Slots that share it are siblings.
    pub fn scenario(self) -> &'static str {
        self.parts().next().unwrap_or_default()
    }

    /// What the name of the slot's row starts with.
    pub fn digest(self) -> Digest {
        Digest::of(json::canonical(&self))
    }

    pub fn json(self) -> String {
        serde_json::Value::from_iter(self.parts()).to_string()
    }

    /// The key as a person can type it, and as [`Self::find`] takes it for this key alone.
    pub fn typed(self) -> String {
        let is_plain = |part: &str| {
            part.chars()
                .all(|it| it != '/' && (it.is_alphanumeric() || it.is_ascii_graphic() || it == ' '))
        };
        if self.parts().all(is_plain) {
            return self.to_string();
        }
        String::from_utf8_lossy(&json::canonical(&self)).trim_end().to_owned()
    }

    /// Finds the key that a person typed: its parts joined with `/`, or its JSON. A part may
    /// contain `/`, so the text is matched whole, and may fit two keys.
    pub fn find(typed: &str, keys: &[Self]) -> anyhow::Result<Self> {
        let parts = serde_json::from_str::<Self>(typed).ok();
        let fits = |key: &&Self| {
            Some(**key) == parts || (typed.starts_with(key.scenario()) && key.to_string() == typed)
        };
        match keys.iter().filter(fits).collect::<Vec<_>>()[..] {
            [key] => Ok(*key),
            [] => Err(unable(
                format!("no slot is named {typed}"),
                "join the key's parts with `/`; `attestor slots --all` lists every slot",
            )),
            [key, ..] => Err(unable(
                format!("{typed} fits more than one slot"),
                format!("give the key as JSON, such as {}", quoted(&key.json())),
            )),
        }
    }
}

impl fmt::Display for SlotKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.parts()).join("/"))
    }
}

impl schemars::JsonSchema for SlotKey {
    fn schema_name() -> Cow<'static, str> {
        "SlotKey".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Vec::<String>::json_schema(generator)
    }
}
