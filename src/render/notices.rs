//! The list of files that a command wrote, and the list of finding codes, for people.

use super::page::{Page, Tone};
use super::print::View;
use crate::report::{CodeList, CodeView, Written};

impl View for Written {
    const SCHEMA: &'static str = "attestor-written@1";

    fn text(&self, page: &mut Page) {
        let verdict =
            self.verdict.map_or(String::new(), |verdict| format!(" (the evidence is {verdict})"));
        let verb = if self.written.is_empty() { "Wrote nothing" } else { "Wrote " };
        let tone = self.verdict.map_or(Tone::Good, Tone::of);
        page.headline(tone, &format!("{verb}{}{verdict}", self.written.join(", ")));
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

impl View for CodeList {
    const SCHEMA: &'static str = "attestor-codes@1";

    fn text(&self, page: &mut Page) {
        for area in self.codes.chunk_by(|a, b| a.area == b.area) {
            page.heading(area[0].area);
            for CodeView { code, .. } in area {
                page.item(&format!("{} ({}): {}", code.name, code.severity, code.meaning));
            }
        }
    }
}
