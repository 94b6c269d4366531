//! Findings: what a check has to say, as a value. Each area keeps its own catalogue of codes.

use schemars::JsonSchema;
use serde::Serialize;

use super::names::named;

named! {
    Severity {
        /// Damage, a failed condition or a refusal.
        Error = "error",
        /// Intact, but something is left to deal with.
        Open = "open",
        /// Worth a look; it changes no verdict.
        Warning = "warning",
        /// Something that was not, or cannot be, checked.
        Note = "note",
    }
}

/// A kind of finding. Its name is stable and never reused.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Code {
    #[serde(rename = "code")]
    pub name: &'static str,
    pub severity: Severity,
    pub meaning: &'static str,
    pub hint: &'static str,
}

impl Code {
    pub fn at(&self, path: impl Into<String>, message: impl Into<String>) -> Finding {
        Finding { path: Some(path.into()), ..self.says(message) }
    }

    /// A finding that concerns no one file.
    pub fn says(&self, message: impl Into<String>) -> Finding {
        Finding {
            code: self.name,
            severity: self.severity,
            path: None,
            line: None,
            message: message.into(),
            hint: self.hint.to_owned(),
        }
    }
}

/// Declares a catalogue: a constant for each `NAME = Severity, "name", "meaning", "hint";`, and `ALL`.
macro_rules! catalogue {
    ($($constant:ident = $severity:ident, $name:literal, $meaning:literal, $hint:expr;)*) => {
        $(pub const $constant: $crate::base::Code = $crate::base::Code {
            name: $name,
            severity: $crate::base::Severity::$severity,
            meaning: $meaning,
            hint: $hint,
        };)*
        pub const ALL: &[$crate::base::Code] = &[$($constant),*];
    };
}
pub(crate) use catalogue;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Finding {
    pub code: &'static str,
    pub severity: Severity,
    /// The file concerned, relative to the store.
    pub path: Option<String>,
    /// Counted from 1.
    pub line: Option<u32>,
    pub message: String,
    /// What to do next.
    pub hint: String,
}

impl Finding {
    pub fn line(self, line: u32) -> Self {
        Self { line: Some(line), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// `path:line`, as editors and terminals understand it.
pub fn place(path: &str, line: Option<u32>) -> String {
    match line {
        Some(line) => format!("{path}:{line}"),
        None => path.to_owned(),
    }
}
