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

/// `[3, 4, 5, 9]` as "3-5,9".
pub fn number_ranges(numbers: &[u32]) -> String {
    let text = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range.iter().map(u32::to_string).collect(),
    });
    text.collect::<Vec<_>>().join(",")
}
