//! The findings of `collect`.

use crate::base::catalogue;

catalogue! {
    NOT_NATIVE = Error, "not-native", "The store is the reference collector's", "continue it with that collector, or collect into a new store";
    RECOVERY_NEEDED = Error, "recovery-needed", "The last run stopped without sealing its ledger", "record what happened with `attestor recover`, then collect again";
    PLAN_CHANGED = Error, "plan-changed", "The config's slots, inputs or limits differ from the store's", "put the config back as it was, or collect into a new store";
    WORKER_CHANGED = Error, "worker-changed", "The worker's command or files have changed since the last run", "if that is intended, say why with --changed REASON; finished rows and banks stay as they are";
    ALLOWANCE_CHANGED = Error, "allowance-changed", "The config's allowance differs from the store's", "to raise it, add --raise-allowance with the owner's words; it cannot be lowered";
    DEADLINE_OVER = Error, "deadline-over", "The run's deadline has passed", "it cannot be extended; collect the remaining slots into a new store";
    CALL_REFUSED = Warning, "call-refused", "The gateway refused a worker's request", "nothing was sent for it; docs/gateway.md lists the gateway's refusals";
    REPLY_MAY_BE_CUT = Warning, "reply-may-be-cut", "A reply in a preparation used its whole output limit, yet is marked as complete", "some servers do not report a cut; raise the limit if the text should be whole";
    SLOT_FAILED = Warning, "slot-failed", "A slot failed", "`attestor explain` shows what happened to it";
    ROW_WITHOUT_ANSWER = Warning, "row-without-answer", "A worker gave a result without an answered call", "either the worker ignored an error, or it went round the gateway, and then its spending is not recorded";
    OUTPUT_NOT_JSON = Warning, "output-not-json", "A worker's output looks like JSON, and was kept as text", "print one JSON value and nothing else; send log lines to standard error";
    OUTPUT_NOT_UTF8 = Warning, "output-not-utf8", "A worker's output is not UTF-8, and its bad bytes were replaced", "have the worker print UTF-8, or encode binary data as base64";
    STORE_MOVED = Warning, "store-moved", "The store's folder was renamed or moved during the run", "use its new path in the commands that follow";
}
