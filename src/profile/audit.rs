//! Which past rounds were paid for without a subject. The verdict comes from replaying the gate,
//! never from what the model wrote about itself.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::codes;
use super::events::{EventType, Fields};
use super::gate::{Reason, Scene, Settings};
use super::members::Membership;
use super::values::{EventId, Id};
use crate::base::{Finding, Time, count};

/// The profiler's event that ends a round.
pub struct RoundEnding {
    pub event_id: EventId,
    pub project_id: Option<Id>,
    pub session_id: Id,
    pub kind: EventType,
    pub payload: String,
    pub created_at: Time,
}

impl RoundEnding {
    /// Only the guard writes a `causa`, and it stops a round before any call.
    fn paid(&self) -> bool {
        let guarded = Fields::of(&self.payload).is_ok_and(|fields| fields.has("causa"));
        !(self.kind == EventType::RunSkipped && guarded)
    }
}

/// One of the profiler's model calls.
pub struct ProfilerCall {
    pub session_id: Id,
    pub cost_micros: i64,
    pub created_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Spend {
    pub calls: usize,
    /// Millionths of a US dollar.
    pub cost_micros: i128,
}

impl Spend {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.cost_micros += other.cost_micros;
    }
}

/// A round with its calls, before it is judged.
pub struct PastRound {
    pub ending: RoundEnding,
    /// The time of its first call, or else of its ending.
    pub at: Time,
    paid: bool,
    spend: Spend,
}

/// Gives each call to the earliest paid ending at or after it in its session.
/// Returns the rounds by ending time, and the calls left over.
pub fn attribute(mut endings: Vec<RoundEnding>, calls: &[ProfilerCall]) -> (Vec<PastRound>, Spend) {
    endings.sort_by(|a, b| (a.created_at, &a.event_id).cmp(&(b.created_at, &b.event_id)));
    let round = |ending: RoundEnding| PastRound {
        at: ending.created_at,
        paid: ending.paid(),
        spend: Spend::default(),
        ending,
    };
    let mut rounds: Vec<_> = endings.into_iter().map(round).collect();
    let mut paid_by_session = HashMap::<_, Vec<_>>::new();
    for round in rounds.iter_mut().filter(|round| round.paid) {
        paid_by_session.entry(round.ending.session_id.clone()).or_default().push(round);
    }
    let mut unattributed = Spend::default();
    for call in calls {
        let spend = Spend { calls: 1, cost_micros: call.cost_micros.into() };
        let round = paid_by_session.get_mut(&call.session_id).and_then(|paid| {
            let earlier = paid.partition_point(|round| round.ending.created_at < call.created_at);
            paid.get_mut(earlier)
        });
        match round {
            Some(round) => {
                round.at = round.at.min(call.created_at);
                round.spend.add(spend);
            }
            None => unattributed.add(spend),
        }
    }
    (rounds, unattributed)
}

/// What one membership rule finds. With no subjects and no reason, the project had no session.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct RuleResult {
    pub reason: Option<Reason>,
    pub subjects: Vec<Id>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Round {
    pub event_id: EventId,
    /// Null when the session is unknown. The round then has no verdicts.
    pub project_id: Option<Id>,
    pub session_id: Id,
    pub r#type: EventType,
    pub paid: bool,
    #[serde(serialize_with = "Time::with_six_digits")]
    pub at: Time,
    #[serde(flatten)]
    pub spend: Spend,
    pub rule_in_force: Membership,
    pub legacy: Option<RuleResult>,
    pub effective: Option<RuleResult>,
    pub ran_without_subject: bool,
}

