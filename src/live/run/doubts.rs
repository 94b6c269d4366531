//! Watches a run's requests for signs that replaying is not doing what the user expects. It is pure.
//!
//! The worst case is a command that resumes by itself. It skips a question's first epoch, asks the
//! same question for the second, and is given the first epoch's reply again. No request shows that,
//! so these three signs stand in for it:
//! - replies that the command got before are left over, so it skipped something;
//! - some request was made more often than any replayed one, so those have lost an epoch;
//! - its command line has a word by which a known harness is told to resume.

use std::ffi::OsString;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::codes;
use crate::base::{Digest, Finding, count};
use crate::live::shelf::{Lookup, ReplyClaim};

/// Inspect AI's, promptfoo's and lm-eval's ways to skip what is done.
const RESUMING_WORDS: [&str; 5] = ["eval-set", "eval-retry", "--resume", "--cache", "--use_cache"];
/// So many unknown requests, with most replies still unused, are not just another order.
const UNKNOWN_REQUESTS_MAX: usize = 10;

#[derive(Default)]
struct Repeats {
    times: u32,
    was_replayed: bool,
}

#[derive(Default)]
pub struct ReplayDoubts {
    resuming_word: Option<&'static str>,
    /// The replies that this command got in earlier runs, and how many of them were served again.
    own: usize,
    own_served: usize,
    unknown_requests: usize,
    withheld_requests: usize,
    /// By a short hash of the key, since there may be millions.
    repeats: HashMap<u64, Repeats>,
}

impl ReplayDoubts {
    pub fn new(command: &[OsString], own: usize) -> Self {
        // The command may be a whole line for `sh -c`.
        let line = command.join(" ".as_ref()).to_string_lossy().into_owned();
        let has = |word: &&str| line.split([' ', '=', '\n']).any(|part| part == *word);
        Self { resuming_word: RESUMING_WORDS.into_iter().find(has), own, ..Self::default() }
    }

    /// A warning that is due before the command starts.
    pub fn at_start(&self) -> Option<Finding> {
        let word = self.resuming_word.filter(|_| self.own > 0)?;
        let finding = codes::MAY_HAVE_RESUMED.says(format!("with `{word}` the command may resume by itself, and be given a reply that it has already counted"));
        Some(finding.hint(
            "if it repeats questions, as with epochs, stop it now and add --replay undelivered",
        ))
    }

    /// Notes a request, and what was found for it. Each warning is returned only once.
    pub fn note(&mut self, key: Digest, lookup: &Lookup) -> Option<Finding> {
        let is_own = self.own > 0
            && matches!(lookup, Lookup::Found(reply) if reply.claim == ReplyClaim::Own);
        self.own_served += usize::from(is_own);
        if self.own > 0 {
            let repeats = self.repeats.entry(FixedState::default().hash_one(key)).or_default();
            repeats.times += 1;
            repeats.was_replayed |= is_own;
        }
        match lookup {
            Lookup::Withheld => {
                self.withheld_requests += 1;
                let message = "a request is being bought again, because its kept reply was given to another command line";
                (self.withheld_requests == 1).then(|| codes::REPLIES_WITHHELD.says(message))
            }
            Lookup::Unknown => {
                self.unknown_requests += 1;
                let is_due = self.unknown_requests == self.own.min(UNKNOWN_REQUESTS_MAX);
                (is_due && self.own_served * 2 <= self.own).then(|| {
                    let (new, unused) =
                        (count(self.unknown_requests, "new call"), self.own - self.own_served);
                    codes::PROMPTS_CHANGED.says(format!(
                        "{new} so far, while {unused} of the {} kept for this command are unused",
                        count(self.own, "reply")
                    ))
                })
            }
            _ => None,
        }
    }

    /// Whether the command may have been given a reply that it had counted. One that ended early has
    /// left replies over for that reason alone.
    pub fn at_end(&self, was_cut_short: bool) -> Option<Finding> {
        let most = |only_replayed: bool| {
            self.repeats
                .values()
                .filter(|it| it.was_replayed || !only_replayed)
                .map(|it| it.times)
                .max()
        };
        let sign = match (self.own - self.own_served, self.resuming_word) {
            _ if self.own_served == 0 => return None,
            (_, Some(word)) => format!("its line has `{word}`"),
            (unused @ 1.., _) if !was_cut_short => format!("it left {unused} of them unused"),
            _ if most(true) < most(false) && !was_cut_short => {
                "it repeated those requests less often than others".into()
            }
            _ => return None,
        };
        let served = count(self.own_served, "reply");
        Some(codes::MAY_HAVE_RESUMED.says(format!("the command may resume by itself: it was given {served} that it had already received in an earlier run, and {sign}")))
    }
}
