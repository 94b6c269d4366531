//! A wrapped command's jobs and runs, for people.

use super::page::Page;
use super::parts::text_or;
use super::table::Table;
use crate::base::{Meant, count};
use crate::report::{CommandRun, JobState, JobView};

/// The answer to "what finished?", in one sentence.
pub fn progress(runs: &[CommandRun], jobs: Option<&[JobView]>) -> String {
    let after = count(runs.len(), "run");
    match (runs.last(), jobs.unwrap_or_default()) {
        (None, _) => "No command has run yet.".into(),
        (Some(latest), []) => {
            format!("{after}, and no call. The latest command {}.", latest.ending)
        }
        (_, [job]) => {
            format!("Job {} is {} after {after}: its command {}.", job.name, job.state, job.ending)
        }
        (_, jobs) => {
            let finished = jobs.iter().filter(|job| job.state == JobState::Finished).count();
            format!("{finished} of {} jobs finished, in {after}.", jobs.len())
        }
    }
}

/// Each is newest first. A single job needs no table.
pub fn tables(page: &mut Page, runs: &[CommandRun], jobs: Option<&[JobView]>) {
    let jobs = jobs.unwrap_or_default();
    if jobs.len() > 1 {
        jobs_table(page, jobs);
    }
    runs_table(page, runs);
}

pub fn runs_table(page: &mut Page, runs: &[CommandRun]) {
    let mut table = Table::new([">run", "job", ">sent", ">replayed", ">saved $", "the command"]);
    let columns = page.dollars().columns(runs.iter().flat_map(|run| &run.saved_usd));
    for run in runs.iter().rev() {
        let (job, replayed) =
            (text_or(run.job.as_ref(), "none"), text_or(run.replayed_calls, "unknown"));
        let saved = columns.cell(run.saved_usd.as_ref(), Meant::About);
        table.row([&run.number, &job, &run.bought_calls, &replayed, &saved, &run.ending]);
    }
    page.blank();
    page.table(table);
}

pub fn jobs_table(page: &mut Page, jobs: &[JobView]) {
    let mut table = Table::new(["job", "state", ">runs", ">spent $", ">held $"]);
    let columns =
        page.dollars().columns(jobs.iter().flat_map(|job| [&job.reported_usd, &job.held_usd]));
    for job in jobs.iter().rev() {
        let spent = columns.cell(Some(&job.reported_usd), Meant::About);
        let held = columns.cell(Some(&job.held_usd), Meant::AtMost);
        table.row([&job.name, &job.state, &job.runs.len(), &spent, &held]);
    }
    page.blank();
    page.table(table);
}