impl PastRound {
    pub fn judge(self, scene: Option<&Scene>, cutover: Time) -> Round {
        let RoundEnding { event_id, project_id, session_id, kind, .. } = self.ending;
        let verdict = |membership| {
            let found = scene.map(|scene| scene.eligibility(membership));
            let found = found.map(|it| RuleResult { reason: it.reason, subjects: it.subjects });
            project_id.is_some().then(|| found.unwrap_or_default())
        };
        let rule = if self.at < cutover { Membership::Legacy } else { Membership::Effective };
        Round {
            legacy: verdict(Membership::Legacy),
            effective: verdict(Membership::Effective),
            ran_without_subject: self.paid
                && verdict(rule).is_some_and(|verdict| verdict.subjects.is_empty()),
            rule_in_force: rule,
            event_id,
            project_id,
            session_id,
            r#type: kind,
            paid: self.paid,
            at: self.at,
            spend: self.spend,
        }
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Tally {
    pub rounds: usize,
    #[serde(flatten)]
    pub spend: Spend,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Totals {
    pub paid: Tally,
    pub without_subject: Tally,
    /// Paid rounds whose project is unknown, so that they may or may not have had a subject.
    pub unjudged: Tally,
    pub unpaid_rounds: usize,
    pub unattributed: Spend,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AuditReport {
    #[serde(serialize_with = "Time::with_six_digits")]
    pub cutover: Time,
    pub settings: Settings,
    pub totals: Totals,
    /// By ending time.
    pub rounds: Vec<Round>,
    pub findings: Vec<Finding>,
}

pub fn report(
    rounds: Vec<Round>,
    unattributed: Spend,
    cutover: Time,
    settings: Settings,
) -> AuditReport {
    let tally = |counted: fn(&Round) -> bool| {
        let mut tally = Tally::default();
        for round in rounds.iter().filter(|round| counted(round)) {
            tally.rounds += 1;
            tally.spend.add(round.spend);
        }
        tally
    };
    let totals = Totals {
        paid: tally(|round| round.paid),
        without_subject: tally(|round| round.ran_without_subject),
        unjudged: tally(|round| round.paid && round.project_id.is_none()),
        unpaid_rounds: tally(|round| !round.paid).rounds,
        unattributed,
    };
    let mut findings = Vec::new();
    for Round { event_id, session_id, .. } in rounds.iter().filter(|it| it.project_id.is_none()) {
        let message = format!("round {event_id} cannot be judged: no session {session_id}");
        findings.push(codes::UNKNOWN_SESSION.says(message));
    }
    if unattributed.calls > 0 {
        let message = format!("no round accounts for {}", count(unattributed.calls, "call"));
        findings.push(codes::UNATTRIBUTED_CALLS.says(message));
    }
    let costless = tally(|round| round.paid && round.spend.calls == 0).rounds;
    if costless > 0 {
        let message = format!("no call is recorded for {}", count(costless, "paid round"));
        findings.push(codes::ROUNDS_WITHOUT_CALLS.says(message));
    }
    if !rounds.is_empty() {
        let message = "past rounds are judged from today's tables: removed members, earlier roles and withdrawn \
                       opt-outs leave no trace in an export";
        findings.push(codes::RECONSTRUCTED.says(message));
    }
    AuditReport { cutover, settings, totals, rounds, findings }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(minute: u8) -> Time {
        format!("2026-10-02T09:{minute:02}:00Z").parse().unwrap()
    }

    fn ending(at: u8, kind: EventType, payload: &str) -> RoundEnding {
        RoundEnding {
            event_id: EventId::series(minute(at)).next().unwrap(),
            project_id: Some(Id::or_name("p")),
            session_id: Id::or_name("s"),
            kind,
            payload: payload.into(),
            created_at: minute(at),
        }
    }

    fn call(session: &str, at: u8, cost_micros: i64) -> ProfilerCall {
        ProfilerCall { session_id: Id::or_name(session), cost_micros, created_at: minute(at) }
    }

    #[test]
    fn a_call_goes_to_the_next_paid_ending_of_its_session() {
        let endings = vec![
            ending(30, EventType::RunFailed, r#"{"causa": "only skips have one"}"#),
            ending(20, EventType::RunSkipped, r#"{"causa": "teto_diario"}"#),
            ending(10, EventType::RunSkipped, r#"{"causa": null}"#),
        ];
        let calls = [
            call("s", 10, 1),
            call("s", 5, 2),
            call("s", 15, 4),
            call("s", 31, 8),
            call("t", 5, 16),
        ];
        let (rounds, left) = attribute(endings, &calls);
        let seen: Vec<_> = rounds.iter().map(|it| (it.at, it.paid, it.spend.cost_micros)).collect();
        assert_eq!(seen, [(minute(5), true, 3), (minute(20), false, 0), (minute(15), true, 4)]);
        assert_eq!(left, Spend { calls: 2, cost_micros: 24 });
    }

    #[test]
    fn the_first_call_decides_which_rule_was_in_force() {
        let rule = |cutover| {
            let endings = vec![ending(10, EventType::RunCompleted, "{}")];
            let round = attribute(endings, &[call("s", 5, 1)]).0.remove(0);
            round.judge(None, minute(cutover)).rule_in_force
        };
        assert_eq!((rule(5), rule(6)), (Membership::Effective, Membership::Legacy));
    }

    #[test]
    fn a_round_in_an_unknown_session_is_not_accused() {
        let orphan = RoundEnding { project_id: None, ..ending(10, EventType::RunCompleted, "{}") };
        let calls = [call("s", 5, i64::MAX), call("s", 6, i64::MAX)];
        let round = attribute(vec![orphan], &calls).0.remove(0).judge(None, minute(0));
        assert!(!round.ran_without_subject && round.effective.is_none());
        assert_eq!(round.spend.cost_micros, 2 * i128::from(i64::MAX));
    }
}
