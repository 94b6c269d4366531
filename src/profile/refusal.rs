//! A request that was turned down. Nothing was written.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::{Finding, named};

named! {
    Ground {
        /// `import`: a line is damaged, or contradicts another.
        BadExport = "bad_export",
        Forbidden = "forbidden",
        NotFound = "not_found",
        AlreadyDecided = "already_decided",
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ProfileRefusal {
    pub error: Ground,
    pub findings: Vec<Finding>,
}
