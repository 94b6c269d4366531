//! The findings of `collect`.

use crate::base::catalogue;

catalogue! {
    NOT_NATIVE = Error, "not-native", "The store is the reference collector's", "continue it with that collector, or collect into a new store";
    RECOVERY_NEEDED = Error, "recovery-needed", "The last run stopped without closing its books", "no successor may run until `attestor recover` has put that on record";
    PLAN_CHANGED = Error, "plan-changed", "The config's matrix, inputs or limits are not the store's", "put the config back as it was, or collect into a new store";
    WORKER_CHANGED = Error, "worker-changed", "The worker's command or files are not those of the last segment", "if that is intended, say why with --changed REASON; finished rows and banks stay as they are";
    ALLOWANCE_CHANGED = Error, "allowance-changed", "The config's allowance is not the store's", "a higher one needs the owner's words, as --raise-allowance INSTRUCTION; it is never lowered";
    DEADLINE_OVER = Error, "deadline-over", "The run's deadline has passed", "no successor extends it; collect the remaining slots into a new store";
    CALL_REFUSED = Warning, "call-refused", "The gateway refused a worker's request", "nothing was sent for it; docs/gateway.md lists the gateway's refusals";
    SLOT_FAILED = Warning, "slot-failed", "A slot failed", "`attestor explain` tells its story";
    ROW_WITHOUT_ANSWER = Warning, "row-without-answer", "A worker made a row without an answered call", "either it swallowed an error, or it bypassed the gateway and that spend is in no ledger";
    ROW_AFTER_REFUSAL = Warning, "row-after-refusal", "A worker made a row although the gateway had refused it a call", "the row may be incomplete, and is on the review list; have the worker exit non-zero when a call fails";
    OUTPUT_NOT_JSON = Warning, "output-not-json", "A worker's output looks like JSON, and was kept as text", "print one JSON value and nothing else; send log lines to standard error";
    OUTPUT_NOT_UTF8 = Warning, "output-not-utf8", "A worker's output is not UTF-8, and its bad bytes were replaced", "have the worker print UTF-8, or encode binary data as base64";
    STORE_MOVED = Warning, "store-moved", "The store's folder was renamed or moved during the run", "use its new path in the commands that follow";
}
