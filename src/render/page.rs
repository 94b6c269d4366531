//! A page of terminal text: 100 columns wide, coloured only on a terminal, and safe for evidence.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};

use crate::base::{Finding, place};

const WIDTH: usize = 100;
/// Findings of one code that are shown before the rest are counted.
const FINDINGS_PER_CODE_MAX: usize = 10;

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Caution,
    Bad,
    Plain,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Good => AnsiColor::Green.on_default().bold(),
            Self::Caution => AnsiColor::Yellow.on_default().bold(),
            Self::Bad => AnsiColor::Red.on_default().bold(),
            Self::Plain => Style::new().bold(),
        }
    }
}

/// Spells out the characters with which text could move a cursor, add a line or reorder one,
/// and the two that XML does not allow.
pub fn plain(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Shortens the digests in a file name that cannot fit a line. The result is a shell pattern.
fn fitted(word: &str, width: usize) -> String {
    if word.len() <= width {
        return word.to_owned();
    }
    let shorten = |piece: &str| match piece.split_at_checked(64) {
        Some((hex, rest)) if hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            format!("{}*{rest}", &hex[..12])
        }
        _ => piece.to_owned(),
    };
    word.split_inclusive(['/', '-']).map(shorten).collect()
}

/// The text made safe for a terminal, with its overlong file names shortened.
fn prepared(text: &str, width: usize) -> String {
    plain(text).split(' ').map(|word| fitted(word, width)).collect::<Vec<_>>().join(" ")
}

/// Writes to standard output. A reader that has gone away is no error: it has what it wanted.
pub fn stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Rows for [`Page::table`], each with a cell for every one of the `N` headings.
pub struct Table<const N: usize> {
    headings: [&'static str; N],
    cells: comfy_table::Table,
}

impl<const N: usize> Table<N> {
    /// A heading that starts with `>` marks a column of figures: right-aligned and never wrapped.
    pub fn new(headings: [&'static str; N]) -> Self {
        Self { headings, cells: comfy_table::Table::new() }
    }

    pub fn row(&mut self, cells: [&dyn Display; N]) {
        self.cells.add_row(cells.map(|cell| prepared(&cell.to_string(), WIDTH / 2)));
    }
}

#[derive(Default)]
pub struct Page {
    text: String,
}

impl Page {
    /// The answer, which comes first.
    pub fn headline(&mut self, tone: Tone, text: &str) {
        self.wrapped(tone.style(), "", "", text);
    }

    pub fn heading(&mut self, text: &str) {
        self.blank();
        self.wrapped(Tone::Plain.style(), "", "", text);
    }

    /// A numbered title between the outputs of several commands.
    pub fn step(&mut self, number: u32, title: &str) {
        let gap = if number == 1 { "" } else { "\n" };
        let _ = writeln!(self.text, "{gap}{}", "=".repeat(WIDTH));
        self.headline(Tone::Plain, &format!("{number}. {title}"));
    }

    pub fn line(&mut self, text: &str) {
        self.wrapped(Style::new(), "", "", text);
    }

    /// An indented line, which hangs when it wraps.
    pub fn item(&mut self, text: &str) {
        self.wrapped(Style::new(), "  ", "    ", text);
    }

    /// A line that belongs to the item before it.
    pub fn detail(&mut self, text: &str) {
        self.wrapped(Style::new(), "    ", "      ", text);
    }

    /// Items under a heading. With no items, the heading is left out too.
    pub fn list(&mut self, heading: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        for (position, item) in items.into_iter().enumerate() {
            if position == 0 {
                self.heading(heading);
            }
            self.item(item.as_ref());
        }
    }

    pub fn blank(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// A diagnostic. It is never wrapped or shortened, so that logs can be searched for it.
    pub fn labelled(&mut self, tone: Tone, label: &str, text: &str) {
        let style = tone.style();
        let _ = writeln!(self.text, "{style}{label}:{style:#} {}", plain(text));
    }

    /// A command to paste. A long one continues after a backslash, before an option.
    pub fn command(&mut self, command: &str) {
        let command = plain(command);
        let mut line = String::from(" ");
        let mut rest = command.as_str();
        while !rest.is_empty() {
            // A break inside quotes would change the argument.
            let mut breaks = rest.match_indices(" --").map(|(at, _)| at);
            let end = breaks.find(|&at| shlex::split(&rest[..at]).is_some());
            let (piece, tail) = rest.split_at(end.unwrap_or(rest.len()));
            if line.len() > 4 && line.len() + piece.len() + 3 > WIDTH {
                let _ = writeln!(self.text, "{line} \\");
                line = "   ".into();
            }
            line = format!("{line} {piece}");
            rest = tail.strip_prefix(' ').unwrap_or(tail);
        }
        let _ = writeln!(self.text, "{line}");
    }

    pub fn table<const N: usize>(&mut self, table: Table<N>) {
        let Table { headings, cells: mut table } = table;
        table
            .load_style(presets::NOTHING)
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(WIDTH as u16)
            .set_header(headings.iter().map(|text| text.trim_start_matches('>').to_uppercase()));
        let widths = table.column_max_content_widths();
        for ((column, heading), width) in table.column_iter_mut().zip(headings).zip(widths) {
            column.set_padding((2, 0));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
                if usize::from(width) < WIDTH / 3 {
                    column.set_constraint(ColumnConstraint::ContentWidth);
                }
            }
        }
        for line in table.lines() {
            let _ = writeln!(self.text, "{}", line.trim_end());
        }
    }

    /// Lists findings by code. Those of one code share a hint where they can.
    pub fn findings(&mut self, findings: &[Finding]) {
        if !findings.is_empty() {
            self.heading("Findings");
        }
        for group in findings.chunk_by(|a, b| a.code == b.code) {
            let shown = &group[..group.len().min(FINDINGS_PER_CODE_MAX)];
            for (index, finding) in shown.iter().enumerate() {
                let place = finding.path.as_ref().map(|path| place(path, finding.line) + ": ");
                let Finding { severity, code, message, .. } = finding;
                let place = place.unwrap_or_default();
                self.item(&format!("{severity} [{code}] {place}{message}"));
                if shown.get(index + 1).is_none_or(|next| next.hint != finding.hint) {
                    self.wrapped(Style::new().dimmed(), "    hint: ", "      ", &finding.hint);
                }
            }
            if let [first, ..] = &group[shown.len()..] {
                let more = group.len() - shown.len();
                self.item(&format!("and {more} more [{}]; --json lists them all", first.code));
            }
        }
    }

    fn wrapped(&mut self, style: Style, first: &str, later: &str, text: &str) {
        let options = textwrap::Options::new(WIDTH)
            .initial_indent(first)
            .subsequent_indent(later)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&prepared(text, WIDTH - later.len()), options) {
            let _ = writeln!(self.text, "{style}{line}{style:#}");
        }
    }

    pub fn print(&self) -> Result<()> {
        stdout(|out| match AutoStream::choice(&io::stdout()) {
            ColorChoice::Never => write!(out, "{}", anstream::adapter::strip_str(&self.text)),
            _ => out.write_all(self.text.as_bytes()),
        })
    }

    pub fn eprint(&self) {
        // With standard error gone there is nowhere left to complain.
        let _ = anstream::stderr().write_all(self.text.as_bytes());
    }
}
