//! What one use of `attestor run` came to.

use crate::base::{Exit, Finding, Money};
use crate::format::CommandOutcome;
use crate::run::NextStep;

pub struct WrapReport {
    /// `None` if attestor refused to start the command.
    pub outcome: Option<CommandOutcome>,
    /// `None` if nothing could be bought.
    pub purchases: Option<Purchases>,
    pub findings: Vec<Finding>,
    pub next: Vec<NextStep>,
}

pub struct Purchases {
    /// This run's answered calls, and their cost.
    pub bought: (usize, Money),
    /// The whole store's calls of unknown outcome, and what is held for them.
    pub held: (usize, Money),
    /// This run's calls that the provider turned away for free.
    pub turned_away: usize,
    pub remaining: Money,
    pub allowance: Money,
}

impl WrapReport {
    pub fn exit(&self) -> Exit {
        let has_failed = self.findings.iter().any(Finding::is_error);
        let outcome = self.outcome.as_ref().filter(|it| it.refused_calls == 0 && !has_failed);
        let status = outcome.and_then(|it| it.exit_code.or(it.signal.map(|signal| 128 + signal)));
        status.map_or(Exit::RunFailed, |status| Exit::Command(status as u8))
    }
}
