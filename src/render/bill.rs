//! The bill: a CSV file with a row for each call.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::text::plain;
use crate::base::{Digest, Money, label};
use crate::format::Outcome;
use crate::report::{CallView, Dossier};

/// Without it, Excel reads the file in a local encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";
const COLUMNS: [&str; 16] = [
    "time",
    "date",
    "store",
    "job",
    "host",
    "model",
    "state",
    "input_tokens",
    "cache_read_tokens",
    "output_tokens",
    "cost_usd",
    "held_usd",
    "provider_id",
    "batch",
    "ledger",
    "call",
];

/// In the order of [`COLUMNS`]. A figure that is not known is left empty.
#[derive(Serialize)]
struct BillRow {
    time: Option<String>,
    date: Option<String>,
    store: String,
    job: Option<String>,
    host: Option<String>,
    model: Option<String>,
    state: &'static str,
    input_tokens: Option<u64>,
    cache_read_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cost_usd: Option<String>,
    held_usd: Option<String>,
    provider_id: Option<String>,
    batch: Option<String>,
    ledger: String,
    call: u32,
}

pub struct Bill<W: Write> {
    rows: csv::Writer<W>,
    /// Two stores may continue the same earlier run, whose calls were paid for once.
    billed_ledgers: BTreeSet<Digest>,
}

impl<W: Write> Bill<W> {
    pub fn begin(mut out: W) -> Result<Self> {
        out.write_all(BYTE_ORDER_MARK.as_bytes())?;
        let mut builder = csv::WriterBuilder::new();
        // Quoted text stays in one cell even where spreadsheets split at semicolons.
        builder
            .has_headers(false)
            .terminator(csv::Terminator::CRLF)
            .quote_style(csv::QuoteStyle::NonNumeric);
        let mut rows = builder.from_writer(out);
        rows.write_record(COLUMNS)?;
        Ok(Self { rows, billed_ledgers: BTreeSet::new() })
    }

    pub fn add(&mut self, store: &str, dossier: &Dossier) -> Result<()> {
        let ledgers = &dossier.spending.ledgers;
        let billed = ledgers.iter().filter(|it| self.billed_ledgers.contains(&it.sha256));
        let billed: BTreeSet<_> = billed.map(|it| it.name.as_str()).collect();
        self.billed_ledgers.extend(ledgers.iter().map(|it| it.sha256));
        let runs = dossier.progress.runs.iter().flatten();
        let jobs: foldhash::HashMap<_, _> =
            runs.map(|run| (run.ledger.as_str(), run.job.as_deref())).collect();
        for call in dossier.records.calls().filter(|call| !billed.contains(call.ledger)) {
            let held = match call.is_held() {
                true => dossier
                    .spending
                    .lowered_holds
                    .get(&(label(call.ledger), call.index))
                    .or(call.reservation_usd.as_ref()),
                false => Some(&Money::ZERO),
            };
            let cost =
                call.settled_usd.as_ref().or(call.cost_usd.as_ref()).filter(|_| !call.is_held());
            let time = call.not_before.map(|time| time.with_digits(0));
            self.rows.serialize(BillRow {
                date: time.as_ref().and_then(|time| Some(time.split_once('T')?.0.into())),
                time,
                store: text(store),
                job: jobs.get(call.ledger).copied().flatten().map(text),
                host: call.host.map(text),
                model: call.model.map(text),
                state: state(&call),
                input_tokens: call.input_tokens,
                cache_read_tokens: call.cached_input_tokens,
                output_tokens: call.output_tokens,
                cost_usd: cost.map(|cost| cost.denoised().to_string()),
                held_usd: held.map(|held| held.denoised().to_string()),
                provider_id: call.ids().next().map(|id| text(id)),
                batch: call.batch.map(text),
                ledger: text(call.ledger),
                call: call.index,
            })?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.rows.flush()?)
    }
}

fn state(call: &CallView) -> &'static str {
    match call.outcome {
        _ if call.settled_usd.is_some() => "settled",
        _ if call.in_flight => "in flight",
        _ if call.is_outstanding() => "outstanding",
        Outcome::Reserved | Outcome::Uncertain if call.settlement.is_some() => {
            "held under a shared limit"
        }
        Outcome::Reserved | Outcome::Uncertain => "held",
        _ if call.unbilled => "free",
        Outcome::Completed | Outcome::Overrun => "answered",
    }
}

/// Quoted or not, a spreadsheet would work out a cell that starts like a formula, and would turn `1.10` into `1.1`.
fn text(text: &str) -> String {
    let text = plain(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let would_change =
        |number: f64| number.is_finite() && (number.to_string() != text || text.len() > 11);
    let is_like_a_date = text.contains(['-', '/'])
        && text.chars().all(|it| it.is_ascii_digit() || "-/".contains(it));
    if is_formula || is_like_a_date || text.trim().parse().is_ok_and(would_change) {
        format!("'{text}")
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_text_that_a_spreadsheet_would_change_is_marked() {
        for name in ["=1", " +1", "-a", "@a", "007", "1.10", "1e5", "3-4", "123456789012345"] {
            assert_eq!(super::text(name), format!("'{name}"));
        }
        for name in ["a=1", "7", "1.1", "gpt-4.1", "inf"] {
            assert_eq!(super::text(name), name);
        }
    }
}
