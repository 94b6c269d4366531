//! Whether a paid round may run. Subjects are judged before triage, so that neither a busy window
//! nor a queued hypothesis can force a round with nobody to profile.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::events::{EventAuthor, EventType, LocalEvent, PROFILER, Payload, Skip};
use super::members::{Member, Membership};
use super::values::{ActorKind, EventId, Id};
use crate::base::{Finding, Time, named};

/// Places in the prompt that the source keeps for other material.
const PROMPT_EVENTS_RESERVED: u32 = 5;
const CAUSE_NO_SUBJECT: &str = "sem_sujeito_elegivel";

// The help is in attributes, because a doc comment would also go into the reports' schemas.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema, clap::Args)]
pub struct Settings {
    #[arg(help = "Events and decisions that a round needs when nothing is queued")]
    #[arg(long, value_name = "N", env = "ANAMNESE_MIN_EVENTS", default_value_t = 10)]
    pub min_events: u32,
    #[arg(help = "Places for events in a round's prompt, of which 5 are reserved")]
    #[arg(long, value_name = "N", env = "ANAMNESE_MAX_PROMPT_EVENTS", default_value_t = 500)]
    pub max_prompt_events: u32,
    #[arg(help = "How far back a project's first round looks")]
    #[arg(long, value_name = "N", env = "ANAMNESE_INITIAL_WINDOW_DAYS", default_value_t = 30)]
    pub initial_window_days: u32,
}

impl Settings {
    pub fn shown_max(self) -> u32 {
        self.max_prompt_events.saturating_sub(PROMPT_EVENTS_RESERVED)
    }

    pub fn window(self, at: Time, last_run_to: Option<Time>) -> Window {
        Window {
            from: last_run_to.unwrap_or_else(|| at.minus_days(self.initial_window_days)),
            to: at,
            decisions_from: last_run_to.unwrap_or(Time::START),
        }
    }
}

/// `from` is inside the window and `to` is not.
#[derive(Clone, Copy)]
pub struct Window {
    pub from: Time,
    pub to: Time,
    /// Before a project's first run, decisions of any age count.
    pub decisions_from: Time,
}

named! {
    Origin {
        Tick = "tick",
        Manual = "manual",
    }
}

impl Origin {
    /// The first environment switch that turns such a round off. An unset one is on.
    pub fn switched_off(self, variable: impl Fn(&str) -> Option<String>) -> Option<&'static str> {
        let switches: &[_] = match self {
            Self::Tick => &["ANAMNESE_ENABLED", "START_ANAMNESE"],
            Self::Manual => &["ANAMNESE_ENABLED"],
        };
        switches.iter().copied().find(|name| variable(name).is_some_and(|value| value != "true"))
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Question {
    pub project_id: Id,
    #[serde(serialize_with = "Time::with_six_digits")]
    pub at: Time,
    pub membership: Membership,
    pub origin: Origin,
    pub settings: Settings,
}

/// What a round would have seen of a project that has a session.
pub struct Scene {
    pub session_id: Id,
    pub window: Window,
    pub member_rows: Vec<Member>,
    pub opted_out: BTreeSet<Id>,
    /// One entry for each event shown: its actor, if that is a user.
    pub shown: Vec<Option<Id>>,
    /// Who decided actions in the window, and how many.
    pub deciders: Vec<(Id, u32)>,
}

/// How much material is waiting.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub window_events: u32,
    pub queued: u32,
}

named! {
    GateOutcome {
        Run = "run",
        BelowThreshold = "below_threshold",
        NoSubject = "no_subject",
        NoSession = "no_session",
        Disabled = "disabled",
    }
}

named! {
    /// Why there is no subject.
    Reason {
        NoMember = "nenhum_membro",
        NoOwnInteraction = "nenhuma_interacao_propria",
    }
}

pub struct Eligibility {
    pub members: Vec<Member>,
    pub subjects: Vec<Id>,
    pub reason: Option<Reason>,
}

