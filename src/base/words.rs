//! Small helpers for what people read: counts, quoted words and progress.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// "1 row", "2 rows".
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun.strip_suffix('y').filter(|stem| stem.ends_with(['r', 'l']))) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ies"),
        (_, None) => format!("{number} {noun}s"),
    }
}

/// What serde says that it expected, which for a number is the name of a Rust type.
pub fn expected_value(expected: &str) -> &str {
    match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65,535",
        "u32" => "a whole number from 0 to 4,294,967,295",
        "u64" | "usize" => "a whole number of 0 or more",
        "i32" | "i64" => "a whole number",
        "f64" => "a number",
        _ if expected.starts_with("a nonzero u") => "a whole number of 1 or more",
        _ => expected,
    }
}

/// One argument of a command that the reader can paste into a shell.
pub fn quoted(word: &str) -> String {
    // Only a NUL cannot be quoted, and no argument can hold one.
    shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into_owned()
}

/// On standard error. It shows only on a terminal, and is cleared when the job ends.
pub fn progress_bar(work: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:24}] {pos}/{len} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total as u64)
        .with_style(style.progress_chars("=> "))
        .with_prefix(work)
        .with_finish(ProgressFinish::AndClear)
}
