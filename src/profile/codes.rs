//! The findings of `attestor profile`.

use crate::base::catalogue;

catalogue! {
    BAD_LINE = Error, "profile-bad-line",
        "A line of the export is not a row of its table.",
        "correct the line, or export the table again with row_to_json, and repeat the import";
    CONFLICTING_ROW = Error, "profile-conflicting-row",
        "Two rows share a key and differ in content, within the export or against stored events and usage.",
        "export again while the system is idle; another system's export needs its own --db";
    CHECK_STOPPED = Note, "profile-check-stopped",
        "A file has so many bad lines that the rest of it was not read.",
        "many bad lines usually share one cause, such as the way the file was exported or saved";
    MALFORMED_ACCEPTANCE = Error, "profile-malformed-acceptance",
        "An acceptance claims a fact, but lacks one of the six strings that a fact needs.",
        "the event is kept and gives no fact; look at the code that wrote it";
    FORBIDDEN = Error, "profile-forbidden",
        "The user's effective role in the project is absent or below developer.",
        "check the ids; if the role was granted recently, import a newer export";
    NOT_FOUND = Error, "profile-not-found",
        "The hypothesis is unknown, or belongs to another project.",
        "check the ids; if the hypothesis is recent, import a newer export";
    ALREADY_DECIDED = Error, "profile-already-decided",
        "The hypothesis has been accepted or dismissed before.",
        "a decision is final, so there is nothing to do";
    UNEXPLAINED_ACCEPTANCE = Warning, "profile-unexplained-acceptance",
        "An acceptance has a fatoDoPerfil other than true, and no motivoSemFato.",
        "it is listed as legacy and gives no fact; look at the code that wrote it";
    DECISION_CONFLICT = Warning, "profile-decision-conflict",
        "The export decides a hypothesis one way, and a local decision the other.",
        "the local decision is kept, and facts follow the events of both sides; resolve it in the source system";
    OLDER_EXPORT = Warning, "profile-older-export",
        "The export's events end before those already imported, yet its other tables replaced theirs.",
        "import the newest export again, so that members and roles are current";
    TABLE_EMPTIED = Warning, "profile-table-emptied",
        "A table that had rows is empty in this export.",
        "a failed psql command also leaves an empty file; if that happened, export and import again";
    UNKNOWN_SESSION = Warning, "profile-unknown-session",
        "Events name a session that the sessions table lacks, so they belong to no project.",
        "export all tables again while the system is idle";
    UNKNOWN_PROJECT = Warning, "profile-unknown-project",
        "The project is not in the imported projects table.",
        "check --project; if the project is recent, import a newer export";
    OPT_OUTS_KEPT = Warning, "profile-opt-outs-kept",
        "An export lacks opt-outs, and may only be old or broken.",
        "if those users have really opted in again, repeat the import with --lift-opt-outs";
    FACTS_UNAVAILABLE = Warning, "profile-facts-unavailable",
        "The database could not be read, so the context holds no facts.",
        "the turn can go on without them; check --db";
    UNATTRIBUTED_CALLS = Warning, "profile-unattributed-calls",
        "Some model calls belong to no round: no paid round in their session ended after them.",
        "a round may have crashed, or been running during the export; its cost is in no round's total";
    ROUNDS_WITHOUT_CALLS = Warning, "profile-rounds-without-calls",
        "Paid rounds have no model call in the usage table, so they count as costing nothing.",
        "check that token_usage.jsonl is complete; if it is not, the costs shown are too low";
    RECONSTRUCTED = Note, "profile-reconstructed",
        "Past rounds are judged from the tables as last imported.",
        "where members, roles or opt-outs have been removed or changed, check those rounds by hand";
}
