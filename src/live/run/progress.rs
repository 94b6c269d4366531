//! Shows how a run is going: in a note that `status` reads, and in the terminal's title, since the command has the screen.

use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use super::calls::CommandCalls;
use crate::base::Money;
use crate::render::wrapping;
use crate::rules::StatusNote;
use crate::store;

const NOTE_GAP: Duration = Duration::from_millis(200);
const SAVE_TITLE: &str = "\x1b[22;0t";
/// A terminal that cannot save titles is left with an empty one, which most replace with their own.
const RESTORE_TITLE: &str = "\x1b]2;\x07\x1b[23;0t";

/// Dropping it restores the title.
#[derive(Default)]
pub struct ProgressDisplay {
    /// What the store's earlier runs spent.
    spent_before: Money,
    noted: Option<StatusNote>,
    noted_at: Option<Instant>,
    title: Option<String>,
}

impl ProgressDisplay {
    pub fn new(spent_before: Money) -> Self {
        Self { spent_before, noted: None, noted_at: None, title: None }
    }

    pub fn update_if_due(&mut self, calls: &CommandCalls) {
        if self.noted_at.is_none_or(|at| at.elapsed() > NOTE_GAP) {
            self.update(calls);
        }
    }

    pub fn update(&mut self, calls: &CommandCalls) {
        let Some(segment) = &calls.segment else { return };
        let Some(ledger) = segment.ledger.committed_tally() else { return };
        let note = StatusNote {
            ledger: ledger.clone(),
            replayed: calls.desk.tally.replayed,
            waiting: calls.desk.queue.waiting.len(),
            refused: calls.desk.tally.refused,
        };
        self.noted_at = Some(Instant::now());
        if self.noted.as_ref() == Some(&note) {
            return;
        }
        // Without the note, `status` only takes longer.
        let _ = store::write_status_note(segment.journal.writer.root(), segment.number, &note);
        self.set_title(wrapping::title(&(&self.spent_before + &ledger.reported_usd), &note));
        self.noted = Some(note);
    }

    fn set_title(&mut self, title: String) {
        if self.title.as_ref() != Some(&title) && has_the_terminal() {
            let save = if self.title.is_none() { SAVE_TITLE } else { "" };
            // It is one write, so that the command's own output cannot come in the middle of it.
            let _ = stderr().write_all(format!("{save}\x1b]2;{title}\x07").as_bytes());
            self.title = Some(title);
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        if self.title.is_some() {
            let _ = stderr().write_all(RESTORE_TITLE.as_bytes());
        }
    }
}

/// A run in the background leaves the title to whatever is in front.
fn has_the_terminal() -> bool {
    let has_titles = std::env::var("TERM").is_ok_and(|it| !["", "dumb", "linux"].contains(&&*it));
    has_titles && rustix::termios::tcgetpgrp(stderr()) == Ok(rustix::process::getpgrp())
}
