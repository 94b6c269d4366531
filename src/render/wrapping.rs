//! What `attestor run` shows: a title while it runs, and a few lines at its end.

use super::page::{Page, Tone};
use crate::base::Dollars::{Exact, Rounded};
use crate::base::{Money, count};
use crate::report::{JobState, Purchases, RunSummary, command_ending};
use crate::rules::StatusNote;

/// For the terminal, while the command runs. `spent` is the whole store's.
pub fn title(spent: &Money, note: &StatusNote) -> String {
    let counts = [
        (note.ledger.in_flight.len(), "in flight"),
        (note.waiting, "waiting"),
        (note.refused, "refused"),
    ];
    let counts = counts
        .iter()
        .filter(|(calls, _)| *calls > 0)
        .map(|(calls, what)| format!(", {calls} {what}"));
    format!("attestor: {} spent{}", Rounded.about(spent), counts.collect::<String>())
}

pub fn summary(report: &RunSummary) -> Page {
    let mut page = Page::default();
    match &report.outcome {
        None if report.was_stopped => {
            page.headline(Tone::Bad, "attestor: the command was stopped, and nothing was bought.");
        }
        None => page.headline(Tone::Bad, "attestor: the command was not started."),
        Some(outcome) => {
            let ending = command_ending(outcome, report.shortfall);
            page.headline(
                Tone::good_if(report.shortfall.is_none()),
                &format!("attestor: the command {ending}."),
            );
            let saved = Rounded.about(&outcome.saved_usd);
            let replayed = match outcome.replayed_calls {
                0 => "nothing".into(),
                calls => format!("{}, which saved {saved}", count(calls, "call")),
            };
            let job = report
                .job
                .map(|name| ("job", format!("{name}, {}", JobState::after(report.shortfall))));
            for (name, figure) in
                job.into_iter().chain(figures(report.purchases.as_ref(), replayed))
            {
                page.item(&format!("{name:9} {figure}"));
            }
        }
    }
    page.findings(&report.findings);
    page.next(&report.next);
    page
}

fn figures(purchases: Option<&Purchases>, replayed: String) -> Vec<(&'static str, String)> {
    let Some(Purchases {
        bought,
        held,
        fetched,
        batches,
        turned_away,
        remaining,
        allowance,
        budget,
    }) = purchases
    else {
        return vec![("bought", "nothing".into()), ("replayed", replayed)];
    };
    let bought = match bought {
        (0, _) if !batches.is_empty() => "nothing whose cost is known yet".into(),
        (0, _) => "nothing".into(),
        (calls, cost) => format!("{}, for {}", count(*calls, "call"), Rounded.about(cost)),
    };
    let mut figures = vec![("bought", bought), ("replayed", replayed)];
    if let (lines @ 1.., cost) = fetched {
        let lines = count(*lines, "line");
        figures.push((
            "fetched",
            format!("{lines} of earlier batches, which cost {}", Rounded.about(cost)),
        ));
    }
    if *turned_away > 0 {
        figures.push((
            "failed",
            format!("{} at the provider, at no cost", count(*turned_away, "call")),
        ));
    }
    let held = match held {
        (0, _) => "nothing".into(),
        (calls, amount)
            if *calls == batches.iter().map(|batch| batch.lines_outstanding).sum::<usize>() =>
        {
            format!("{}, for {} still to come", Rounded.at_most(amount), count(*calls, "line"))
        }
        (calls, amount) => {
            format!("{}, for {} of unknown cost", Rounded.at_most(amount), count(*calls, "call"))
        }
    };
    let left =
        format!("{} of the {} allowance", Rounded.at_least(remaining), Exact.about(allowance));
    figures.push(("held", held));
    figures.extend(batches.iter().map(|batch| ("batch", batch.words(Rounded))));
    let left_of_budget = budget.as_ref().map(|(left, amount)| {
        format!("{} of the {} budget", Rounded.at_least(left), Exact.about(amount))
    });
    // A store that takes its allowance from its budget has no more than is left of that.
    if budget.as_ref().is_none_or(|(_, amount)| amount != allowance) {
        figures.push(("left", left));
    }
    figures.extend(left_of_budget.map(|left| ("left", left)));
    figures
}
