//! Chooses which kept replies a run gets, before its command starts. It is pure.
//!
//! A harness that starts afresh and one that carries on send the very same requests, so nothing that
//! happens during a run can tell them apart. Where the store and the command line do not settle it, the
//! user is asked, once for each line.

use super::harness::Restart;
use crate::audit::{Audit, Segment};
use crate::base::Digest;
use crate::format::{CommandOutcome, ReplayChoice, ReplayQuestion, ReplayTerms, WorkerIdentity};
use crate::live::shelf::{self, ShelfRule};

pub struct Chosen {
    pub rule: ShelfRule,
    /// What the store is to remember.
    pub answered: Option<(ReplayQuestion, ReplayChoice)>,
}

/// The runs that made a call, newest first.
fn runs<'a, 'e>(audit: &'a Audit<'e>) -> impl Iterator<Item = &'a Segment<'e>> {
    audit.timeline.segments.iter().rev().filter(|segment| segment.has_made_a_call(audit.evidence))
}

/// Whether a run had this line, and these files. A file that the run itself wrote has not changed since.
fn is_same_work(run: &Segment, command: &WorkerIdentity) -> bool {
    let Some(then) = run.native_operator().map(|it| &it.protocol.worker) else { return false };
    let written = run.command_outcome().map(|outcome| &outcome.changed_files);
    let is_unchanged = |(name, now)| {
        written.is_some_and(|it| it.contains_key(name))
            || then.files.get(name).is_none_or(|then| then == now)
    };
    then.command_sha256 == command.command_sha256 && command.files.iter().all(is_unchanged)
}

pub fn rule(audit: &Audit, command: &WorkerIdentity, choice: ReplayChoice) -> ShelfRule {
    let line = command.command_sha256;
    let own =
        runs(audit).find(|run| run.line() == Some(line)).filter(|_| choice == ReplayChoice::Own);
    ShelfRule { choice, line, is_offline: false, retraced: own.map(|run| run.number) }
}

/// `given` is `--replay`. `Err` is the question that only the user can answer.
pub fn choose(
    audit: &Audit,
    command: &WorkerIdentity,
    restart: Option<Restart>,
    given: Option<ReplayChoice>,
    terms: &ReplayTerms,
) -> Result<Chosen, ReplayQuestion> {
    let chosen = |choice, answered| Ok(Chosen { rule: rule(audit, command, choice), answered });
    let offered = |choice| shelf::offered(audit, &rule(audit, command, choice), terms);
    let is_unfinished = runs(audit).next().is_some_and(|latest| !latest.is_finished_run());
    let question = match (restart, is_unfinished) {
        (Some(Restart::CarriesOn), _) => None,
        (Some(Restart::Afresh), true) => {
            return chosen(given.unwrap_or(ReplayChoice::Unfinished), None);
        }
        // Where both answers would serve the same replies, there is nothing to ask.
        (None, true) => offered(ReplayChoice::Unfinished)
            .iter()
            .any(|it| !it.is_undelivered)
            .then_some(ReplayQuestion::Restart),
        (_, false) => (runs(audit).any(|run| is_same_work(run, command))
            && !offered(ReplayChoice::Own).is_empty())
        .then_some(ReplayQuestion::Repeat),
    };
    let Some(question) = question else {
        return chosen(given.unwrap_or(ReplayChoice::Undelivered), None);
    };
    let of_line = audit
        .timeline
        .segments
        .iter()
        .rev()
        .filter(|run| run.line() == Some(command.command_sha256));
    let mut answers =
        of_line.filter_map(|run| run.native_operator()?.protocol.replay.as_ref()?.answered);
    match given {
        Some(choice) => {
            chosen(choice, is_remembered(question, choice).then_some((question, choice)))
        }
        None => chosen(answers.find(|(asked, _)| *asked == question).ok_or(question)?.1, None),
    }
}

/// Repeating a result must be asked for each time, or a changed model would never be noticed. And paying again
/// for an unfinished run says nothing of how the command restarts.
fn is_remembered(question: ReplayQuestion, choice: ReplayChoice) -> bool {
    match choice {
        ReplayChoice::Own | ReplayChoice::All => false,
        ReplayChoice::None => question == ReplayQuestion::Repeat,
        ReplayChoice::Unfinished | ReplayChoice::Undelivered => true,
    }
}

/// The run whose result an offline run is to give again: its line's latest if that finished, and otherwise
/// the store's latest, which may have finished its work.
pub fn to_retrace<'a, 'e>(audit: &'a Audit<'e>, line: Digest) -> Option<&'a Segment<'e>> {
    let own = runs(audit).find(|run| run.line() == Some(line)).filter(|run| run.is_finished_run());
    own.or(runs(audit).next()).or(audit.timeline.segments.last())
}

/// The latest run that wrote a file which passes the test, by its name and its digest.
pub fn writer_of<'a, 'e>(
    audit: &'a Audit<'e>,
    is_sought: impl Fn(&str, &Digest) -> bool,
) -> Option<&'a Segment<'e>> {
    let wrote = |it: &CommandOutcome| it.written().any(|(name, digest)| is_sought(name, digest));
    runs(audit).find(|run| run.command_outcome().is_some_and(wrote))
}
