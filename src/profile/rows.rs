//! The rows of the eleven exported tables. Unknown keys are ignored; field names are the columns
//! of both the export and the database.

use rusqlite::ToSql;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::values::{ActorKind, EventId, HypothesisStatus, Id, QueueStatus, Role};
use crate::base::Time;

pub trait TableRow: DeserializeOwned + Send {
    const TABLE: &str;
    const COLUMNS: &[&str];
    /// The columns that identify a row.
    const KEY: &[&str];

    /// In the order of `COLUMNS`.
    fn values(&self) -> Vec<&dyn ToSql>;
}

macro_rules! rows {
    ($($name:ident in $table:literal by $key:tt {
        $($(#[$attribute:meta])* $column:ident: $kind:ty,)*
    })*) => {
        $(
            #[derive(Deserialize)]
            pub struct $name {
                $($(#[$attribute])* pub $column: $kind,)*
            }

            impl TableRow for $name {
                const TABLE: &str = $table;
                const COLUMNS: &[&str] = &[$(stringify!($column)),*];
                const KEY: &[&str] = &$key;

                fn values(&self) -> Vec<&dyn ToSql> {
                    vec![$(&self.$column),*]
                }
            }
        )*
        pub const TABLES: &[&str] = &[$($table),*];
    };
}

rows! {
    Project in "projects" by ["id"] {
        id: Id,
        workspace_id: Id,
    }
    WorkspaceMember in "workspace_members" by ["workspace_id", "user_id"] {
        workspace_id: Id,
        user_id: Id,
        role: Role,
        created_at: Time,
    }
    ProjectMember in "project_members" by ["project_id", "user_id"] {
        project_id: Id,
        user_id: Id,
        role: Role,
        created_at: Time,
    }
    OptOut in "anamnese_opt_outs" by ["project_id", "user_id"] {
        project_id: Id,
        user_id: Id,
        opted_out_at: Time,
    }
    Session in "sessions" by ["id"] {
        id: Id,
        project_id: Id,
        #[serde(deserialize_with = "nullable")]
        created_by: Option<Id>,
        next_seq: i64,
        created_at: Time,
    }
    ProposedAction in "proposed_actions" by ["id"] {
        id: Id,
        project_id: Id,
        status: String,
        #[serde(deserialize_with = "nullable")]
        decided_by: Option<Id>,
        #[serde(deserialize_with = "nullable")]
        decided_at: Option<Time>,
        rejection_reason: Option<String>,
    }
    Hypothesis in "psychologist_hypotheses" by ["id"] {
        id: Id,
        project_id: Id,
        session_id: Id,
        agente_alvo: String,
        hipotese: String,
        sugestao: String,
        status: HypothesisStatus,
    }
    QueueEntry in "anamnese_queue" by ["hypothesis_id", "project_id", "created_at"] {
        project_id: Id,
        hypothesis_id: Id,
        status: QueueStatus,
        created_at: Time,
        #[serde(deserialize_with = "nullable")]
        consumed_at: Option<Time>,
    }
    Run in "anamnese_runs" by ["id"] {
        id: Id,
        project_id: Id,
        window_from: Time,
        window_to: Time,
        created_at: Time,
    }
    Usage in "token_usage" by ["id"] {
        id: Id,
        session_id: Id,
        actor_kind: ActorKind,
        #[serde(deserialize_with = "actor")]
        actor_id: Id,
        cost_micros: i64,
        created_at: Time,
    }
    Event in "session_events" by ["id"] {
        id: EventId,
        session_id: Id,
        #[serde(deserialize_with = "nullable")]
        seq: Option<i64>,
        r#type: String,
        actor_kind: ActorKind,
        #[serde(deserialize_with = "actor")]
        actor_id: Id,
        #[serde(deserialize_with = "object")]
        payload: String,
        created_at: Time,
    }
}

/// Null is a value, but an absent key is a column left out, which would change verdicts.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    Option::deserialize(from)
}

fn actor<'de, D: Deserializer<'de>>(from: D) -> Result<Id, D::Error> {
    String::deserialize(from).map(|text| Id::or_name(&text))
}

/// A JSON object, kept as written.
fn object<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let text = <&RawValue>::deserialize(from)?.get();
    if text.starts_with('{') { Ok(text.to_owned()) } else { Err(D::Error::custom("not an object")) }
}
