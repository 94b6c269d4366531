//! What the facts about an interrupted attempt prove. The first rule that matches wins.
//!
//! Recoveries and releases on disk were judged by a numbered rule, and are judged by that rule
//! again at every `verify`. So a rule never changes once it is released. To correct one, add `v2`,
//! point [`CURRENT`] at it, and give recoveries a manifest version that uses it.

use super::history::BankState;
use crate::format::Disposition;

pub type DispositionRule = fn(&AttemptFacts) -> Disposition;

/// The rule for what is unfinished now.
pub const CURRENT: DispositionRule = v1;

/// An attempt that was started and has no ending. Calls known to be free are left out.
#[derive(Clone, Copy, Debug)]
pub struct AttemptFacts {
    pub has_row: bool,
    /// One of its calls is reserved or uncertain.
    pub has_unresolved_call: bool,
    /// A ledger that could hold its calls is missing or cannot be trusted to be complete.
    pub has_doubted_ledger: bool,
    pub has_calls: bool,
    /// The bank that this attempt recorded.
    pub own_bank: BankState,
    /// The evidence shows that each of its calls, if it has any, went to that bank.
    pub only_prepared: bool,
}

pub fn v1(facts: &AttemptFacts) -> Disposition {
    match facts.own_bank {
        _ if facts.has_row => Disposition::ResultRetained,
        _ if facts.has_unresolved_call || facts.has_doubted_ledger => Disposition::SentUnknown,
        _ if !facts.has_calls => Disposition::Unsent,
        BankState::Finished if facts.only_prepared => Disposition::Unsent,
        BankState::Pending { .. } if facts.only_prepared => Disposition::PreparationFailed,
        _ => Disposition::AnswerLost,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_facts() -> impl Iterator<Item = AttemptFacts> {
        let banks =
            [BankState::Absent, BankState::Pending { started_event: None }, BankState::Finished];
        banks.into_iter().flat_map(|own_bank| {
            (0..32).map(move |bits| AttemptFacts {
                has_row: bits & 16 != 0,
                has_unresolved_call: bits & 8 != 0,
                has_doubted_ledger: bits & 4 != 0,
                has_calls: bits & 2 != 0,
                only_prepared: bits & 1 != 0,
                own_bank,
            })
        })
    }

    #[test]
    fn nothing_is_safe_unless_every_call_is_known_to_be_no_answer() {
        for facts in all_facts().filter(|facts| CURRENT(facts).is_safe_to_rerun()) {
            let doubted = facts.has_row || facts.has_unresolved_call || facts.has_doubted_ledger;
            assert!(!doubted && (facts.only_prepared || !facts.has_calls), "{facts:?}");
        }
    }

    /// If this fails, stored recoveries would stop verifying. Add a rule instead.
    #[test]
    fn version_1_is_frozen() {
        let initials: String = all_facts().map(|facts| &v1(&facts).word()[..1]).collect();
        let doubted_or_retained = "s".repeat(12) + &"r".repeat(16);
        let expected =
            ["uuaa", "uuap", "uuau"].map(|start| start.to_owned() + &doubted_or_retained);
        assert_eq!(initials, expected.concat());
    }
}
