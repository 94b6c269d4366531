//! The findings of a store's commands. `docs/findings.md` is generated from the catalogues.

use super::finding::catalogue;

const RESTORE: &str = "keep the store as it is, and compare the file with a copy that you trust";
const RECOVER: &str = "make sure that the process is gone, then run `attestor recover`";

catalogue! {
    // Files
    FILE_MISSING = Error, "file-missing", "A file that other evidence requires is not there", "restore the file from a copy of the store";
    FILE_MALFORMED = Error, "file-malformed", "A file is not the record that its name promises", RESTORE;
    FILE_CHANGED = Error, "file-changed", "A file does not have the digest that its name or another record gives it", RESTORE;
    FILE_UNEXPECTED = Error, "file-unexpected", "A folder of evidence holds a file that nothing accounts for", "find out who wrote it before you move it out of the store";
    FILE_IRREGULAR = Error, "file-irregular", "A symlink, FIFO, device or folder stands where a file belongs", "put the real file in its place; attestor neither follows nor opens this one";
    FILE_RESAVED = Error, "file-resaved", "Damaged files have CRLF line endings or a byte-order mark", "copy the store again in binary mode; in Git, mark it `-text` in .gitattributes";
    FILE_FOREIGN = Warning, "file-foreign", "The store's root holds something that is no part of the format", "it is not checked; keep other files beside the store";
    FILE_LITTER = Warning, "file-litter", "A file manager left a file", "it is no evidence, and can be deleted";
    FILE_TEMPORARY = Warning, "file-temporary", "A writer was stopped before it published a file", "attestor never removes it; once no writer runs, it can be moved out of the store";
    RECORD_MISMATCH = Error, "record-mismatch", "A record contradicts the plan, itself or another record", RESTORE;

    // History
    CHAIN_BROKEN = Error, "chain-broken", "An event does not name the digest of the one before it", "one of the two files was changed; compare both with a copy that you trust";
    EVENT_ILLEGAL = Error, "event-illegal", "An event breaks the state machine, or nothing grants it", RESTORE;
    EVENT_BACKDATED = Warning, "event-backdated", "An event is dated before the one that it follows", "the clock was set back, or the times were not written as things happened; do not rely on them";
    SLOT_UNFINISHED = Open, "slot-unfinished", "A slot was begun and is not done", "`attestor slots` gives its proof and the next step";

    // Money
    LEDGER_INVALID = Error, "ledger-invalid", "A ledger line cannot be read, or breaks the accounting rules", "the totals count only the lines that can be trusted; check the provider's invoice";
    LEDGER_LACKS_CALL = Error, "ledger-lacks-call", "A row, bank or terminal record shows a call that the ledger lacks", "the totals may be too low; check the provider's invoice";
    WITNESS_UNMATCHED = Error, "witness-unmatched", "This row, bank or terminal record is the one that a sealed ledger contradicts", RESTORE;
    LEDGER_REPEATED = Error, "ledger-repeated", "Two ledgers with calls are identical", "one is a copy, so the totals count its calls twice";
    CHARGE_UNMATCHED = Error, "charge-unmatched", "A call belongs to no row and to no interrupted attempt", "events or rows may have been removed; compare the store with a copy that you trust";
    SEAL_MISMATCH = Error, "seal-mismatch", "A seal's digest or totals are not those of its ledger", "the ledger or the seal was changed; compare both with a copy that you trust";
    ADMISSION_MISMATCH = Error, "admission-mismatch", "An admission is not what the anchor and the earlier ledgers give", RESTORE;
    PARENT_MISSING = Error, "parent-missing", "No file under `--parents` has a parent ledger's digest", "add the folder that holds the unchanged ledger with another --parents";
    LEDGER_UNSEALED = Open, "ledger-unsealed", "The last ledger has no seal", RECOVER;
    LEDGER_TORN = Open, "ledger-torn", "The last line of an unsealed ledger was cut short", "keep the file as it is; its whole lines are accounted, and a general recovery records the rest";
    LEDGER_OVERRUN = Open, "ledger-overrun", "A call cost more than its reservation", "check the prices; a general recovery puts the overrun on record";
    SEGMENT_UNOPENED = Open, "segment-unopened", "The last segment was admitted, and stopped before it could start a slot", RECOVER;
    SEAL_UNCONFIRMED = Warning, "seal-unconfirmed", "Neither a report nor a recovery says who wrote a seal", "the totals stand; a reviewer should know that the seal is vouched for by nobody";
    CALL_WITHOUT_SLOT = Warning, "call-without-slot", "A segment's ledger has a call that names no slot", "it could be any slot's, so no slot that this ledger is open for is proved unsent";

    // Rows, banks and segments
    ROW_INVALID = Error, "row-invalid", "A row contradicts the plan, its bank, its recovery or itself", RESTORE;
    ROW_OUTSIDE_DEADLINE = Error, "row-outside-deadline", "A row was collected outside the run's deadline", "the row is not part of the registered run; check the collector's clock";
    REPORT_MISMATCH = Error, "report-mismatch", "A segment's report and the history disagree", "events or a whole segment may have been removed; compare the store with a copy that you trust";
    DATABASE_REUSED = Error, "database-reused", "A segment ran on a scratch database that was used before", "its rows may have seen earlier state; have them reviewed";
    PROTOCOL_MISMATCH = Error, "protocol-mismatch", "A segment ran under a protocol that nothing admits", RESTORE;
    ROW_UNREPORTED = Open, "row-unreported", "A finished row is in no report", RECOVER;
    BANK_TORN = Open, "bank-torn", "A finished bank was cut short, and its pending file survives", "keep both files; a general recovery puts them on record";
    SEGMENT_TROUBLE = Warning, "segment-trouble", "A segment recorded that it could not seal or clean up", "the record grants nothing; read it for the cause";

    // Recoveries
    RECOVERY_INVALID = Error, "recovery-invalid", "A recovery is not what the evidence of its time gives", RESTORE;
    RECOVERY_INTERRUPTED = Open, "recovery-interrupted", "A recovery was stopped part of the way", "run the same `attestor recover` again";
    COLLECTOR_CANNOT_REOPEN = Warning, "collector-cannot-reopen", "A reference store has a general recovery", "the books are closed; further slots need a collector that knows the general format";
    DEADLINE_PASSED = Warning, "deadline-passed", "The run's deadline has passed", "a recovery does not extend it";
    SUCCESSOR_IGNORED = Warning, "successor-ignored", "A repeated recovery was given another successor", "the recorded successor stands";

    PARENTS_UNCHECKED = Warning, "parents-unchecked", "A recovery was asked for without the store's parent ledgers", "supply --parents DIR, so that they are checked before the recovery binds the store";
    WORDS_DIFFER = Warning, "words-differ", "The owner's words are not those that the reference collector accepts", "that collector will refuse this recovery, which can be made only once; use the words in formation-repair/owner.json";
    RECOVERY_STANDS = Warning, "recovery-stands", "A recovery in the reference format is on record, with other inputs", "its owner's file, assessment and successor stand, and cannot be replaced";

    // Settlements
    SETTLEMENT_INVALID = Error, "settlement-invalid", "A settlement is not what the ledgers and its own evidence give", RESTORE;
    SETTLEMENT_REFUSED = Error, "settlement-refused", "A hold cannot be settled as asked", "`attestor reconcile` lists the held calls, with their ledgers and times";
    HOLDS_UNPROVED = Warning, "holds-unproved", "A usage report leaves some holds as they were", "settle them by another report, or by hand";
    REPORT_MAY_LAG = Warning, "report-may-lag", "A usage report may not show the latest calls yet", "a call that it has not counted yet is taken for free; fetch one an hour after the last call, and if it shows more, settle the calls by hand with --replace";
    REPORT_OF_OTHER_UPSTREAM = Warning, "report-of-other-upstream", "The settled calls were not sent to the provider whose report it is", "the report proves something only if that upstream passes its calls on to this account";
    COST_ABOVE_HOLD = Warning, "cost-above-hold", "A call was settled at more than was held for it", "check the amount; if it is right, the prices or limits in the config are too low";

    // Refusals
    STORE_BUSY = Error, "store-busy", "A writer holds the store's lock", "wait for it to end, or stop it, and try again";
    STORE_DAMAGED = Error, "store-damaged", "Nothing is added to a damaged store", "`attestor verify` lists every fault";
    DECISION_NEEDED = Error, "decision-needed", "A recovery lacks an input that its format needs", "supply what is named";
    DECISION_INVALID = Error, "decision-invalid", "The owner's decision asks for something that a recovery cannot do", "ask the owner for a corrected decision";
    DECISION_CONSUMED = Error, "decision-consumed", "The decision was used, and the store needs a recovery again", "a new incident needs a new decision";
    ASSESSMENT_REFUSED = Error, "assessment-refused", "The evidence contradicts the assessment, or a claim that is needed is missing", "`attestor assess` drafts what the evidence shows; if a higher count of your own is right, evidence is missing";
    NEEDS_GENERAL = Error, "needs-general", "The incident does not fit the reference format", "the general format closes the books, but the reference collector cannot reopen the store after it";
    STRAY_BLOCKS = Error, "stray-blocks", "A stray file would stop the reference collector", "move the file out of the store, then run this again";
    RECOVERY_UNFINISHED = Error, "recovery-unfinished", "Another recovery must be finished first", "finish it, then make the new decision";

    // Attestations
    ATTESTED_CHANGED = Error, "attested-changed", "A file does not have its attested digests", RESTORE;
    ATTESTED_MISSING = Error, "attested-missing", "An attested file is gone", "restore it; a file from outside the store can be named with --include";
    FILE_UNEXPLAINED = Error, "file-unexplained", "A file was added since the attestation, by no valid recovery or segment", "find out who wrote it";
    HISTORY_ROLLED_BACK = Error, "history-rolled-back", "The history is shorter than the attested one", "events were removed, or this is an older copy of the store";
    CLAIM_FALSE = Error, "claim-false", "The attested files do not give what the attestation claims", "the statement was edited, or is about other evidence; do not rely on it";
    SIGNATURE_MISSING = Error, "signature-missing", "An attestation has no signature beside it", "ask for the .sig file, or for an attestation made with --key";
    SIGNATURE_INVALID = Error, "signature-invalid", "A signature does not fit the attestation's bytes, or is by no allowed signer", "get the statement and its signature again, as binary files, and check the signers' file";

    // Limits of the check
    STORE_RUNNING = Note, "store-running", "A writer holds the store, so this is a moving picture", "act on nothing here until the writer has ended";
    OUTSIDE_STORE = Note, "outside-store", "The store holds only digests or names of some evidence", "`attest --include` can bind such files";
    NOT_CHECKED = Note, "not-checked", "Something lies outside what was supplied", "supply --parents DIR to check it";
}
