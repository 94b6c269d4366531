-- Schema version 1. Times are microseconds since 1970, UTC. UUIDs are lower case, ULIDs upper.

-- Replaced by each import.

CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL
) STRICT;

CREATE TABLE workspace_members (
    workspace_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (workspace_id, user_id)
) STRICT;

CREATE TABLE project_members (
    project_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (project_id, user_id)
) STRICT;

CREATE TABLE anamnese_opt_outs (
    project_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    opted_out_at INTEGER NOT NULL,
    PRIMARY KEY (project_id, user_id)
) STRICT;

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    created_by TEXT,
    next_seq INTEGER NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;
CREATE INDEX sessions_by_project ON sessions (project_id, created_at, id);

CREATE TABLE proposed_actions (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    status TEXT NOT NULL,
    decided_by TEXT,
    decided_at INTEGER,
    rejection_reason TEXT
) STRICT;
CREATE INDEX decisions_by_project ON proposed_actions (project_id, decided_at, decided_by)
    WHERE decided_by IS NOT NULL;

CREATE TABLE psychologist_hypotheses (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    agente_alvo TEXT NOT NULL,
    hipotese TEXT NOT NULL,
    sugestao TEXT NOT NULL,
    status TEXT NOT NULL
) STRICT;

CREATE TABLE anamnese_queue (
    project_id TEXT NOT NULL,
    hypothesis_id TEXT NOT NULL,
    status TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    consumed_at INTEGER,
    PRIMARY KEY (hypothesis_id, project_id, created_at)
) STRICT;
CREATE INDEX queue_by_project ON anamnese_queue (project_id, created_at);

CREATE TABLE anamnese_runs (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    window_from INTEGER NOT NULL,
    window_to INTEGER NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;
CREATE INDEX runs_by_project ON anamnese_runs (project_id, window_to, created_at);

-- Only ever added to.

CREATE TABLE token_usage (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL,
    actor_kind TEXT NOT NULL,
    actor_id TEXT NOT NULL,
    cost_micros INTEGER NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE session_events (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL,
    seq INTEGER,
    type TEXT NOT NULL,
    actor_kind TEXT NOT NULL,
    actor_id TEXT NOT NULL,
    payload TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    local INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX acceptances ON session_events (id) WHERE type = 'psychologist.hypothesis_accepted';
CREATE INDEX local_events ON session_events (session_id, seq) WHERE local;
-- The index events_by_session is built once the first import has loaded its events.

-- Laid over the hypotheses and the queue again after each import.
CREATE TABLE local_decisions (
    hypothesis_id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    status TEXT NOT NULL,
    decided_at INTEGER NOT NULL
) STRICT;

-- Derived from session_events alone.

CREATE TABLE facts (
    hypothesis_id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL,
    project_id TEXT NOT NULL,
    agente_alvo TEXT NOT NULL,
    hipotese TEXT NOT NULL,
    sugestao TEXT NOT NULL,
    aceito_em INTEGER NOT NULL,
    event_id TEXT NOT NULL
) STRICT;
CREATE INDEX facts_by_author ON facts (project_id, user_id, aceito_em, event_id);
