//! Queries. Those behind `gate` and `context` reach rows through an index on the project or its
//! sessions, so other projects' rows cost them nothing.

use std::collections::BTreeSet;

use rusqlite::types::{FromSql, Type};
use rusqlite::{Error, OptionalExtension, Params, Result, Row};
use serde_json::value::RawValue;

use super::connection::Reader;
use crate::base::Time;
use crate::profile::audit::{ProfilerCall, RoundEnding};
use crate::profile::context::{Author, FACTS_MAX};
use crate::profile::decide::Hypothesis;
use crate::profile::events::{EventType, LocalEvent, PROFILER};
use crate::profile::facts::{AcceptedEvent, Fact};
use crate::profile::gate::{Backlog, Scene, Settings, Window};
use crate::profile::members::{Member, RoleSource};
use crate::profile::values::{ActorKind, Id};

const PROJECT_KNOWN: &str = "SELECT count(*) FROM projects WHERE id = ?1";
const PROJECT_MEMBERS: &str =
    "SELECT user_id, role FROM project_members WHERE project_id = ?1 AND created_at < ?2";
const WORKSPACE_MEMBERS: &str = "SELECT user_id, role FROM workspace_members
    WHERE workspace_id = (SELECT workspace_id FROM projects WHERE id = ?1) AND created_at < ?2";
const OPT_OUTS: &str =
    "SELECT user_id FROM anamnese_opt_outs WHERE project_id = ?1 AND opted_out_at < ?2";
const NEWEST_SESSION: &str = "SELECT id FROM sessions WHERE project_id = ?1 AND created_at < ?2
    ORDER BY created_at DESC, id DESC LIMIT 1";
const LAST_RUN: &str =
    "SELECT max(window_to) FROM anamnese_runs WHERE project_id = ?1 AND created_at < ?2";
const WINDOW_EVENTS: &str = "SELECT count(*) FROM session_events
    WHERE created_at >= ?2 AND created_at < ?3
    AND session_id IN (SELECT id FROM sessions WHERE project_id = ?1 AND created_at < ?3)";
const NEWEST_ACTORS: &str = "SELECT actor_kind, actor_id FROM session_events
    WHERE created_at >= ?2 AND created_at < ?3
    AND session_id IN (SELECT id FROM sessions WHERE project_id = ?1 AND created_at < ?3)
    ORDER BY created_at DESC, id DESC LIMIT ?4";
const DECIDERS: &str = "SELECT decided_by, count(*) FROM proposed_actions
    WHERE project_id = ?1 AND decided_by IS NOT NULL AND decided_at >= ?2 AND decided_at < ?3
    GROUP BY decided_by";
const QUEUED: &str = "SELECT count(*) FROM anamnese_queue
    WHERE project_id = ?1 AND created_at < ?2 AND (consumed_at IS NULL OR consumed_at >= ?2)";
// The export's next_seq knows nothing of the events appended here.
const SEQ_NEXT: &str = "SELECT max(next_seq,
        coalesce((SELECT max(seq) + 1 FROM session_events WHERE session_id = ?2 AND local), 0))
    FROM sessions WHERE project_id = ?1 AND id = ?2";
const FACTS_TOTAL: &str = "SELECT count(*) FROM facts WHERE project_id = ?1 AND user_id = ?2";
const NEWEST_FACTS: &str = "SELECT hypothesis_id, agente_alvo, hipotese, sugestao, aceito_em,
    event_id FROM facts WHERE project_id = ?1 AND user_id = ?2
    ORDER BY aceito_em DESC, event_id DESC LIMIT ?3";

impl Reader {
    pub(super) fn one<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<T> {
        self.connection.prepare_cached(sql)?.query_row(params, |row| row.get(0))
    }

