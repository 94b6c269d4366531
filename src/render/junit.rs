//! A verification as JUnit XML: one test case for the verdict, and one for each gate.

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::text::plain;
use super::verification;
use crate::base::{Severity, place};
use crate::report::Verification;
use crate::run::Verdict;

fn case(name: &str, trouble: Option<NonSuccessKind>, message: &str, details: &str) -> TestCase {
    let mut status = trouble.map_or_else(TestCaseStatus::success, TestCaseStatus::non_success);
    status.set_message(plain(message)).set_description(details);
    let mut case = TestCase::new(name, status);
    case.set_classname("attestor");
    case
}

pub fn document(report: &Verification) -> Result<String> {
    // An error is JUnit's word for a check that reached no conclusion.
    let trouble = match report.verdict {
        Verdict::Sound => None,
        Verdict::Damaged => Some(NonSuccessKind::Failure),
        Verdict::Open | Verdict::Running => Some(NonSuccessKind::Error),
    };
    let mut details = String::new();
    for finding in report.findings.iter().filter(|finding| finding.severity <= Severity::Open) {
        let place = place(finding.path.as_deref().unwrap_or_default(), finding.line);
        details += &plain(&format!("[{}] {place}: {}", finding.code, finding.message));
        details.push('\n');
    }
    let mut suite = TestSuite::new("verify");
    suite.add_test_case(case("verdict", trouble, &verification::verdict(report), &details));
    for gate in &report.gates {
        let name = gate.name.trim_start_matches('-');
        let trouble = (!gate.passed).then_some(NonSuccessKind::Failure);
        suite.add_test_case(case(name, trouble, &gate.detail, &plain(&gate.detail)));
    }
    let mut document = Report::new("attestor");
    document.add_test_suite(suite);
    // Jenkins's schema allows this attribute on a suite, and not on the root, which comes first.
    Ok(document.to_string()?.replacen(r#" skipped="0""#, "", 1))
}