impl Scene {
    pub fn eligibility(&self, membership: Membership) -> Eligibility {
        let mut members = membership.members(&self.member_rows);
        members.retain(|member| !self.opted_out.contains(&member.user_id));
        let deciders = self.deciders.iter().map(|(user, _)| user);
        let active: BTreeSet<_> = self.shown.iter().flatten().chain(deciders).collect();
        let users = members.iter().map(|member| &member.user_id);
        let subjects: Vec<_> = users.filter(|user| active.contains(user)).cloned().collect();
        let reason = match (members.is_empty(), subjects.is_empty()) {
            (true, _) => Some(Reason::NoMember),
            (false, true) => Some(Reason::NoOwnInteraction),
            (false, false) => None,
        };
        Eligibility { members, subjects, reason }
    }

    fn decisions(&self) -> u32 {
        let counted = self.deciders.iter().filter(|(user, _)| !self.opted_out.contains(user));
        counted.map(|(_, decisions)| decisions).sum()
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GateReport {
    pub outcome: GateOutcome,
    /// `sem_sujeito_elegivel` when there is no subject.
    pub cause: Option<&'static str>,
    pub reason: Option<Reason>,
    /// The people whom the round may profile, by id.
    pub subjects: Vec<Id>,
    /// The environment variable that turned the round off.
    pub disabled_by: Option<&'static str>,
    #[serde(flatten)]
    pub question: Question,
    /// Absent when the outcome is `no_session` or `disabled`.
    #[serde(flatten)]
    pub grounds: Option<Grounds>,
    pub writes_skip_event: bool,
    /// The skip event, if one was written.
    pub events: Vec<LocalEvent>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Grounds {
    /// Without those who opted out.
    pub members: Vec<Member>,
    pub opted_out: Vec<Id>,
    /// The session that the round writes to.
    pub session_id: Id,
    #[serde(serialize_with = "Time::with_six_digits")]
    pub window_from: Time,
    pub window_events: u32,
    pub shown_events: usize,
    pub decisions: u32,
    pub queued: u32,
}

impl GateReport {
    /// A report with this outcome, and no details yet.
    pub fn new(question: Question, outcome: GateOutcome) -> Self {
        Self {
            outcome,
            cause: None,
            reason: None,
            subjects: Vec::new(),
            disabled_by: None,
            question,
            grounds: None,
            writes_skip_event: false,
            events: Vec::new(),
            findings: Vec::new(),
        }
    }

    pub fn disabled(question: Question, switch: &'static str) -> Self {
        Self { disabled_by: Some(switch), ..Self::new(question, GateOutcome::Disabled) }
    }
}

pub fn judge(question: Question, scene: &Scene, backlog: Backlog) -> GateReport {
    let Eligibility { members, subjects, reason } = scene.eligibility(question.membership);
    let decisions = scene.decisions();
    let material = backlog.window_events.saturating_add(decisions);
    let outcome = if reason.is_some() {
        GateOutcome::NoSubject
    } else if backlog.queued > 0 || material >= question.settings.min_events {
        GateOutcome::Run
    } else {
        GateOutcome::BelowThreshold
    };
    GateReport {
        cause: reason.map(|_| CAUSE_NO_SUBJECT),
        reason,
        subjects,
        grounds: Some(Grounds {
            members,
            opted_out: scene.opted_out.iter().cloned().collect(),
            session_id: scene.session_id.clone(),
            window_from: scene.window.from,
            window_events: backlog.window_events,
            shown_events: scene.shown.len(),
            decisions,
            queued: backlog.queued,
        }),
        // A periodic round would otherwise leave a notice on every tick.
        writes_skip_event: outcome == GateOutcome::NoSubject && question.origin == Origin::Manual,
        ..GateReport::new(question, outcome)
    }
}

/// Dated at the instant judged, so that an audit replays the verdict that caused it.
pub fn skip_events(
    scene: &Scene,
    seq_next: Option<i64>,
    ids: impl Iterator<Item = EventId>,
) -> Vec<LocalEvent> {
    let writer = EventAuthor {
        session_id: scene.session_id.clone(),
        seq_next,
        actor_kind: ActorKind::Agent,
        actor_id: Id::or_name(PROFILER),
        at: scene.window.to,
    };
    let skip = Skip { causa: CAUSE_NO_SUBJECT, origem: Origin::Manual.word() };
    writer.events(ids, vec![(EventType::RunSkipped, Payload::Skip(skip))])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::members::{RoleSource, member};
    use crate::profile::values::Role;

    const SETTINGS: Settings =
        Settings { min_events: 10, max_prompt_events: 500, initial_window_days: 30 };

    fn scene() -> Scene {
        Scene {
            session_id: Id::or_name("session"),
            window: SETTINGS.window("2026-10-02T09:00:00Z".parse().unwrap(), None),
            member_rows: vec![
                member("active", Role::Viewer, RoleSource::Workspace),
                member("silent", Role::Owner, RoleSource::Project),
            ],
            opted_out: BTreeSet::new(),
            shown: vec![None, Some(Id::or_name("active")), Some(Id::or_name("stranger"))],
            deciders: Vec::new(),
        }
    }

    fn ask(scene: &Scene, origin: Origin, window_events: u32, queued: u32) -> GateReport {
        let question = Question {
            project_id: Id::or_name("project"),
            at: scene.window.to,
            membership: Membership::Effective,
            origin,
            settings: SETTINGS,
        };
        judge(question, scene, Backlog { window_events, queued })
    }

    #[test]
    fn only_a_member_who_acted_is_a_subject() {
        assert_eq!(ask(&scene(), Origin::Tick, 10, 0).subjects, [Id::or_name("active")]);
    }

    #[test]
    fn neither_queue_nor_volume_forces_a_round_without_a_subject() {
        let scene = Scene { opted_out: [Id::or_name("active")].into(), ..scene() };
        let report = ask(&scene, Origin::Tick, 1000, 3);
        assert_eq!(report.outcome, GateOutcome::NoSubject);
        assert_eq!(report.reason, Some(Reason::NoOwnInteraction));
        assert!(!report.writes_skip_event);
        assert!(ask(&scene, Origin::Manual, 1000, 3).writes_skip_event);
    }

    #[test]
    fn triage_counts_the_decisions_of_anyone_who_has_not_opted_out() {
        let scene = Scene {
            deciders: vec![(Id::or_name("stranger"), 2), (Id::or_name("silent"), 5)],
            opted_out: [Id::or_name("silent")].into(),
            ..scene()
        };
        assert_eq!(ask(&scene, Origin::Tick, 8, 0).outcome, GateOutcome::Run);
        assert_eq!(ask(&scene, Origin::Tick, 7, 1).outcome, GateOutcome::Run);
        let short = ask(&scene, Origin::Manual, 7, 0);
        assert_eq!((short.outcome, short.writes_skip_event), (GateOutcome::BelowThreshold, false));
    }

    #[test]
    fn only_the_exact_word_true_leaves_a_set_switch_on() {
        let set =
            |name, value: &'static str| move |asked: &str| (asked == name).then(|| value.into());
        for value in ["false", "TRUE", "1", " true", ""] {
            let all = set("ANAMNESE_ENABLED", value);
            assert_eq!(Origin::Manual.switched_off(all), Some("ANAMNESE_ENABLED"));
            let periodic = set("START_ANAMNESE", value);
            assert_eq!(Origin::Tick.switched_off(periodic), Some("START_ANAMNESE"));
            assert_eq!(Origin::Manual.switched_off(periodic), None);
        }
        assert_eq!(Origin::Tick.switched_off(set("ANAMNESE_ENABLED", "true")), None);
    }
}
