//! Writing facts, local events and local decisions.

use anyhow::Result;

use super::connection::Editor;
use crate::profile::decide::DecisionRequest;
use crate::profile::events::LocalEvent;
use crate::profile::facts::Fact;
use crate::profile::values::HypothesisStatus;

impl Editor {
    pub fn replace_facts(&self, facts: &[Fact]) -> Result<()> {
        self.reader.connection.execute("DELETE FROM facts", ())?;
        let sql = "INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        let mut insert = self.reader.connection.prepare(sql)?;
        for fact in facts {
            insert.execute((
                &fact.hypothesis_id,
                &fact.user_id,
                &fact.project_id,
                &fact.agente_alvo,
                &fact.hipotese,
                &fact.sugestao,
                fact.aceito_em,
                &fact.event_id,
            ))?;
        }
        Ok(())
    }

    pub fn append(&self, events: &[LocalEvent]) -> Result<()> {
        let sql = "INSERT INTO session_events VALUES (?, ?, ?, ?, ?, ?, ?, ?, TRUE)";
        let mut insert = self.reader.connection.prepare(sql)?;
        for event in events {
            insert.execute((
                &event.id,
                &event.session_id,
                event.seq,
                &event.r#type,
                event.actor_kind,
                &event.actor_id,
                serde_json::to_string(&event.payload)?,
                event.created_at,
            ))?;
        }
        Ok(())
    }

    pub fn add_decision(&self, request: &DecisionRequest, status: HypothesisStatus) -> Result<()> {
        let row = (&request.hypothesis_id, &request.project_id, status, request.at);
        self.reader.connection.execute("INSERT INTO local_decisions VALUES (?, ?, ?, ?)", row)?;
        self.apply_decisions()
    }

    /// A queue row that the source already has is kept, since it may have been consumed there.
    pub(super) fn apply_decisions(&self) -> Result<()> {
        Ok(self.reader.connection.execute_batch(
            "UPDATE psychologist_hypotheses AS h SET status = d.status
                FROM local_decisions d WHERE d.hypothesis_id = h.id;
            INSERT INTO anamnese_queue
                SELECT project_id, hypothesis_id, 'pending', decided_at, NULL FROM local_decisions
                WHERE status = 'accepted'
                AND hypothesis_id NOT IN (SELECT hypothesis_id FROM anamnese_queue)",
        )?)
    }
}
