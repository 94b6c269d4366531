//! Progress on standard error. It shows only on a terminal, and is cleared when the job ends.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar(work: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:24}] {pos}/{len} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total as u64)
        .with_style(style.progress_chars("=> "))
        .with_prefix(work)
        .with_finish(ProgressFinish::AndClear)
}
