//! The two reports that are about no evidence of their own.

use super::page::{Page, Tone};
use super::print::View;
use crate::report::{CodeList, CodeView, Written};

impl View for Written {
    const SCHEMA: &'static str = "attestor-written@1";

    fn text(&self, page: &mut Page) {
        let verdict =
            self.verdict.map_or(String::new(), |verdict| format!(" (the evidence is {verdict})"));
        let verb = if self.written.is_empty() { "Wrote nothing" } else { "Wrote " };
        page.headline(
            self.verdict.map_or(Tone::Good, Tone::of),
            &format!("{verb}{}{verdict}", self.written.join(", ")),
        );
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

impl View for CodeList {
    const SCHEMA: &'static str = "attestor-codes@1";

    fn text(&self, page: &mut Page) {
        for area in self.codes.chunk_by(|a, b| a.area == b.area) {
            page.heading(area[0].area);
            let row = |CodeView { code, .. }: &CodeView| {
                [code.name, code.severity.word(), code.meaning].map(String::from).into()
            };
            page.table(&["code", "severity", "meaning"], area.iter().map(row));
        }
    }
}