    pub(super) fn all<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<C> {
        self.connection.prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    pub fn knows_project(&self, project: &Id) -> Result<bool> {
        self.one(PROJECT_KNOWN, [project])
    }

    /// The rows of the project and of its workspace that were made before `at`.
    pub fn member_rows(&self, project: &Id, at: Time) -> Result<Vec<Member>> {
        let from = |sql, source| -> Result<Vec<_>> {
            self.all(sql, (project, at), |row| {
                Ok(Member { user_id: row.get(0)?, role: row.get(1)?, source })
            })
        };
        let own = from(PROJECT_MEMBERS, RoleSource::Project)?;
        Ok([own, from(WORKSPACE_MEMBERS, RoleSource::Workspace)?].concat())
    }

    /// Each project and user.
    pub fn all_opt_outs(&self) -> Result<BTreeSet<(Id, Id)>> {
        self.all("SELECT project_id, user_id FROM anamnese_opt_outs", (), |row| row.try_into())
    }

    fn opted_out(&self, project: &Id, at: Time) -> Result<BTreeSet<Id>> {
        self.all(OPT_OUTS, (project, at), |row| row.get(0))
    }

    /// `None` if the project had no session before `at`.
    pub fn scene(&self, project: &Id, at: Time, settings: Settings) -> Result<Option<Scene>> {
        let Some(session_id) = self.one(NEWEST_SESSION, (project, at)).optional()? else {
            return Ok(None);
        };
        let window = settings.window(at, self.one(LAST_RUN, (project, at))?);
        let decided = (project, window.decisions_from, at);
        Ok(Some(Scene {
            session_id,
            window,
            member_rows: self.member_rows(project, at)?,
            opted_out: self.opted_out(project, at)?,
            shown: self.shown(project, window, settings.shown_max())?,
            deciders: self.all(DECIDERS, decided, |row| row.try_into())?,
        }))
    }

    fn shown(&self, project: &Id, window: Window, limit: u32) -> Result<Vec<Option<Id>>> {
        self.all(NEWEST_ACTORS, (project, window.from, window.to, limit), |row| {
            let (kind, actor): (ActorKind, Id) = row.try_into()?;
            Ok((kind == ActorKind::User).then_some(actor))
        })
    }

    pub fn backlog(&self, project: &Id, window: Window) -> Result<Backlog> {
        Ok(Backlog {
            window_events: self.one(WINDOW_EVENTS, (project, window.from, window.to))?,
            queued: self.one(QUEUED, (project, window.to))?,
        })
    }

    /// `None` if the project has no such session.
    pub fn seq_next(&self, project: &Id, session: &Id) -> Result<Option<i64>> {
        self.one(SEQ_NEXT, (project, session)).optional()
    }

    pub fn author(&self, project: &Id, user: &Id) -> Result<Author> {
        let fact = |row: &Row| {
            Ok(Fact {
                hypothesis_id: row.get(0)?,
                user_id: user.clone(),
                project_id: project.clone(),
                agente_alvo: row.get(1)?,
                hipotese: row.get(2)?,
                sugestao: row.get(3)?,
                aceito_em: row.get(4)?,
                event_id: row.get(5)?,
            })
        };
        Ok(Author {
            newest: self.all(NEWEST_FACTS, (project, user, FACTS_MAX), fact)?,
            total: self.one(FACTS_TOTAL, (project, user))?,
            opted_out: self.opted_out(project, Time::END)?.contains(user),
        })
    }

    pub fn hypothesis(&self, project: &Id, id: &Id) -> Result<Option<Hypothesis>> {
        let sql = "SELECT session_id, agente_alvo, hipotese, sugestao, status, created_by
            FROM psychologist_hypotheses h
            LEFT JOIN sessions s ON s.id = h.session_id AND s.project_id = h.project_id
            WHERE h.project_id = ?1 AND h.id = ?2";
        let hypothesis = |row: &Row| {
            let session_id = row.get(0)?;
            Ok(Hypothesis {
                seq_next: self.seq_next(project, &session_id)?,
                session_id,
                agente_alvo: row.get(1)?,
                hipotese: row.get(2)?,
                sugestao: row.get(3)?,
                status: row.get(4)?,
                author: row.get(5)?,
            })
        };
        self.connection.query_row(sql, (project, id), hypothesis).optional()
    }

    pub fn event_count(&self) -> Result<u32> {
        self.one("SELECT count(*) FROM session_events", ())
    }

    /// In ascending id.
    pub fn each_acceptance(&self, mut visit: impl FnMut(&AcceptedEvent)) -> Result<()> {
        let sql = "SELECT id, payload, created_at FROM session_events WHERE type = ?1 ORDER BY id";
        self.all(sql, [EventType::Accepted.word()], |row| {
            let (id, payload, created_at) = row.try_into()?;
            visit(&AcceptedEvent { id, payload, created_at });
            Ok(())
        })
    }

    pub fn endings(&self) -> Result<Vec<RoundEnding>> {
        let sql = "SELECT e.id, project_id, session_id, payload, e.created_at, type
            FROM session_events e LEFT JOIN sessions s ON s.id = e.session_id
            WHERE actor_kind = ?1 AND actor_id = ?2";
        let kinds = [EventType::RunCompleted, EventType::RunFailed, EventType::RunSkipped];
        let endings: Vec<_> = self.all(sql, (ActorKind::Agent, PROFILER), |row| {
            let (event_id, project_id, session_id, payload, created_at, name) = row.try_into()?;
            let name: String = name;
            let Some(kind) = kinds.into_iter().find(|kind| kind.word() == name) else {
                return Ok(None);
            };
            Ok(Some(RoundEnding { event_id, project_id, session_id, kind, payload, created_at }))
        })?;
        Ok(endings.into_iter().flatten().collect())
    }

    pub fn calls(&self) -> Result<Vec<ProfilerCall>> {
        let sql = "SELECT session_id, cost_micros, created_at FROM token_usage
            WHERE actor_kind = ?1 AND actor_id = ?2";
        self.all(sql, (ActorKind::Agent, PROFILER), |row| {
            let (session_id, cost_micros, created_at) = row.try_into()?;
            Ok(ProfilerCall { session_id, cost_micros, created_at })
        })
    }

    /// In the order in which they were appended.
    pub fn local_events(&self) -> Result<Vec<LocalEvent<Box<RawValue>>>> {
        let sql = "SELECT id, session_id, seq, type, actor_kind, actor_id, payload, created_at
            FROM session_events INDEXED BY local_events WHERE local ORDER BY rowid";
        self.all(sql, (), |row| {
            let payload = RawValue::from_string(row.get(6)?)
                .map_err(|error| Error::FromSqlConversionFailure(6, Type::Text, error.into()))?;
            Ok(LocalEvent {
                id: row.get(0)?,
                session_id: row.get(1)?,
                seq: row.get(2)?,
                r#type: row.get(3)?,
                actor_kind: row.get(4)?,
                actor_id: row.get(5)?,
                payload,
                created_at: row.get(7)?,
                local: true,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::db::connection::Editor;

    #[test]
    fn gate_and_context_scan_no_table() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("profile.db");
        let db = Editor::open_or_create(path.as_path().try_into().unwrap()).unwrap();
        db.index_events().unwrap();
        for sql in [
            PROJECT_KNOWN,
            PROJECT_MEMBERS,
            WORKSPACE_MEMBERS,
            OPT_OUTS,
            NEWEST_SESSION,
            LAST_RUN,
            NEWEST_ACTORS,
            WINDOW_EVENTS,
            DECIDERS,
            QUEUED,
            SEQ_NEXT,
            FACTS_TOTAL,
            NEWEST_FACTS,
        ] {
            let mut explain =
                db.reader.connection.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
            let steps = explain.raw_query().mapped(|row| row.get::<_, String>(3));
            let plan: Vec<_> = steps.map(Result::unwrap).collect();
            let mut reads =
                plan.iter().filter(|step| step.contains("SEARCH") || step.contains("SCAN"));
            assert!(reads.clone().count() > 0, "{sql}: {plan:?}");
            assert!(reads.all(|step| step.contains("id=?")), "{sql}: {plan:?}");
        }
    }
}
