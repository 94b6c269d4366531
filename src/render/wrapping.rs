//! The few lines with which `attestor run` ends.

use super::page::{Page, Tone};
use crate::base::Dollars::{Exact, Rounded};
use crate::base::count;
use crate::report::{JobState, Purchases, RunSummary, command_ending};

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
    let Some(Purchases { bought, held, fetched, batches, turned_away, remaining, allowance }) =
        purchases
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
    figures.push(("left", left));
    figures
}
