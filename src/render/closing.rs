//! `settle` and `review`, for people.

use super::page::{Page, Tone};
use super::print::View;
use super::verification::{decision, review_line, short_id};
use crate::base::count;
use crate::report::{ReviewDecision, ReviewReport, SettleOutcome, SettleReport, decided};

impl View for SettleReport {
    const SCHEMA: &'static str = "attestor-settle@1";

    fn text(&self, page: &mut Page) {
        let path = self.path.as_deref().unwrap_or_default();
        let detail = self.settlement.as_ref().map_or("", |settlement| &settlement.detail);
        match self.outcome {
            SettleOutcome::Refused => page.headline(Tone::Bad, "Refused: nothing was written."),
            SettleOutcome::Repeated => page
                .headline(Tone::Good, &format!("Already settled, in {path}: nothing was written.")),
            SettleOutcome::Recorded if self.dry_run => page.headline(
                Tone::Plain,
                &format!("Dry run: this would be settled in {path}, {detail}."),
            ),
            SettleOutcome::Recorded => {
                page.headline(Tone::Good, &format!("Settled in {path}, {detail}."))
            }
        }
        page.findings(&self.findings);
        page.next(&self.next);
    }
}

impl View for ReviewReport {
    const SCHEMA: &'static str = "attestor-review@1";

    fn text(&self, page: &mut Page) {
        page.caveat(self.verdict, "nothing can be signed, and this list may be wrong");
        if self.written.is_empty() {
            let items = count(self.items.len(), "item");
            page.headline(Tone::Plain, &format!("{items} to review."));
        } else {
            let [accepted, rejected, left] =
                [Some(ReviewDecision::Accepted), Some(ReviewDecision::Rejected), None]
                    .map(|it| decided(&self.items, it));
            let files = self.written.join(", ");
            page.headline(Tone::Good, &format!("Wrote {files}: {accepted} accepted, {rejected} rejected, and {left} left undecided."));
        }
        self.list(page);
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

impl ReviewReport {
    /// Never cut short, since a person signs what it shows.
    fn list(&self, page: &mut Page) {
        for group in self.items.chunk_by(|a, b| a.kind == b.kind) {
            page.heading(&format!("{} ({})", group[0].kind.title(), group.len()));
            page.item(group[0].kind.question());
            for item in group {
                page.item(&format!("{}  {}", short_id(item), review_line(item)));
                item.owner_words
                    .iter()
                    .for_each(|words| page.detail(&format!("the owner said: \"{words}\"")));
                decision(item).iter().for_each(|decision| page.detail(decision));
            }
        }
    }
}
