//! Small helpers for the text of messages.

/// "1 row", "2 rows".
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun.strip_suffix('y').filter(|stem| stem.ends_with(['r', 'l']))) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ies"),
        (_, None) => format!("{number} {noun}s"),
    }
}

/// One argument of a command that the reader can paste into a shell.
pub fn quoted(word: &str) -> String {
    // Only a NUL cannot be quoted, and no argument can hold one.
    shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into_owned()
}
