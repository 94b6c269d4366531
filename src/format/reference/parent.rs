//! What a reference store says about the run that it continues.

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Time, version};
use crate::format::event::ErrorClass;
use crate::format::slot::SlotKey;

version!(ImportVersion = "recall-parent-import@1");

#[derive(Clone, Serialize, Deserialize)]
pub struct ParentImport {
    pub version: ImportVersion,
    pub plan_sha256: Digest,
    pub parent_archive_sha256: Digest,
    pub measurement_identity_sha256: Digest,
    pub parent_files: usize,
    pub original_rows: usize,
    pub selected_rows: usize,
    pub rows: Vec<ImportedRow>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ImportedRow {
    pub slot: SlotKey,
    pub raw_sha256: Digest,
    pub parent_file: String,
    pub parent_file_sha256: Digest,
    pub line_index: usize,
}

version!(ApprovalVersion = "recall-parent-preparation-approval@1");

/// The owner's approval to treat the parent's last preparation as cancelled.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub version: ApprovalVersion,
    pub scenario_id: String,
    pub parent_archive_sha256: Digest,
    pub pending_bank_sha256: Digest,
    pub ledger_file: String,
    pub ledger_sha256: Digest,
    pub call_index: u32,
    pub error_class: ErrorClass,
    pub finished_at: Time,
    pub diagnostic_sha256: Digest,
    pub owner_authorization_sha256: Digest,
    pub assessment: String,
    pub linkage: String,
}
