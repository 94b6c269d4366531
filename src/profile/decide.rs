//! Accepting or dismissing a hypothesis. Only the subject's own acceptance claims a fact.

use schemars::JsonSchema;
use serde::Serialize;

use super::codes;
use super::events::{Acceptance, EventAuthor, EventType, LocalEvent, NoFact, Payload, Reference};
use super::members::{Member, Membership};
use super::refusal::{Ground, ProfileRefusal};
use super::values::{ActorKind, EventId, HypothesisStatus, Id, Role};
use crate::base::{Code, Finding, Time};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DecisionAction {
    Accept,
    Dismiss,
}

pub struct DecisionRequest {
    pub action: DecisionAction,
    pub project_id: Id,
    pub hypothesis_id: Id,
    pub user_id: Id,
    pub at: Time,
}

/// A hypothesis of the requested project.
pub struct Hypothesis {
    pub session_id: Id,
    pub agente_alvo: String,
    pub hipotese: String,
    pub sugestao: String,
    pub status: HypothesisStatus,
    /// The creator of its session, if the project has that session.
    pub author: Option<Id>,
    pub seq_next: Option<i64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct DecisionReport {
    pub hypothesis_id: Id,
    pub status: HypothesisStatus,
    /// Whether the hypothesis is now in the profiler's queue.
    pub enqueued: bool,
    pub makes_fact: bool,
    /// Why an acceptance made no fact.
    pub reason: Option<NoFact>,
    pub events: Vec<LocalEvent>,
    pub findings: Vec<Finding>,
}

/// The role comes first, so that an outsider cannot learn which hypotheses exist.
fn admit(
    request: &DecisionRequest,
    member_rows: &[Member],
    hypothesis: Option<Hypothesis>,
) -> Result<Hypothesis, ProfileRefusal> {
    let DecisionRequest { project_id, hypothesis_id, user_id, .. } = request;
    let refuse = |error, code: Code, message: String| {
        Err(ProfileRefusal { error, findings: vec![code.says(message)] })
    };
    let members = Membership::Effective.members(member_rows);
    let role = members.iter().find(|member| member.user_id == *user_id).map(|member| member.role);
    if role < Some(Role::Developer) {
        let role = if role.is_some() { "only a viewer" } else { "not a member" };
        let message = format!("user {user_id} is {role} of project {project_id}");
        return refuse(Ground::Forbidden, codes::FORBIDDEN, message);
    }
    match hypothesis {
        None => {
            let message = format!("project {project_id} has no hypothesis {hypothesis_id}");
            refuse(Ground::NotFound, codes::NOT_FOUND, message)
        }
        Some(Hypothesis { status, .. }) if status != HypothesisStatus::Proposed => {
            let message = format!("hypothesis {hypothesis_id} is already {status}");
            refuse(Ground::AlreadyDecided, codes::ALREADY_DECIDED, message)
        }
        Some(hypothesis) => Ok(hypothesis),
    }
}

pub fn judge(
    request: &DecisionRequest,
    member_rows: &[Member],
    hypothesis: Option<Hypothesis>,
    ids: impl Iterator<Item = EventId>,
) -> Result<DecisionReport, ProfileRefusal> {
    let hypothesis = admit(request, member_rows, hypothesis)?;
    let accepted = request.action == DecisionAction::Accept;
    let reason = match &hypothesis.author {
        _ if !accepted => None,
        None => Some(NoFact::NoAuthor),
        Some(author) => (*author != request.user_id).then_some(NoFact::ThirdParty),
    };
    let reference = Reference {
        hypothesis_id: request.hypothesis_id.clone(),
        agente_alvo: hypothesis.agente_alvo,
    };
    let (status, contents) = if accepted {
        let acceptance = Acceptance {
            reference: reference.clone(),
            project_id: request.project_id.clone(),
            sujeito: hypothesis.author,
            hipotese: hypothesis.hipotese,
            sugestao: hypothesis.sugestao,
            fato_do_perfil: reason.is_none(),
            motivo_sem_fato: reason,
        };
        let contents = vec![
            (EventType::Accepted, Payload::Acceptance(acceptance)),
            (EventType::AcceptedForProfiler, Payload::Reference(reference)),
        ];
        (HypothesisStatus::Accepted, contents)
    } else {
        (HypothesisStatus::Dismissed, vec![(EventType::Dismissed, Payload::Reference(reference))])
    };
    let writer = EventAuthor {
        session_id: hypothesis.session_id,
        seq_next: hypothesis.seq_next,
        actor_kind: ActorKind::User,
        actor_id: request.user_id.clone(),
        at: request.at,
    };
    Ok(DecisionReport {
        hypothesis_id: request.hypothesis_id.clone(),
        status,
        enqueued: accepted,
        makes_fact: accepted && reason.is_none(),
        reason,
        events: writer.events(ids, contents),
        findings: Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::profile::members::{RoleSource, member};

    fn orphan(status: HypothesisStatus) -> Option<Hypothesis> {
        Some(Hypothesis {
            session_id: Id::or_name("s"),
            agente_alvo: "a".into(),
            hipotese: " kept  verbatim ".into(),
            sugestao: "s".into(),
            status,
            author: None,
            seq_next: None,
        })
    }

    fn accept(user: &str, hypothesis: Option<Hypothesis>) -> Result<DecisionReport, Ground> {
        let request = DecisionRequest {
            action: DecisionAction::Accept,
            project_id: Id::or_name("p"),
            hypothesis_id: Id::or_name("h"),
            user_id: Id::or_name(user),
            at: "2026-10-02T09:00:00Z".parse().unwrap(),
        };
        let rows = [
            member("developer", Role::Developer, RoleSource::Workspace),
            member("lowered", Role::Owner, RoleSource::Workspace),
            member("lowered", Role::Viewer, RoleSource::Project),
        ];
        judge(&request, &rows, hypothesis, EventId::series(request.at)).map_err(|no| no.error)
    }

    #[test]
    fn refusals_come_in_order() {
        let decided = || orphan(HypothesisStatus::Dismissed);
        assert_eq!(accept("stranger", None).unwrap_err(), Ground::Forbidden);
        assert_eq!(accept("lowered", decided()).unwrap_err(), Ground::Forbidden);
        assert_eq!(accept("developer", None).unwrap_err(), Ground::NotFound);
        assert_eq!(accept("developer", decided()).unwrap_err(), Ground::AlreadyDecided);
    }

    #[test]
    fn without_its_session_an_acceptance_has_no_subject_and_no_seq() {
        let report = accept("developer", orphan(HypothesisStatus::Proposed)).unwrap();
        assert_eq!(report.events.iter().map(|event| event.seq).collect::<Vec<_>>(), [None, None]);
        assert_eq!(
            json!(report.events[0].payload),
            json!({
                "hypothesisId": "h", "agenteAlvo": "a", "projectId": "p", "sujeito": null,
                "hipotese": " kept  verbatim ", "sugestao": "s",
                "fatoDoPerfil": false, "motivoSemFato": "sessao_sem_autor",
            })
        );
    }
}
