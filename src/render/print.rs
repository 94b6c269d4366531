//! Prints a report as text or as JSON, and an error as text.

use anyhow::Result;
use serde::Serialize;

use super::page::{Page, Tone, stdout};
use crate::base::Unable;

/// A report that has a form for people beside its JSON.
pub trait View: Serialize {
    /// The value of the JSON document's `schema` key.
    const SCHEMA: &'static str;

    fn text(&self, page: &mut Page);
}

#[derive(Serialize)]
struct Document<'a, V> {
    schema: &'static str,
    #[serde(flatten)]
    view: &'a V,
}

pub fn print_json<V: View>(view: &V) -> Result<()> {
    stdout(|out| {
        serde_json::to_writer_pretty(&mut *out, &Document { schema: V::SCHEMA, view })?;
        writeln!(out)
    })
}

/// Reports on standard error why the job could not be done.
pub fn failure(error: &anyhow::Error) {
    let mut page = Page::default();
    page.labelled(Tone::Bad, "error", &format!("{error:#}"));
    if let Some(unable) = error.downcast_ref::<Unable>() {
        page.labelled(Tone::Plain, "hint", &unable.hint);
    }
    page.eprint();
}

/// One line of attestor's own, among those of a command that it runs.
pub fn say(tone: Tone, text: &str) {
    let mut page = Page::default();
    page.labelled(tone, "attestor", text);
    page.eprint();
}
