//! The findings of a store's commands. `docs/findings.md` is generated from the catalogues.

use super::finding::catalogue;

const RESTORE: &str = "keep the store as it is, and compare the file with a copy that you trust";
const RECOVER: &str = "make sure that the process is gone, then run `attestor recover`";

catalogue! {
    // Files
    FILE_MISSING = Error, "file-missing", "A file that other evidence requires is not there", "restore the file from a copy of the store";
    FILE_MALFORMED = Error, "file-malformed", "A file cannot be read as the kind of record that belongs at its path", RESTORE;
    FILE_CHANGED = Error, "file-changed", "A file's digest differs from the one that was recorded for it", RESTORE;
    FILE_UNEXPECTED = Error, "file-unexpected", "The store has a file that no record accounts for", "find out who wrote it before you move it out of the store";
    FILE_IRREGULAR = Error, "file-irregular", "A symlink, FIFO, device or folder stands where a file belongs", "put the real file in its place; attestor neither follows nor opens this one";
    FILE_RESAVED = Error, "file-resaved", "Damaged files have CRLF line endings or a byte-order mark", "copy the store again in binary mode; in Git, mark it `-text` in .gitattributes";
    FILE_FOREIGN = Warning, "file-foreign", "The store's top folder has a file that is not evidence", "it is not checked; keep other files beside the store";
    FILE_LITTER = Warning, "file-litter", "A file manager left a file", "it is not evidence, and can be deleted";
    FILE_TEMPORARY = Warning, "file-temporary", "A temporary file was left by a process that was killed", "attestor never removes it; you can move it out of the store once nothing is running";
    RECORD_MISMATCH = Error, "record-mismatch", "A record contradicts the plan, itself or another record", RESTORE;

    // History
    CHAIN_BROKEN = Error, "chain-broken", "An event does not record the digest of the event before it", "one of the two files was changed; compare both with a copy that you trust";
    EVENT_ILLEGAL = Error, "event-illegal", "An event is not allowed after the slot's earlier events", RESTORE;
    EVENT_BACKDATED = Warning, "event-backdated", "An event is dated before the one that it follows", "the clock was set back, or the times were not written as things happened; do not rely on them";
    SLOT_UNFINISHED = Open, "slot-unfinished", "A slot was started and did not finish", "`attestor slots` shows what happened to it, and what to do next";

    // Money
    LEDGER_INVALID = Error, "ledger-invalid", "A ledger line cannot be read, or breaks the accounting rules", "the totals count only the lines that can be trusted; check the provider's invoice";
    LEDGER_LACKS_CALL = Error, "ledger-lacks-call", "Another file shows a call that is missing from the ledger", "the totals may be too low; check the provider's invoice";
    WITNESS_UNMATCHED = Error, "witness-unmatched", "This file shows a call that is missing from a sealed ledger", RESTORE;
    LEDGER_REPEATED = Error, "ledger-repeated", "Two ledgers with calls are identical", "one is a copy, so the totals count its calls twice";
    CHARGE_UNMATCHED = Error, "charge-unmatched", "A call belongs to no result and to no interrupted attempt", "events or rows may have been removed; compare the store with a copy that you trust";
    SEAL_MISMATCH = Error, "seal-mismatch", "A seal does not match its ledger's digest or totals", "the ledger or the seal was changed; compare both with a copy that you trust";
    ADMISSION_MISMATCH = Error, "admission-mismatch", "A segment's spending limit does not follow from the allowance and the earlier ledgers", RESTORE;
    PARENT_MISSING = Error, "parent-missing", "No file under `--parents` has a parent ledger's digest", "add the folder that holds the unchanged ledger with another --parents";
    BATCH_INVALID = Error, "batch-invalid", "The records of a batch contradict each other, or the ledgers", RESTORE;
    BATCH_OUTSTANDING = Open, "batch-outstanding", "A batch has lines whose results have not been fetched", "they stay held until an `attestor run` on this store calls that provider again, and finds the batch ended";
    LEDGER_UNSEALED = Open, "ledger-unsealed", "The last run stopped without sealing its ledger", RECOVER;
    LEDGER_TORN = Open, "ledger-torn", "The last line of an unsealed ledger was cut short", "keep the file as it is; its complete lines are counted, and `attestor recover` puts the cut on record";
    LEDGER_OVERRUN = Open, "ledger-overrun", "A call cost more than was reserved for it", "check the prices, then put it on record with `attestor recover`";
    SEGMENT_UNOPENED = Open, "segment-unopened", "The last run stopped before it could start a slot", RECOVER;
    SEAL_UNCONFIRMED = Warning, "seal-unconfirmed", "Nothing records who wrote a seal", "the totals are still right; a reviewer should know that the seal could be either original or derived";
    CALL_WITHOUT_SLOT = Warning, "call-without-slot", "A ledger has a call that names no slot", "the call could belong to any slot, so no slot that was running then can be proved unsent";

    // Rows, banks and segments
    ROW_INVALID = Error, "row-invalid", "A slot's result contradicts the plan, its bank, its recovery or itself", RESTORE;
    ROW_OUTSIDE_DEADLINE = Error, "row-outside-deadline", "A result was collected outside the run's deadline", "it does not count as part of the planned run; check the collector's clock";
    REPORT_MISMATCH = Error, "report-mismatch", "A segment report disagrees with the events", "events or a whole segment may have been removed; compare the store with a copy that you trust";
    DATABASE_REUSED = Error, "database-reused", "A segment ran on a scratch database that was used before", "its rows may have seen earlier state; have them reviewed";
    PROTOCOL_MISMATCH = Error, "protocol-mismatch", "A segment ran under a protocol that no record allows", RESTORE;
    ROW_UNREPORTED = Open, "row-unreported", "A slot finished, but its run died before it wrote its segment report", RECOVER;
    BANK_TORN = Open, "bank-torn", "A finished bank was cut short, and its unfinished copy survives", "keep both files; `attestor recover` puts them on record";
    SEGMENT_TROUBLE = Warning, "segment-trouble", "A run left a note that it could not seal its ledger or clean up", "read the note for the cause; it does not allow any slot to run again";

    // Recoveries
    RECOVERY_INVALID = Error, "recovery-invalid", "A recovery does not match the evidence that it was made from", RESTORE;
    RECOVERY_INTERRUPTED = Open, "recovery-interrupted", "A recovery was stopped part of the way", "run the same `attestor recover` again";
    COLLECTOR_CANNOT_REOPEN = Warning, "collector-cannot-reopen", "The reference collector's store has a recovery in the general format", "the spending is fully on record, but that collector cannot run any more slots in this store";
    DEADLINE_PASSED = Warning, "deadline-passed", "The run's deadline has passed", "a recovery does not extend it";
    SUCCESSOR_IGNORED = Warning, "successor-ignored", "A recovery was repeated with another --successor", "the one that was recorded first still applies";

    PARENTS_NEEDED = Error, "parents-needed", "A recovery was asked for without the store's parent ledgers", "a recovery cannot be undone, so every ledger is reconciled first; add --parents with the folder that holds them";
    KEY_MISSPELT = Error, "key-misspelt", "An owner's file or an assessment has a key that is nearly a known one", "correct its spelling; if it is a key of your own, give it a name that is less alike";
    KEYS_UNCHECKED = Note, "keys-unchecked", "An owner's file or an assessment has keys of its own", "they go on record as they are, and claim nothing";
    WORDS_DIFFER = Error, "words-differ", "The owner's words are not those that the reference collector accepts", "this recovery can be made only once; use the words in formation-repair/owner.json, or give up that collector with --general";
    RECOVERY_STANDS = Warning, "recovery-stands", "A recovery in the reference format was already recorded, with other inputs", "its owner's file, assessment and successor cannot be replaced";

    // Settlements
    SETTLEMENT_INVALID = Error, "settlement-invalid", "A settlement does not match the ledgers and its own evidence", RESTORE;
    SETTLEMENT_REFUSED = Error, "settlement-refused", "A hold cannot be settled as asked", "`attestor reconcile` lists the held calls, with their ledgers and times";
    HOLDS_UNPROVED = Warning, "holds-unproved", "A usage report leaves some holds as they were", "settle them with another usage report, or by hand";
    REPORT_MAY_LAG = Error, "report-may-lag", "A usage report may not show the latest calls yet", "a call that the provider has not counted yet would be taken as free; fetch the report again later, or shorten the wait with --lag";
    REPORT_OF_OTHER_UPSTREAM = Warning, "report-of-other-upstream", "The usage report is from another provider than the calls were sent to", "it proves something only if that host passed those calls on to this account";
    COST_ABOVE_HOLD = Warning, "cost-above-hold", "A call was settled at more than was held for it", "check the amount; if it is right, the prices or limits in the config are too low";

    // Refusals
    STORE_BUSY = Error, "store-busy", "Another process is writing to the store", "wait for it to end, or stop it, and try again";
    STORE_DAMAGED = Error, "store-damaged", "Nothing is added to a damaged store", "`attestor verify` lists every fault";
    DECISION_NEEDED = Error, "decision-needed", "A recovery lacks one of its inputs", "supply the input that the message names";
    DECISION_INVALID = Error, "decision-invalid", "The owner's decision asks for something that a recovery cannot do", "ask the owner for a corrected decision";
    DECISION_CONSUMED = Error, "decision-consumed", "The owner's decision was already used, and the store needs another recovery", "each recovery needs its own decision; give new words";
    ASSESSMENT_REFUSED = Error, "assessment-refused", "The evidence contradicts the assessment, or the assessment lacks a claim", "`attestor assess` drafts what the evidence shows; if your own count is higher and you are sure of it, some evidence is missing";
    NEEDS_GENERAL = Error, "needs-general", "The reference format cannot record this kind of stop", "--general can record it, but the reference collector cannot reopen the store afterwards";
    BUDGET_UNREAD = Warning, "budget-unread", "`status` could not read the store's budget", "the store's own figures do not depend on it, but a run buys nothing without it";
    STRAY_BLOCKS = Error, "stray-blocks", "A stray file would stop the reference collector", "move the file out of the store, then run this again";
    RECOVERY_UNFINISHED = Error, "recovery-unfinished", "Another recovery must be finished first", "finish it, then make the new decision";

    // Attestations
    ATTESTED_CHANGED = Error, "attested-changed", "A file has changed since the attestation", RESTORE;
    ATTESTED_MISSING = Error, "attested-missing", "An attested file is gone", "restore it; a file from outside the store can be named with --include";
    FILE_UNEXPLAINED = Error, "file-unexplained", "A file was added since the attestation, and no valid recovery or run accounts for it", "find out who wrote it";
    HISTORY_ROLLED_BACK = Error, "history-rolled-back", "The store has fewer events than were attested", "events were removed, or this is an older copy of the store";
    CLAIM_FALSE = Error, "claim-false", "The attested files do not support what the attestation claims", "the statement was edited, or is about other evidence; do not rely on it";
    SIGNATURE_MISSING = Error, "signature-missing", "An attestation has no signature beside it", "ask for the .sig file, or for an attestation made with --key";
    SIGNATURE_INVALID = Error, "signature-invalid", "A signature does not match the attestation, or its signer is not allowed", "get the statement and its signature again, as binary files, and check the signers' file";

    // Limits of the check
    STORE_RUNNING = Note, "store-running", "The store is still being written", "wait until the run has ended before you act on this";
    OUTSIDE_STORE = Note, "outside-store", "Some evidence is kept outside the store, and was not checked", "`attest --include` can cover such files";
    NOT_CHECKED = Note, "not-checked", "Something could not be checked with the files that were given", "supply --parents DIR to check it";
}
