//! Checks that the tests make the binary print every finding in its catalogue.
//!
//! When `ATTESTOR_TEST_FINDINGS` names a file, each transcript adds the codes of its findings to
//! that file. The last test here reads it, and so must run after all the others:
//!
//! ```sh
//! export ATTESTOR_TEST_FINDINGS=$(mktemp)
//! cargo test && cargo test --test cli findings -- --ignored
//! ```

use std::fs;
use std::io::Write;

use serde_json::Value;

use crate::common::{Sandbox, column};

const VARIABLE: &str = "ATTESTOR_TEST_FINDINGS";

/// Adds the codes of the findings in a command's output to the file, if one is named.
pub fn note_printed_codes(output: &str) {
    let Some(path) = std::env::var_os(VARIABLE) else { return };
    let lines: String = printed_codes(output).into_iter().map(|code| code + "\n").collect();
    // Tests run in parallel. One write in append mode keeps their lines apart.
    let mut file = fs::File::options().create(true).append(true).open(path).unwrap();
    file.write_all(lines.as_bytes()).unwrap();
}

/// A code counts only where it labels a finding: in a JSON report's `findings`, or in a line of
/// text that starts like `error [file-missing]`.
fn printed_codes(output: &str) -> Vec<String> {
    if let Ok(report) = serde_json::from_str::<Value>(output) {
        return report.get("findings").map_or(Vec::new(), |findings| column(findings, "code"));
    }
    let code = |line: &str| {
        let (severity, rest) =
            line.trim_start_matches("attestor:").trim_start().split_once(" [")?;
        let (code, _) = rest.split_once(']')?;
        ["error", "open", "warning", "note"].contains(&severity).then(|| code.to_owned())
    };
    output.lines().filter_map(code).collect()
}

#[test]
fn a_finding_counts_as_text_or_as_json_and_a_listing_of_codes_does_not() {
    let sandbox = crate::incident::recovered();
    sandbox.remove("store/results/*");
    for option in ["", "--json"] {
        let damaged = sandbox.run(&format!("verify store {option}")).exits(1);
        assert_eq!(printed_codes(&damaged.stdout)[0], "file-missing");
        let catalogue = sandbox.run(&format!("codes {option}")).says("file-missing");
        assert_eq!(printed_codes(&catalogue.stdout), [""; 0]);
    }
}

#[test]
#[ignore = "reads what a run of the other tests noted in $ATTESTOR_TEST_FINDINGS"]
fn every_code_in_the_catalogue_was_printed_in_some_test() {
    let path = std::env::var_os(VARIABLE).expect("set ATTESTOR_TEST_FINDINGS for both runs");
    let noted = fs::read_to_string(path).expect("run the other tests first");
    let mut missing = column(&Sandbox::empty().json("codes", 0)["codes"], "code");
    missing.retain(|code| !noted.lines().any(|line| line == code));
    assert!(missing.is_empty(), "no test made the binary print {}", missing.join(", "));
}
