//! A verification as JUnit XML: one test case for the verdict, and one for each gate.

use quick_xml::escape::escape;

use super::text::plain;
use super::verification;
use crate::base::{Severity, place};
use crate::report::{Verdict, Verification};

const FAILURE: &str = "failure";
/// JUnit's word for a check that reached no conclusion.
const ERROR: &str = "error";

struct Case<'a> {
    name: &'a str,
    /// The element that says that it did not pass.
    trouble: Option<&'static str>,
    message: String,
    details: String,
}

impl Case<'_> {
    fn xml(&self) -> String {
        let (message, details) = (escape(plain(&self.message)), escape(&self.details));
        let start = format!(r#"<testcase name="{}" classname="attestor""#, escape(self.name));
        match self.trouble {
            Some(kind) => format!(
                "        {start}>\n            <{kind} message=\"{message}\">{details}</{kind}>\n        </testcase>\n"
            ),
            None => format!("        {start}/>\n"),
        }
    }
}

pub fn document(report: &Verification) -> String {
    let trouble = match report.verdict {
        Verdict::Sound => None,
        Verdict::Damaged => Some(FAILURE),
        Verdict::Open | Verdict::Running => Some(ERROR),
    };
    let mut details = String::new();
    for finding in report.findings.iter().filter(|finding| finding.severity <= Severity::Open) {
        let place = place(finding.path.as_deref().unwrap_or_default(), finding.line);
        details += &plain(&format!("[{}] {place}: {}", finding.code, finding.message));
        details.push('\n');
    }
    let mut cases =
        vec![Case { name: "verdict", trouble, message: verification::verdict(report), details }];
    cases.extend(report.gates.iter().map(|gate| Case {
        name: gate.name.trim_start_matches('-'),
        trouble: (!gate.passed).then_some(FAILURE),
        message: gate.detail.clone(),
        details: plain(&gate.detail),
    }));
    suite(&cases)
}

/// For a check that could not be made, for this reason.
pub fn unchecked(why: &str) -> String {
    let message = format!("The evidence could not be checked: {why}");
    suite(&[Case { name: "verdict", trouble: Some(FAILURE), details: plain(&message), message }])
}

fn suite(cases: &[Case]) -> String {
    let counted = |kind| cases.iter().filter(|case| case.trouble == Some(kind)).count();
    let (tests, failures, errors) = (cases.len(), counted(FAILURE), counted(ERROR));
    let cases: String = cases.iter().map(Case::xml).collect();
    // Jenkins's schema allows `skipped` on a suite, and not on the root.
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="attestor" tests="{tests}" failures="{failures}" errors="{errors}">
    <testsuite name="verify" tests="{tests}" skipped="0" errors="{errors}" failures="{failures}">
{cases}    </testsuite>
</testsuites>
"#
    )
}
