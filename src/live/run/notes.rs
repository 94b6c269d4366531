//! Takes a run's notes: which tries went unanswered, and which later requests may have made up for them.
//! `rules/jobs/finish.rs` draws the conclusions.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::base::Digest;
use crate::format::{MissKind, RunNote};
use crate::gateway::MissedTry;

/// A dying command's connections close a moment before its end is known.
const DYING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct NoteTaker {
    pub all: Vec<RunNote>,
    /// How many of them have gone to the store.
    written: usize,
    missed_keys: HashSet<Digest>,
    /// When each client left that had been given no content.
    departures: Vec<(Instant, Digest)>,
    /// The calls in flight whose clients have left. A call has its key until an equal request makes up for it.
    deserted: HashMap<u32, Option<Digest>>,
    /// From then on, a client that leaves does so because the command is dying.
    dying_since: Option<Instant>,
}

impl NoteTaker {
    pub fn add(&mut self, note: RunNote) {
        self.all.push(note);
    }

    pub fn take_new(&mut self) -> &[RunNote] {
        &self.all[std::mem::replace(&mut self.written, self.all.len())..]
    }

    pub fn missed(&mut self, MissedTry { key, call, how, bytes_given }: MissedTry) {
        if let Some(call) = call.filter(|_| how == MissKind::Left) {
            self.deserted.insert(call, Some(key));
        }
        if how == MissKind::Left && self.dying_since.is_some() {
            return;
        }
        if let Some((call, bytes)) = call.zip(bytes_given) {
            return self.add(RunNote::BrokeOff { call, bytes });
        }
        if how == MissKind::Left {
            self.departures.push((Instant::now(), key));
        }
        self.missed_keys.insert(key);
        self.add(RunNote::Missed { key, how });
    }

    pub fn asked(&mut self, key: Digest, is_retry: bool) {
        if !self.missed_keys.contains(&key) {
            return;
        }
        self.add(RunNote::AskedAgain { key, marked: is_retry });
        if let Some(deserted) = self.deserted.values_mut().find(|it| **it == Some(key)) {
            *deserted = None;
        }
    }

    /// A call has been booked. Returns whether its client was still there.
    pub fn ended(&mut self, call: u32) -> bool {
        self.deserted.remove(&call).is_none()
    }

    /// How many clients left before any content, other than because the command died.
    pub fn left_early(&self) -> usize {
        let count = |test: fn(&&RunNote) -> bool| self.all.iter().filter(test).count();
        let died = count(|note| matches!(note, RunNote::DiedAsking { .. }));
        count(|note| matches!(note, RunNote::Missed { how: MissKind::Left, .. }))
            .saturating_sub(died)
    }

    /// How many calls in flight are tries that a later request has made up for.
    pub fn superseded(&self) -> usize {
        self.deserted.values().filter(|key| key.is_none()).count()
    }

    /// The command has died, or has been told to. What it had in flight is not among what it left unanswered.
    pub fn note_death(&mut self) {
        let since = *self.dying_since.get_or_insert(Instant::now());
        for (left_at, key) in std::mem::take(&mut self.departures) {
            if since.duration_since(left_at) < DYING {
                self.add(RunNote::DiedAsking { key });
            }
        }
    }
}
