//! `provenance`, for people.

use std::collections::BTreeMap;

use super::page::{Page, Tone};
use super::parts::{table_id, text_or};
use super::print::View;
use super::table::Table;
use crate::base::{Dollars, count, number_ranges};
use crate::report::{Basis, ProvenanceReport, ResultOrigin, RowView};

/// How many origins a brief page shows.
const GROUPS_SHOWN: usize = 4;

impl View for ProvenanceReport {
    const SCHEMA: &'static str = "attestor-provenance@1";

    fn text(&self, page: &mut Page) {
        page.caveat(self.verdict, "these origins may be wrong");
        if let Some(results) = &self.results {
            origins(page, results, self.verdict.is_intact());
            page.side_findings(&self.findings);
            return page.next(&self.next);
        }
        let [derived, reported, imported] = [Basis::Derived, Basis::Report, Basis::Import]
            .map(|basis| self.rows.iter().filter(|row| row.basis == basis).count());
        let rows = count(self.rows.len(), "row");
        let tone = Tone::good_if(derived == 0 && self.verdict.is_intact());
        page.headline(
            tone,
            &format!(
                "{rows}: {derived} derived, {reported} in a segment report, {imported} imported."
            ),
        );
        if derived > 0 {
            page.line("A derived row finished just before its run died, so it is in no original segment report. Its events and ledger lines prove it, but its timing is missing.");
        }
        let mut groups = BTreeMap::<_, Vec<&RowView>>::new();
        for row in &self.rows {
            let origin = (row.basis, &row.ledger, &row.report, row.protocol_sha256);
            groups.entry(origin).or_default().push(row);
        }
        for (position, rows) in groups.values().rev().enumerate() {
            if position == GROUPS_SHOWN && !page.wants_detail() {
                page.heading(&format!(
                    "... and {} of rows",
                    count(groups.len() - position, "more group")
                ));
                break;
            }
            group(page, rows);
        }
        let dollars = page.dollars();
        page.list("Rows with a history", self.rows.iter().flat_map(|row| remarks(row, dollars)));
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

/// The results of a wrapped command, newest first.
fn origins(page: &mut Page, results: &[ResultOrigin], is_intact: bool) {
    if results.is_empty() {
        page.headline(Tone::Caution, "No run of this store has recorded a result.");
        return page.line(
            "Name the file or folder that the command writes with `attestor run --result PATH`.",
        );
    }
    let tone = Tone::good_if(is_intact && results.iter().all(|it| it.is_complete));
    page.headline(tone, &format!("{} on record.", count(results.len(), "result")));
    page.blank();
    let dollars = page.dollars();
    page.entries(results.iter().rev(), |page, result| {
        let ending = if result.is_complete { "finished" } else { "did not finish" };
        page.item(&format!("{} (sha256 {})", result.path, result.sha256.short()));
        let job = text_or(result.job.as_ref().map(|name| format!("job {name}")), "no job");
        page.detail(&format!("written by run {} of {job}, which {ending}", result.run));
        for (path, digest) in &result.inputs {
            page.detail(&format!("input {path} (sha256 {})", digest.short()));
        }
        for calls in &result.calls {
            let unknown = match calls.of_unknown_cost {
                0 => String::new(),
                some => format!(" and {some} of unknown cost"),
            };
            let (how_many, cost) = (count(calls.count, "call"), dollars.about(&calls.cost_usd));
            let is_long = calls.numbers.len() > 40 && !page.wants_detail();
            let numbers = if is_long { "as --full shows" } else { &calls.numbers };
            page.detail(&format!(
                "{how_many} from run {}, numbered {numbers}, for {cost}{unknown}",
                calls.run
            ));
        }
    });
}

/// Rows that have one origin.
fn group(page: &mut Page, rows: &[&RowView]) {
    let Some(first) = rows.first() else { return };
    let ledger = first.ledger.as_deref().unwrap_or("a ledger that was not read");
    let protocol = first.protocol_sha256.map(|digest| format!("protocol {}", digest.short()));
    let protocol = text_or(protocol, "the parent run's protocol");
    page.heading(&format!("{} paid for in {ledger}, under {protocol}", count(rows.len(), "row")));
    if let Some(report) = &first.report {
        page.line(&format!("Segment report: {report}"));
    } else if first.basis == Basis::Derived {
        page.line("Segment report: none, until a recovery derives one");
    }
    page.table(row_table(rows));
}

fn row_table(rows: &[&RowView]) -> Table<7> {
    let mut table = Table::new(["slot", ">basis", ">events", ">row", ">bank", "calls", ">seconds"]);
    for row in rows {
        let events = number_ranges(&row.events[row.events.len().saturating_sub(2)..]);
        let result = table_id(row.result_sha256);
        let bank = text_or(row.bank_sha256.map(table_id), "none");
        let seconds = text_or(row.wall_seconds.map(|seconds| format!("{seconds:.1}")), "missing");
        table.row([
            &row.key,
            &row.basis,
            &events,
            &result,
            &bank,
            &number_ranges(&row.calls),
            &seconds,
        ]);
    }
    table
}

fn remarks(row: &RowView, dollars: Dollars) -> impl Iterator<Item = String> {
    let key = row.key;
    let fallback = (row.fallback == Some(true))
        .then(|| format!("{key} used a fallback, because its preparation hit the token limit"));
    let attempts = row.earlier_attempts.iter().map(move |attempt| {
        let permit = attempt.permit.map_or(String::new(), |permit| format!("; then `{permit}`"));
        format!(
            "{key} had an earlier attempt at event {}: {}, {} spent, {} held{permit}",
            attempt.started_event,
            count(attempt.calls, "call"),
            dollars.about(&attempt.reported_usd),
            dollars.at_most(&attempt.held_usd),
        )
    });
    fallback.into_iter().chain(attempts)
}
