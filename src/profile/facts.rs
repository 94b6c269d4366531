//! Facts from acceptance events. No other table is consulted, so a replay gives the same facts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::codes;
use super::events::Fields;
use super::values::{EventId, Id};
use crate::base::{Finding, Time};

const STRINGS_NEEDED: [&str; 6] =
    ["hypothesisId", "sujeito", "projectId", "agenteAlvo", "hipotese", "sugestao"];
const LEGACY: &str = "legacy";
const MALFORMED: &str = "malformed";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Fact {
    pub hypothesis_id: Id,
    pub user_id: Id,
    pub project_id: Id,
    pub agente_alvo: String,
    pub hipotese: String,
    pub sugestao: String,
    /// When it was accepted, truncated to milliseconds.
    #[serde(serialize_with = "in_millis")]
    pub aceito_em: Time,
    pub event_id: EventId,
}

fn in_millis<S: Serializer>(at: &Time, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&at.with_digits(3))
}

/// An acceptance that made no fact.
#[derive(Debug, Serialize, JsonSchema)]
pub struct NotFact {
    pub event_id: EventId,
    pub hypothesis_id: Option<Id>,
    /// `legacy`, `malformed`, or the event's own `motivoSemFato`.
    pub reason: String,
}

/// A `psychologist.hypothesis_accepted` event.
pub struct AcceptedEvent {
    pub id: EventId,
    pub payload: String,
    pub created_at: Time,
}

/// What `import` and `rebuild` read. For `rebuild`, that is the stored log.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct EventCounts {
    pub event_lines: u32,
    pub distinct_events: u32,
    pub duplicate_lines: u32,
    /// Events that the database did not hold before.
    pub events_added: u32,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FactsReport {
    #[serde(flatten)]
    pub counts: EventCounts,
    pub fact_count: usize,
    /// Malformed acceptances. They are also in `not_facts`.
    pub failures: usize,
    /// By event id. Those of users who have opted out are only counted, in `fact_count`.
    pub facts: Vec<Fact>,
    pub not_facts: Vec<NotFact>,
    pub findings: Vec<Finding>,
}

/// Folds acceptances, which must come in ascending id.
#[derive(Default)]
pub struct Replay {
    by_hypothesis: BTreeMap<Id, Fact>,
    not_facts: Vec<NotFact>,
    malformed: Vec<Finding>,
    unexplained: Vec<Finding>,
}

impl Replay {
    pub fn add(&mut self, event: &AcceptedEvent) {
        let fields = Fields::of(&event.payload).unwrap_or_default();
        let reason = if fields.get("fatoDoPerfil") == Some(true) {
            if let Some(fact) = fact(event, &fields) {
                self.by_hypothesis.insert(fact.hypothesis_id.clone(), fact);
                return;
            }
            let absent = STRINGS_NEEDED.iter().filter(|key| fields.get::<String>(key).is_none());
            let absent = absent.copied().collect::<Vec<_>>().join(", ");
            let message = format!("event {} has no string for {absent}", event.id);
            self.malformed.push(codes::MALFORMED_ACCEPTANCE.says(message));
            MALFORMED.to_owned()
        } else if let Some(motive) = fields.get("motivoSemFato") {
            motive
        } else {
            if fields.has("fatoDoPerfil") {
                let message = format!("event {} claims no fact and does not say why", event.id);
                self.unexplained.push(codes::UNEXPLAINED_ACCEPTANCE.says(message));
            }
            LEGACY.to_owned()
        };
        let hypothesis_id = id(&fields, "hypothesisId");
        self.not_facts.push(NotFact { event_id: event.id.clone(), hypothesis_id, reason });
    }

    pub fn report(self, counts: EventCounts) -> FactsReport {
        let mut facts: Vec<_> = self.by_hypothesis.into_values().collect();
        facts.sort_unstable_by(|a, b| a.event_id.cmp(&b.event_id));
        FactsReport {
            counts,
            fact_count: facts.len(),
            failures: self.malformed.len(),
            facts,
            not_facts: self.not_facts,
            findings: self.malformed.into_iter().chain(self.unexplained).collect(),
        }
    }
}

fn id(fields: &Fields, key: &str) -> Option<Id> {
    fields.get::<String>(key).map(|text| Id::or_name(&text))
}

fn fact(event: &AcceptedEvent, fields: &Fields) -> Option<Fact> {
    Some(Fact {
        hypothesis_id: id(fields, "hypothesisId")?,
        user_id: id(fields, "sujeito")?,
        project_id: id(fields, "projectId")?,
        agente_alvo: fields.get("agenteAlvo")?,
        hipotese: fields.get("hipotese")?,
        sugestao: fields.get("sugestao")?,
        aceito_em: event.created_at.whole_millis(),
        event_id: event.id.clone(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn current(changes: Value) -> Value {
        let mut payload = json!({
            "hypothesisId": "h", "sujeito": "u", "projectId": "p",
            "agenteAlvo": "a", "hipotese": "first", "sugestao": "s", "fatoDoPerfil": true,
        });
        payload.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        payload
    }

    fn replay(payloads: &[Value]) -> FactsReport {
        let created_at = "2026-10-02T09:00:00.120999Z".parse().unwrap();
        let mut replay = Replay::default();
        for (payload, id) in payloads.iter().zip(EventId::series(created_at)) {
            replay.add(&AcceptedEvent { id, payload: payload.to_string(), created_at });
        }
        replay.report(EventCounts::default())
    }

    #[test]
    fn the_last_fact_wins_and_a_later_non_fact_deletes_nothing() {
        let report = replay(&[
            current(json!({})),
            current(json!({"hipotese": "second"})),
            current(json!({"fatoDoPerfil": false, "motivoSemFato": "some_new_reason"})),
        ]);
        assert_eq!((report.fact_count, report.facts[0].hipotese.as_str()), (1, "second"));
        assert_eq!(json!(report.facts[0])["aceito_em"], "2026-10-02T09:00:00.120Z");
        assert_eq!(report.not_facts[0].reason, "some_new_reason");
    }

    #[test]
    fn each_of_the_six_strings_is_needed_and_a_failure_stops_nothing() {
        for key in STRINGS_NEEDED {
            for wrong in [json!(null), json!(7)] {
                let report = replay(&[current(json!({key: wrong})), current(json!({}))]);
                assert_eq!((report.failures, report.fact_count), (1, 1));
                assert_eq!(report.not_facts[0].reason, MALFORMED);
                assert!(report.findings[0].message.ends_with(key));
            }
        }
    }

    #[test]
    fn only_a_true_flag_makes_a_fact() {
        let report = replay(&[
            json!({"hypothesisId": "h", "agenteAlvo": "a"}),
            current(json!({"fatoDoPerfil": "true"})),
            current(json!({"fatoDoPerfil": false})),
        ]);
        assert_eq!((report.fact_count, report.failures, report.findings.len()), (0, 0, 2));
        assert_eq!(report.not_facts.iter().filter(|not| not.reason == LEGACY).count(), 3);
    }
}
