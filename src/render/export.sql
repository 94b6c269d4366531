-- Money is exact decimal text, in US dollars. NULL always means "not known" or "does not apply".
-- `slot` is a key's parts joined with "/", and `key` is the same as a JSON list.

CREATE TABLE summary ( -- one row
    verdict        TEXT NOT NULL, -- sound, open, damaged or running
    reported_usd   TEXT,
    held_usd       TEXT,
    exposure_usd   TEXT,
    allowance_usd  TEXT,
    remaining_usd  TEXT,
    history_sha256 TEXT,
    settled_usd    TEXT,
    evidence_sha256 TEXT NOT NULL, -- of the list of all files, as sha256sum prints it
    signer         TEXT, -- with --attestation and --signers
    blind_spots    TEXT, -- why the bill may differ from these figures
    exported_at    TEXT NOT NULL
);

CREATE TABLE models ( -- by the name that was asked for
    name           TEXT NOT NULL,
    calls_answered INTEGER NOT NULL,
    calls_unknown  INTEGER NOT NULL,
    reported_usd   TEXT,
    held_usd       TEXT
);

CREATE TABLE rates ( -- those at which each run booked each model
    run               INTEGER NOT NULL, -- runs.number
    model             TEXT NOT NULL,
    host              TEXT,
    name              TEXT NOT NULL, -- as in the config; per_mtok is for a million tokens
    usd               TEXT NOT NULL,
    set_by_operator   INTEGER NOT NULL,
    price_list_sha256 TEXT, -- the list that gave the model's other rates
    batch             INTEGER NOT NULL -- it is the rate for the lines of a batch
);

CREATE TABLE hosts (
    name      TEXT NOT NULL,
    treatment TEXT NOT NULL -- metered, free, passed or unmetered
);

CREATE TABLE results ( -- the logs and score files that runs wrote
    run    INTEGER NOT NULL, -- runs.number
    path   TEXT NOT NULL,
    sha256 TEXT NOT NULL
);

CREATE TABLE inputs ( -- the files that each run's command line named, at its start
    run    INTEGER NOT NULL,
    path   TEXT NOT NULL,
    sha256 TEXT NOT NULL
);

CREATE TABLE gates (
    name   TEXT NOT NULL,
    passed INTEGER NOT NULL,
    detail TEXT NOT NULL
);

CREATE TABLE ledgers (
    position     INTEGER PRIMARY KEY, -- parents first
    name         TEXT NOT NULL,
    sha256       TEXT NOT NULL,
    calls        INTEGER NOT NULL,
    reported_usd TEXT,
    held_usd     TEXT,
    seal         TEXT NOT NULL, -- parent, original, derived, unconfirmed or unsealed
    released_usd TEXT -- earlier ledgers' holds that it has ended, by booking lines of their batches
);

CREATE TABLE calls (
    ledger          TEXT NOT NULL, -- ledgers.name
    number          INTEGER NOT NULL, -- the call's index in that ledger
    line            INTEGER, -- of its last record
    slot            TEXT,
    stage           TEXT, -- formation or answer
    provider        TEXT,
    model           TEXT,
    request_sha256  TEXT,
    request_id      TEXT, -- the provider's
    not_before      TEXT,
    outcome         TEXT NOT NULL, -- completed, overrun; or, held until settled: reserved, uncertain
    reservation_usd TEXT,
    cost_usd        TEXT,
    unbilled        INTEGER NOT NULL,
    error_class     TEXT,
    http_status     INTEGER,
    input_tokens    INTEGER,
    output_tokens   INTEGER,
    attribution     TEXT NOT NULL, -- row, interrupted, retry, outside, unmatched or command
    client_request_id TEXT, -- the id that attestor sent, for a call that failed or is held
    provider_ids    TEXT, -- its further ids, with spaces between them
    served_model    TEXT, -- the model that its reply named
    upstream        TEXT, -- the variable that names its upstream, if not the usual one
    settlement      TEXT, -- the latest that names this held call
    settled_usd     TEXT, -- its cost by that settlement; NULL while it is still held
    host            TEXT,
    batch           TEXT, -- the id of the batch that it is a line of
    booked_in       TEXT -- the later ledger that has its outcome
);

CREATE TABLE batches ( -- those with lines outstanding
    id                TEXT NOT NULL,
    provider_id       TEXT NOT NULL,
    host              TEXT NOT NULL,
    lines_outstanding INTEGER NOT NULL,
    held_usd          TEXT NOT NULL,
    run               INTEGER NOT NULL -- runs.number
);

CREATE TABLE settlements (
    path        TEXT NOT NULL,
    recorded_at TEXT NOT NULL,
    by_hand     INTEGER NOT NULL,
    owner_words TEXT NOT NULL,
    detail      TEXT NOT NULL
);

CREATE TABLE runs ( -- of a store that `attestor run` made
    number         INTEGER PRIMARY KEY,
    ledger         TEXT NOT NULL, -- ledgers.name
    command_sha256 TEXT,
    started_at     TEXT,
    state          TEXT NOT NULL, -- complete, incomplete, stopped or running
    exit_code      INTEGER,
    signal         INTEGER,
    bought_calls   INTEGER NOT NULL,
    replayed_calls INTEGER,
    saved_usd      TEXT,
    refused_calls  INTEGER,
    job            TEXT -- jobs.name
);

CREATE TABLE jobs (
    name         TEXT PRIMARY KEY,
    state        TEXT NOT NULL, -- finished, unfinished, unconfirmed or running
    reported_usd TEXT NOT NULL,
    held_usd     TEXT NOT NULL
);

CREATE TABLE events (
    number        INTEGER NOT NULL,
    slot          TEXT NOT NULL,
    action        TEXT NOT NULL,
    recorded_at   TEXT,
    error_class   TEXT,
    sha256        TEXT,
    source_sha256 TEXT -- the manifest or approval behind it
);

CREATE TABLE slots ( -- every planned one
    position     INTEGER PRIMARY KEY,
    slot         TEXT NOT NULL,
    key          TEXT NOT NULL,
    scenario     TEXT NOT NULL,
    state        TEXT, -- its last event
    attempts     INTEGER NOT NULL,
    disposition  TEXT, -- if it is unfinished
    reported_usd TEXT, -- over all its attempts, in the calls that name it
    held_usd     TEXT
);

CREATE TABLE proofs ( -- of the unfinished slots' dispositions
    slot TEXT NOT NULL,
    path TEXT NOT NULL,
    line INTEGER,
    fact TEXT NOT NULL
);

CREATE TABLE rows (
    slot             TEXT NOT NULL,
    result_sha256    TEXT NOT NULL,
    path             TEXT NOT NULL,
    basis            TEXT NOT NULL, -- import, report or derived
    report           TEXT,
    wall_seconds     REAL,
    bank_sha256      TEXT,
    fallback         INTEGER,
    ledger           TEXT,
    cost_usd         TEXT, -- of its own calls, without replayed ones
    protocol_sha256  TEXT,
    earlier_attempts INTEGER NOT NULL
);

CREATE TABLE findings (
    code     TEXT NOT NULL,
    severity TEXT NOT NULL,
    path     TEXT,
    line     INTEGER,
    message  TEXT NOT NULL,
    hint     TEXT NOT NULL
);

CREATE TABLE review (
    kind   TEXT NOT NULL,
    slot   TEXT,
    path   TEXT,
    line   INTEGER,
    detail TEXT NOT NULL,
    id     TEXT NOT NULL,
    owner_words TEXT,
    decision TEXT, -- with --review: accepted or rejected
    reviewer TEXT
);
