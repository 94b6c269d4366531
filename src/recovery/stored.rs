//! A recovery that is on disk, and what the recoveries so far have put on record.

use serde::Deserialize;

use super::addition::Addition;
use super::derived::Derived;
use crate::audit::{Attempt, Segment};
use crate::base::json;
use crate::format::{Manifest, Moment, RecoveryId};
use crate::store::{RecoveryFiles, Stored};

pub struct StoredRecovery<'e> {
    pub id: RecoveryId,
    pub moment: Moment,
    pub manifest: &'e Stored<Manifest>,
    pub files: &'e RecoveryFiles,
}

impl StoredRecovery<'_> {
    /// The owner's file, as it was supplied.
    pub fn owner_bytes(&self) -> Option<&[u8]> {
        match &self.manifest.record {
            Manifest::General(manifest) => Some(&manifest.owner_base64.0),
            _ => Some(&self.files.owner.as_ref()?.record),
        }
    }

    pub fn owner_words(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Words {
            exact_owner_instruction: Option<String>,
            /// The first kind of recovery calls them this.
            answer: Option<String>,
        }
        let words: Words = json::decode_saved(self.owner_bytes()?).ok()?;
        words.exact_owner_instruction.or(words.answer)
    }
}

/// What the rules of a recovery's version derive from the evidence.
#[derive(Default)]
pub struct Expected {
    /// In write order.
    pub additions: Vec<Addition>,
    pub derived: Vec<Derived>,
}

/// A stored recovery that has been compared with what is expected of it.
pub struct CheckedRecovery<'e> {
    pub stored: StoredRecovery<'e>,
    /// The paths of all that it adds.
    pub adds: Vec<String>,
    /// What an interrupted recovery has still to write, in order.
    pub unwritten: Vec<Addition>,
    /// The derived reports that it has written.
    pub derived: Vec<Derived>,
}

/// Oldest first.
#[derive(Default)]
pub struct Recoveries<'e> {
    pub list: Vec<CheckedRecovery<'e>>,
}

impl<'e> Recoveries<'e> {
    pub fn interrupted(&self) -> Option<&CheckedRecovery<'e>> {
        self.list.last().filter(|recovery| !recovery.unwritten.is_empty())
    }

    /// The owner's words in the formation repair. The reference collector has them built in, and
    /// accepts no others in the recovery that follows.
    pub fn repair_words(&self) -> Option<String> {
        self.list
            .iter()
            .find(|recovery| recovery.stored.id == RecoveryId::Repair)?
            .stored
            .owner_words()
    }

    pub fn next_number(&self) -> u32 {
        self.list.iter().filter(|recovery| recovery.stored.id.is_general()).count() as u32 + 1
    }

    /// The recovery whose derived report lists the attempt.
    pub fn reporter_of(&self, attempt: &Attempt) -> Option<RecoveryId> {
        let lists_it = |report: &Derived| {
            attempt.segment == Some(report.segment)
                && report.started.binary_search(&attempt.started).is_ok()
        };
        self.list
            .iter()
            .rfind(|recovery| recovery.derived.iter().any(lists_it))
            .map(|it| it.stored.id)
    }

    /// Whether its segment's own report, or a derived one, vouches for the attempt.
    pub fn is_reported(&self, attempt: &Attempt) -> bool {
        attempt.completion().is_some() || self.reporter_of(attempt).is_some()
    }

    /// Whether the segment ended without a report, and no recovery has given it one.
    pub fn lacks_report(&self, segment: &Segment) -> bool {
        let mut derived = self.list.iter().flat_map(|recovery| &recovery.derived);
        segment.report.is_none() && !derived.any(|report| report.segment == segment.number)
    }

    /// Whether a general recovery lists the file. Later ones need not list it again.
    pub fn lists(&self, path: &str) -> bool {
        let mut general = self.list.iter().filter(|recovery| recovery.stored.id.is_general());
        general
            .any(|recovery| recovery.stored.manifest.record.binding().artifacts.contains_key(path))
    }
}
