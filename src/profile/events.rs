//! The event types that the rules know, and the events written here.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::values::{ActorKind, EventId, Id};
use crate::base::{Time, named};

/// The `actor_id` of the agent that runs the rounds.
pub const PROFILER: &str = "anamnese";

named! {
    EventType {
        Accepted = "psychologist.hypothesis_accepted",
        AcceptedForProfiler = "psychologist.hypothesis_accepted_for_anamnese",
        Dismissed = "psychologist.hypothesis_dismissed",
        RunCompleted = "anamnese.run_completed",
        RunFailed = "anamnese.run_failed",
        RunSkipped = "anamnese.run_skipped",
    }
}

named! {
    /// Why an acceptance made no fact.
    NoFact {
        NoAuthor = "sessao_sem_autor",
        ThirdParty = "aceita_por_quem_nao_e_o_sujeito",
    }
}

/// An event in the shape of a `session_events` row.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LocalEvent<P = Payload> {
    pub id: EventId,
    pub session_id: Id,
    /// Null when the project has no such session.
    pub seq: Option<i64>,
    pub r#type: String,
    pub actor_kind: ActorKind,
    pub actor_id: Id,
    pub payload: P,
    #[serde(serialize_with = "Time::with_six_digits")]
    pub created_at: Time,
    /// Always true: the event was appended here, and did not come from an export.
    pub local: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Payload {
    Acceptance(Acceptance),
    Reference(Reference),
    Skip(Skip),
}

/// Names a hypothesis, without enough to make a fact of it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub hypothesis_id: Id,
    pub agente_alvo: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Acceptance {
    #[serde(flatten)]
    pub reference: Reference,
    pub project_id: Id,
    pub sujeito: Option<Id>,
    pub hipotese: String,
    pub sugestao: String,
    pub fato_do_perfil: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub motivo_sem_fato: Option<NoFact>,
}

/// The guard's record of a manual round that had no subject.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Skip {
    pub causa: &'static str,
    pub origem: &'static str,
}

/// Where new events go, and who writes them.
pub struct EventAuthor {
    pub session_id: Id,
    pub seq_next: Option<i64>,
    pub actor_kind: ActorKind,
    pub actor_id: Id,
    pub at: Time,
}

impl EventAuthor {
    pub fn events(
        &self,
        ids: impl Iterator<Item = EventId>,
        contents: Vec<(EventType, Payload)>,
    ) -> Vec<LocalEvent> {
        let numbered = contents.into_iter().zip(ids).zip(0..);
        let events = numbered.map(|(((kind, payload), id), offset)| LocalEvent {
            id,
            session_id: self.session_id.clone(),
            seq: self.seq_next.map(|seq| seq.saturating_add(offset)),
            r#type: kind.word().to_owned(),
            actor_kind: self.actor_kind,
            actor_id: self.actor_id.clone(),
            payload,
            created_at: self.at,
            local: true,
        });
        events.collect()
    }
}

/// An object's fields, unparsed: an odd value in one cannot make the others unreadable.
#[derive(Default)]
pub struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn of(payload: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(payload).map(Self)
    }

    /// True unless the field is absent or null.
    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value.get() != "null")
    }

    /// The field's value, if it is of that type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }
}
