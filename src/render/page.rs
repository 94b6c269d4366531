//! A page of terminal text: 100 columns wide, coloured only on a terminal, and safe for evidence.

use std::io::{self, BufWriter, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};

use super::screen::{self, Block, HEIGHT, WIDTH};
use super::table::Table;
use super::text::{elided, plain, prepared};
use crate::base::Dollars;

const SEE_FULL: &str = "\nAdd --full to see everything, with exact amounts.\n";
/// A longer cell of a table is shortened, unless the page shows everything.
const CELL_LENGTH_MAX: usize = 56;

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

/// Writes to standard output. A reader that has gone away is no error: it has what it wanted.
pub fn stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// By default a page shows everything. One from [`Page::one_screen`] cuts its lists short.
#[derive(Default)]
pub struct Page {
    blocks: Vec<Block>,
    /// The text since the last block.
    text: String,
    is_brief: bool,
    /// Something other than a list's entries was left out.
    has_omitted: bool,
}

impl Page {
    pub fn one_screen() -> Self {
        Self { is_brief: true, ..Self::default() }
    }

    /// Whether to write a detail that only `--full` shows. If not, the page ends by naming that flag.
    pub fn wants_detail(&mut self) -> bool {
        self.has_omitted |= self.is_brief;
        !self.is_brief
    }

    /// The last `count` items on a brief page, and otherwise all of them.
    pub fn last<'a, T>(&mut self, count: usize, items: &'a [T]) -> &'a [T] {
        if items.len() <= count || self.wants_detail() {
            items
        } else {
            &items[items.len() - count..]
        }
    }

    pub fn dollars(&self) -> Dollars {
        if self.is_brief { Dollars::Rounded } else { Dollars::Exact }
    }

    /// The answer, which comes first.
    pub fn headline(&mut self, tone: Tone, text: &str) {
        self.wrapped(tone.style(), "", "", text);
    }

    pub fn heading(&mut self, text: &str) {
        self.blank();
        self.wrapped(Tone::Plain.style(), "", "", text);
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

    pub fn hint(&mut self, text: &str) {
        self.wrapped(Style::new().dimmed(), "    hint: ", "      ", text);
    }

    /// A list that may be cut short. `write` puts one item on the page.
    pub fn entries<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        self.blocks.push(Block::Fixed(std::mem::take(&mut self.text)));
        let (mut entries, mut total) = (Vec::new(), 0);
        for item in items {
            total += 1;
            if !self.is_brief || total <= HEIGHT {
                write(self, item);
                entries.push(std::mem::take(&mut self.text));
            }
        }
        self.blocks.push(Block::List { entries, total });
    }

    /// Items under a heading. With no items, the heading is left out too.
    pub fn list(&mut self, heading: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            self.heading(heading);
            self.entries(items, |page, item| page.item(item.as_ref()));
        }
    }

    pub fn blank(&mut self) {
        let is_first = self.blocks.is_empty() && self.text.is_empty();
        if !is_first && self.text != "\n" && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// A diagnostic. It is never wrapped or shortened, so that logs can be searched for it.
    pub fn labelled(&mut self, tone: Tone, label: &str, text: &str) {
        let style = tone.style();
        self.push(&format!("{style}{label}:{style:#} {}", plain(text)));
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
                self.push(&format!("{line} \\"));
                line = "   ".into();
            }
            line = format!("{line} {piece}");
            rest = tail.strip_prefix(' ').unwrap_or(tail);
        }
        self.push(&line);
    }

    /// A table whose rows may be cut short.
    pub fn table<const N: usize>(&mut self, mut table: Table<N>) {
        let rows = table.rows.len();
        if self.is_brief {
            table.rows.truncate(HEIGHT);
            for cell in table.rows.iter_mut().flatten() {
                let short = elided(cell, CELL_LENGTH_MAX);
                self.has_omitted |= short != *cell;
                *cell = short;
            }
        }
        let mut lines = table.lines().into_iter();
        self.push(&lines.next().unwrap_or_default());
        self.entries(0..rows, |page, _| page.push(&lines.next().unwrap_or_default()));
        lines.for_each(|total| self.push(&total));
    }

    /// A table that was asked for by name, and so is never cut short.
    pub fn whole_table<const N: usize>(&mut self, table: Table<N>) {
        table.lines().iter().for_each(|line| self.push(line));
    }

    fn push(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    fn wrapped(&mut self, style: Style, first: &str, later: &str, text: &str) {
        let options = textwrap::Options::new(WIDTH)
            .initial_indent(first)
            .subsequent_indent(later)
            .break_words(self.is_brief)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let text = if self.is_brief { prepared(text, WIDTH - later.len()) } else { plain(text) };
        for line in textwrap::wrap(&text, options) {
            self.push(&format!("{style}{line}{style:#}"));
        }
    }

    fn finish(mut self) -> String {
        self.blocks.push(Block::Fixed(self.text));
        if !self.is_brief {
            return self.blocks.iter().map(|block| block.text(usize::MAX)).collect();
        }
        let shown = screen::fit(&self.blocks, HEIGHT - SEE_FULL.lines().count());
        let blocks = || self.blocks.iter().zip(&shown);
        let is_cut = self.has_omitted || blocks().any(|(block, shown)| block.is_cut(*shown));
        let text: String = blocks().map(|(block, shown)| block.text(*shown)).collect();
        if is_cut { text + SEE_FULL } else { text }
    }

    pub fn print(self) -> Result<()> {
        let text = self.finish();
        stdout(|out| match AutoStream::choice(&io::stdout()) {
            ColorChoice::Never => write!(out, "{}", anstream::adapter::strip_str(&text)),
            _ => out.write_all(text.as_bytes()),
        })
    }

    pub fn eprint(self) {
        // With standard error gone there is nowhere left to complain.
        let _ = anstream::stderr().write_all(self.finish().as_bytes());
    }
}
