//! A wrapped command's runs, for people.

use super::page::{Page, Table};
use super::parts::text_or;
use crate::base::count;
use crate::run::CommandRun;

/// The latest runs are shown, and the rest are counted.
const RUNS_MAX: usize = 20;

/// The answer to "what finished?", in one sentence.
pub fn progress(runs: &[CommandRun]) -> String {
    match runs {
        [] => "No command has run yet.".into(),
        [only] => format!("1 run, whose command {}.", only.ending()),
        [.., latest] => {
            format!("{}. In the latest, the command {}.", count(runs.len(), "run"), latest.ending())
        }
    }
}

pub fn table(page: &mut Page, runs: &[CommandRun]) {
    let mut table = Table::new([">run", ">bought", ">replayed", ">saved $", "the command"]);
    for run in &runs[runs.len().saturating_sub(RUNS_MAX)..] {
        let replayed = text_or(run.replayed_calls, "unknown");
        let saved = text_or(run.saved_usd.as_ref(), "unknown");
        table.row([&run.number, &run.bought_calls, &replayed, &saved, &run.ending()]);
    }
    page.blank();
    page.table(table);
    page.more(runs.len(), RUNS_MAX);
}
