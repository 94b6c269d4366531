//! The text that tells an agent what a message's author has confirmed about themselves.
//! Lengths are UTF-16 code units, so that cuts fall where the source system's do.

use schemars::JsonSchema;
use serde::Serialize;

use super::codes;
use super::facts::Fact;
use super::values::Id;
use crate::base::Finding;

pub const FACTS_MAX: u32 = 5;
pub const FIELD_UNITS_MAX: usize = 240;
pub const TEXT_UNITS_MAX: usize = 2000;
/// This agent summarises history, in which the text must never end up.
const AGENT_EXCLUDED: &str = "context-manager";
const HEADER: &str = "Working preferences confirmed by the author of this message, for this \
    project only. Each one began as a hypothesis and was accepted by that same person. Honor \
    them. Brackets name the agent each one was first meant for.";

/// What the database holds on one user in one project.
#[derive(Default)]
pub struct Author {
    /// At most `FACTS_MAX`, newest first.
    pub newest: Vec<Fact>,
    pub total: u32,
    pub opted_out: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct ContextReport {
    /// False when the database could not be read. The other keys then say nothing of the user.
    pub available: bool,
    /// All of the user's facts in the project.
    pub total: u32,
    /// The facts kept, newest first. A cut text may end before the last of them.
    pub hypothesis_ids: Vec<Id>,
    pub text: Option<String>,
    pub utf16_length: usize,
    /// Fields of the kept facts that were shortened.
    pub fields_cut: usize,
    pub text_cut: bool,
    pub count_line_visible: bool,
    pub opted_out: bool,
    pub findings: Vec<Finding>,
}

/// The text as a chat message.
#[derive(Serialize, JsonSchema)]
pub struct SystemMessage<'a> {
    role: &'static str,
    content: &'a str,
}

impl ContextReport {
    pub fn unavailable(cause: String) -> Self {
        Self { findings: vec![codes::FACTS_UNAVAILABLE.says(cause)], ..Self::default() }
    }

    pub fn system_message(&self) -> Option<SystemMessage<'_>> {
        self.text.as_deref().map(|content| SystemMessage { role: "system", content })
    }
}

pub fn compose(author: &Author, agent: Option<&str>) -> ContextReport {
    let &Author { ref newest, total, opted_out } = author;
    let total = if opted_out { 0 } else { total };
    let mut report = ContextReport { available: true, total, opted_out, ..Default::default() };
    if opted_out || newest.is_empty() || agent == Some(AGENT_EXCLUDED) {
        return report;
    }
    let mut lines = vec![HEADER.to_owned()];
    for fact in newest {
        let [agent, hypothesis, suggestion] = [&fact.agente_alvo, &fact.hipotese, &fact.sugestao]
            .map(|field| collapsed(field))
            .map(|field| {
                let cut = cut(&field, FIELD_UNITS_MAX, FIELD_UNITS_MAX);
                report.fields_cut += usize::from(cut.is_some());
                cut.unwrap_or(field)
            });
        lines.push(format!("- [{agent}] {hypothesis} — adjust: {suggestion}"));
        report.hypothesis_ids.push(fact.hypothesis_id.clone());
    }
    let some_left_out = total as usize > newest.len();
    if some_left_out {
        lines.push(format!("(the {} latest facts of {total})", newest.len()));
    }
    let whole = lines.join("\n");
    let cut = cut(&whole, TEXT_UNITS_MAX, TEXT_UNITS_MAX - 1);
    report.text_cut = cut.is_some();
    report.count_line_visible = some_left_out && !report.text_cut;
    let text = cut.unwrap_or(whole);
    report.utf16_length = text.encode_utf16().count();
    report.text = Some(text);
    report
}

/// Whitespace is JavaScript's `\s`, which differs from Unicode's in two characters.
fn collapsed(text: &str) -> String {
    let is_space = |c: char| c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}');
    text.split(is_space).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// The first `units_kept` and an ellipsis, if the text is longer than `units_max`.
fn cut(text: &str, units_max: usize, units_kept: usize) -> Option<String> {
    text.encode_utf16().nth(units_max)?;
    let kept: Vec<_> = text.encode_utf16().take(units_kept).collect();
    Some(String::from_utf16_lossy(&kept) + "…")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn author(fields: &[(&str, &str)], total: u32) -> Author {
        let fact = |(hipotese, sugestao): &(&str, &str)| Fact {
            hypothesis_id: Id::or_name("h"),
            user_id: Id::or_name("u"),
            project_id: Id::or_name("p"),
            agente_alvo: "a".into(),
            hipotese: (*hipotese).into(),
            sugestao: (*sugestao).into(),
            aceito_em: "2026-10-02T09:00:00Z".parse().unwrap(),
            event_id: "01K00000000000000000000000".parse().unwrap(),
        };
        Author { newest: fields.iter().map(fact).collect(), total, opted_out: false }
    }

    #[test]
    fn the_header_is_as_long_as_the_source_systems() {
        assert_eq!(HEADER.encode_utf16().count(), 218);
    }

    #[test]
    fn whitespace_includes_the_bom_and_excludes_next_line() {
        assert_eq!(collapsed("\u{feff} a\r\n\u{a0}\u{2028}b\u{85}c\t"), "a b\u{85}c");
    }

    #[test]
    fn fields_are_cut_above_240_units_even_through_a_surrogate_pair() {
        let (fits, split) = ("😀".repeat(120), format!("x{}", "😀".repeat(120)));
        let report = compose(&author(&[(&fits, &split)], 1), None);
        let line = format!("- [a] {fits} — adjust: x{}\u{fffd}…", "😀".repeat(119));
        assert_eq!(report.text.unwrap(), format!("{HEADER}\n{line}"));
        assert_eq!((report.fields_cut, report.count_line_visible), (1, false));
    }

    #[test]
    fn the_text_is_cut_only_above_2000_units() {
        let field = "x".repeat(180);
        let with_last = |units| {
            let last = "y".repeat(units);
            let mut fields = vec![(field.as_str(), field.as_str()); 4];
            fields.push((&last, ""));
            compose(&author(&fields, 6), None)
        };
        let room = TEXT_UNITS_MAX - with_last(0).utf16_length;
        let (full, over) = (with_last(room), with_last(room + 1));
        assert_eq!(
            (full.utf16_length, full.text_cut, full.count_line_visible),
            (2000, false, true)
        );
        assert_eq!(
            (over.utf16_length, over.text_cut, over.count_line_visible),
            (2000, true, false)
        );
        assert!(over.text.unwrap().ends_with("\n(the 5 latest facts of …"));
    }

    #[test]
    fn only_the_context_manager_gets_no_text() {
        let author = author(&[("h", "s")], 1);
        assert_eq!(compose(&author, Some("context-manager")).text, None);
        assert!(compose(&author, Some("another")).text.is_some());
    }
}
