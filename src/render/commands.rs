//! A wrapped command's runs, for people.

use super::page::Page;
use super::parts::text_or;
use super::table::Table;
use crate::base::{Meant, count};
use crate::report::CommandRun;

/// The answer to "what finished?", in one sentence.
pub fn progress(runs: &[CommandRun]) -> String {
    match runs {
        [] => "No command has run yet.".into(),
        [only] => format!("1 run, whose command {}.", only.ending),
        [.., latest] => {
            format!("{}. In the latest, the command {}.", count(runs.len(), "run"), latest.ending)
        }
    }
}

/// Newest first.
pub fn table(page: &mut Page, runs: &[CommandRun]) {
    let mut table = Table::new([">run", ">sent", ">replayed", ">saved $", "the command"]);
    let columns = page.dollars().columns(runs.iter().flat_map(|run| &run.saved_usd));
    for run in runs.iter().rev() {
        let replayed = text_or(run.replayed_calls, "unknown");
        let saved = columns.cell(run.saved_usd.as_ref(), Meant::About);
        table.row([&run.number, &run.bought_calls, &replayed, &saved, &run.ending]);
    }
    page.blank();
    page.table(table);
}
