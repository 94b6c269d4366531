//! `profile audit`, for people.

use super::audit::{AuditReport, Round, RuleResult, Spend};
use super::events::EventType;
use super::gate::Reason;
use super::members::Membership;
use crate::base::{Meant, Money, count};
use crate::render::{Page, Table, Tone, View, text_or};

fn cost(spend: Spend) -> Money {
    let size = Money::millionths(spend.cost_micros.unsigned_abs());
    if spend.cost_micros < 0 { &Money::ZERO - &size } else { size }
}

/// The legacy rule was in force and found no subject, where today's rule finds one.
fn missed_a_member(round: &Round) -> bool {
    round.ran_without_subject && round.effective.as_ref().is_some_and(|it| !it.subjects.is_empty())
}

impl View for AuditReport {
    const SCHEMA: &'static str = "attestor-profile-audit@1";

    fn text(&self, page: &mut Page) {
        let (totals, style) = (&self.totals, page.dollars());
        let dollars = |spend| style.about(&cost(spend));
        let (wasted, paid) = (&totals.without_subject, count(totals.paid.rounds, "paid round"));
        let mut headline = format!("{} of {paid} ran without a subject", wasted.rounds);
        if wasted.rounds > 0 {
            headline += &format!(", costing {}", dollars(wasted.spend));
        }
        if totals.unjudged.rounds > 0 {
            headline += &format!("; {} could not be judged", totals.unjudged.rounds);
        }
        let clean = wasted.rounds + totals.unjudged.rounds == 0;
        page.headline(Tone::good_if(clean), &headline);
        let missed = self.rounds.iter().filter(|round| missed_a_member(round)).count();
        if missed > 0 {
            page.line(&format!("In {missed} of those, the old (legacy) rule missed a member whom today's rule finds."));
        }
        page.line(&format!(
            "All paid rounds: {} in {}. Stopped by the gate at no cost: {}.",
            dollars(totals.paid.spend),
            count(totals.paid.spend.calls, "call"),
            count(totals.unpaid_rounds, "round"),
        ));
        if totals.unattributed.calls > 0 {
            let calls = count(totals.unattributed.calls, "call");
            page.line(&format!("In no round: {} in {calls}.", dollars(totals.unattributed)));
        }
        if !self.rounds.is_empty() {
            self.table(page);
        }
        page.findings(&self.findings);
    }
}

impl AuditReport {
    fn table(&self, page: &mut Page) {
        // A table that must leave rounds out keeps those that ran without a subject.
        let mut rounds: Vec<_> = self.rounds.iter().collect();
        rounds.sort_by_key(|round| !round.ran_without_subject);
        let costs: Vec<_> = rounds.iter().map(|round| cost(round.spend)).collect();
        let columns = page.dollars().columns(&costs);
        let mut projects = Vec::new();
        let mut table = Table::new([
            "started",
            ">project",
            "ending",
            ">cost $",
            "legacy",
            "effective",
            "verdict",
        ]);
        for (round, cost) in rounds.into_iter().zip(&costs) {
            let project = round.project_id.as_ref().map(|id| number_in(&mut projects, id));
            table.row([
                &round.at.with_digits(0),
                &text_or(project.map(|number| format!("[{number}]")), "unknown"),
                &ending(round),
                &columns.cell(Some(cost), Meant::About),
                &subjects(round, round.legacy.as_ref(), Membership::Legacy),
                &subjects(round, round.effective.as_ref(), Membership::Effective),
                &verdict(round),
            ]);
        }
        page.blank();
        page.table(table);
        page.blank();
        page.line(&format!("* The rule in force: legacy before {}, then effective.", self.cutover));
        // Whole ids are too wide for the table, and `--project` takes nothing shorter.
        page.list("Projects", (1..).zip(projects).map(|(number, id)| format!("[{number}] {id}")));
    }
}

/// The item's place in the list, from 1. A new item is added at the end.
fn number_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    let position = list.iter().position(|known| *known == item).unwrap_or(list.len());
    if position == list.len() {
        list.push(item);
    }
    position + 1
}

fn subjects(round: &Round, result: Option<&RuleResult>, rule: Membership) -> String {
    let found = match result.map(|result| (result.reason, result.subjects.len())) {
        None => "unknown".to_owned(),
        Some((Some(Reason::NoMember), _)) => "no member".to_owned(),
        Some((Some(Reason::NoOwnInteraction), _)) => "none active".to_owned(),
        Some((None, 0)) => "no session".to_owned(),
        Some((None, subjects)) => count(subjects, "subject"),
    };
    if round.rule_in_force == rule { found + "*" } else { found }
}

fn ending(round: &Round) -> &'static str {
    match round.r#type {
        EventType::RunCompleted => "completed",
        EventType::RunFailed => "failed",
        _ => "skipped",
    }
}

fn verdict(round: &Round) -> &'static str {
    match round {
        Round { paid: false, .. } => "unpaid",
        _ if missed_a_member(round) => "missed a member",
        Round { ran_without_subject: true, .. } => "no subject",
        Round { project_id: None, .. } => "unknown",
        _ => "ok",
    }
}
