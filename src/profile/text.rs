//! The reports as people read them.

use std::collections::BTreeMap;

use super::context::{ContextReport, FIELD_UNITS_MAX, TEXT_UNITS_MAX};
use super::decide::DecisionReport;
use super::events::{LocalEvent, NoFact};
use super::facts::FactsReport;
use super::gate::{GateOutcome, GateReport, Grounds, Reason};
use super::refusal::{Ground, ProfileRefusal};
use crate::base::count;
use crate::render::{Page, Table, Tone, View, text_or};

fn counted(number: u32, noun: &str) -> String {
    count(number as usize, noun)
}

fn appended(page: &mut Page, events: &[LocalEvent]) {
    let Some(first) = events.first() else { return };
    page.heading(&format!("Appended to session {}", first.session_id));
    let mut table = Table::new([">seq", "type", "event"]);
    for event in events {
        table.row([&text_or(event.seq, "-"), &event.r#type, &event.id]);
    }
    page.table(table);
}

impl View for ProfileRefusal {
    const SCHEMA: &'static str = "attestor-profile-refusal@1";

    fn text(&self, page: &mut Page) {
        let headline = match self.error {
            Ground::BadExport => "Nothing was imported: the export has bad lines".to_owned(),
            ground => format!("Refused ({ground}): nothing was written"),
        };
        page.headline(Tone::Bad, &headline);
        page.findings(&self.findings);
    }
}

impl View for FactsReport {
    const SCHEMA: &'static str = "attestor-profile-facts@1";

    fn text(&self, page: &mut Page) {
        let facts = count(self.fact_count, "fact");
        if self.failures == 0 {
            page.headline(Tone::Good, &format!("The database holds {facts}"));
        } else {
            let malformed = count(self.failures, "malformed acceptance");
            page.headline(Tone::Bad, &format!("The database holds {facts} and {malformed}"));
        }
        page.line(&format!(
            "Read {}: {} new, {} already stored; {} ignored.",
            counted(self.counts.distinct_events, "event"),
            self.counts.events_added,
            self.counts.distinct_events - self.counts.events_added,
            counted(self.counts.duplicate_lines, "repeated line"),
        ));
        if let withheld @ 1.. = self.fact_count - self.facts.len() {
            page.line(&format!(
                "Not shown: {} of users who have opted out.",
                count(withheld, "fact")
            ));
        }
        let authors = tally(self.facts.iter().map(|fact| (&fact.project_id, &fact.user_id)));
        if !authors.is_empty() {
            page.blank();
            let mut table = Table::new(["project", "user", ">facts"]);
            for ((project, user), facts) in &authors {
                table.row([project, user, facts]);
            }
            page.table(table);
        }
        let reasons = tally(self.not_facts.iter().map(|not| &not.reason));
        if !reasons.is_empty() {
            page.heading("Acceptances that made no fact");
            let mut table = Table::new(["reason", ">events"]);
            for (reason, events) in &reasons {
                table.row([reason, events]);
            }
            page.table(table);
        }
        page.findings(&self.findings);
    }
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, usize> {
    let mut tally = BTreeMap::new();
    keys.for_each(|key| *tally.entry(key).or_default() += 1);
    tally
}

impl View for GateReport {
    const SCHEMA: &'static str = "attestor-profile-gate@1";

    fn text(&self, page: &mut Page) {
        let subjects = count(self.subjects.len(), "subject");
        let why = match (self.outcome, self.reason) {
            (GateOutcome::Run, _) => format!("the round has {subjects}"),
            (GateOutcome::BelowThreshold, _) => {
                format!("{subjects}, but too few events and decisions")
            }
            (GateOutcome::NoSubject, Some(Reason::NoOwnInteraction)) => {
                "no member decided anything, or wrote an event that the round would read".to_owned()
            }
            (GateOutcome::NoSubject, _) => "the project has no member to profile".to_owned(),
            (GateOutcome::NoSession, _) => {
                format!("the project has no session at {}", self.question.at)
            }
            (GateOutcome::Disabled, _) => {
                format!("{} is set, and not to \"true\"", self.disabled_by.unwrap_or_default())
            }
        };
        match self.outcome {
            GateOutcome::Run => page.headline(Tone::Good, &format!("Run: {why}")),
            outcome => page.headline(Tone::Caution, &format!("Do not run ({outcome}): {why}")),
        }
        if let Some(grounds) = &self.grounds {
            self.numbers(page, grounds);
        }
        appended(page, &self.events);
        page.findings(&self.findings);
    }
}

impl GateReport {
    fn numbers(&self, page: &mut Page, grounds: &Grounds) {
        let question = &self.question;
        page.blank();
        if let Some((cause, reason)) = self.cause.zip(self.reason) {
            page.item(&format!("Reason    {cause}: {reason}"));
        }
        page.item(&format!("Window    {} to {}", grounds.window_from, question.at));
        let (members, rule) = (grounds.members.len(), question.membership);
        let opt_outs = count(grounds.opted_out.len(), "opt-out");
        page.item(&format!("Members   {members} under the {rule} rule, after {opt_outs}"));
        let events = counted(grounds.window_events, "event");
        let decisions = counted(grounds.decisions, "decision");
        let Grounds { shown_events: shown, queued, .. } = grounds;
        page.item(&format!("Material  {events} ({shown} shown) and {decisions}; {queued} queued"));
        if self.outcome == GateOutcome::BelowThreshold {
            let needed = question.settings.min_events;
            page.item(&format!("Needed    {needed} events and decisions, or a queued hypothesis"));
        }
        if !self.subjects.is_empty() {
            page.blank();
            let mut table = Table::new(["subject", "role", "through"]);
            for member in &grounds.members {
                if self.subjects.binary_search(&member.user_id).is_ok() {
                    table.row([&member.user_id, &member.role, &member.source]);
                }
            }
            page.table(table);
        }
    }
}

impl View for DecisionReport {
    const SCHEMA: &'static str = "attestor-profile-decision@1";

    fn text(&self, page: &mut Page) {
        let (tone, headline) = match self.reason {
            None if self.makes_fact => (Tone::Good, "Accepted and queued: it is now a fact".into()),
            None => (Tone::Good, "Dismissed: it is recorded, and makes no fact".into()),
            Some(reason) => {
                let why = match reason {
                    NoFact::NoAuthor => "its session has no known author",
                    NoFact::ThirdParty => "it is about someone else",
                };
                (Tone::Caution, format!("Accepted and queued, but no fact ({reason}): {why}"))
            }
        };
        page.headline(tone, &headline);
        appended(page, &self.events);
        page.findings(&self.findings);
    }
}

/// Findings are left to the caller, who puts them on standard error in every form of output.
impl View for ContextReport {
    const SCHEMA: &'static str = "attestor-profile-context@1";

    fn text(&self, page: &mut Page) {
        let total = counted(self.total, "fact");
        let Some(text) = &self.text else {
            if self.available && self.total == 0 {
                page.headline(
                    Tone::Plain,
                    if self.opted_out {
                        "No facts: this user has opted out in this project"
                    } else {
                        "No facts for this user in this project"
                    },
                );
            } else if self.available {
                page.headline(Tone::Plain, &format!("This agent gets none of {total}"));
            }
            return;
        };
        let (kept, length) = (self.hypothesis_ids.len(), self.utf16_length);
        let headline = format!("{kept} of {total}, newest first, in {length} characters");
        page.headline(Tone::Good, &headline);
        if self.fields_cut > 0 {
            let fields = count(self.fields_cut, "field");
            page.line(&format!("Cut: {fields} at {FIELD_UNITS_MAX} characters."));
        }
        if self.text_cut {
            page.line(&format!("Cut: the whole text at {TEXT_UNITS_MAX} characters."));
        }
        page.blank();
        text.split('\n').for_each(|line| page.item(line));
    }
}
