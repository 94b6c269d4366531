//! Keeps the manual true: its reference pages are generated.
//! `UPDATE_DOCS=1 cargo test docs` rewrites the generated files.

use std::fmt::Write as _;
use std::fs;

use crate::common::{Sandbox, project};

#[track_caller]
fn assert_current(path: &str, text: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(project(path), text).unwrap();
    }
    assert!(
        fs::read_to_string(project(path)).is_ok_and(|stored| stored == text),
        "{path} is stale: run UPDATE_DOCS=1 cargo test docs"
    );
}

/// The page as it is written by hand, down to the line below which it is generated.
fn preamble(path: &str) -> String {
    const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test docs -->\n";
    format!("{}{MARK}", fs::read_to_string(project(path)).unwrap().split_once(MARK).unwrap().0)
}

fn describe(sandbox: &Sandbox, command: &str, page: &mut String) {
    let help = sandbox.run(&format!("{command} --help")).exits(0).stdout;
    let help: Vec<_> = help.lines().map(str::trim_end).collect();
    writeln!(page, "\n## attestor{command}\n\n```text\n{}\n```", help.join("\n")).unwrap();
    let after_heading = help.iter().skip_while(|line| **line != "Commands:");
    let listed = after_heading.take_while(|line| **line != "Options:");
    let names = listed
        .filter(|line| line.starts_with("  ") && !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    names
        .filter(|name| *name != "help")
        .for_each(|name| describe(sandbox, &format!("{command} {name}"), page));
}

#[test]
fn the_command_reference_is_the_help() {
    let mut page = preamble("docs/commands.md");
    describe(&Sandbox::empty(), "", &mut page);
    assert_current("docs/commands.md", &page);
}

#[test]
fn every_finding_code_is_listed() {
    let (mut page, report) = (preamble("docs/findings.md"), Sandbox::empty().json("codes", 0));
    for area in report["codes"].as_array().unwrap().chunk_by(|a, b| a["area"] == b["area"]) {
        writeln!(
            page,
            "\n## {}\n\n| Code | Severity | Meaning | What to do |\n|---|---|---|---|",
            area[0]["area"].as_str().unwrap()
        )
        .unwrap();
        for code in area {
            let [code, severity, meaning, hint] =
                ["code", "severity", "meaning", "hint"].map(|key| code[key].as_str().unwrap());
            writeln!(page, "| `{code}` | {severity} | {meaning} | {hint} |").unwrap();
        }
    }
    assert_current("docs/findings.md", &page);
}

#[test]
fn the_schemas_are_those_of_the_types() {
    let sandbox = Sandbox::empty();
    let names = sandbox.run("schema").stdout;
    for name in names.lines() {
        assert_current(
            &format!("docs/schemas/{name}.json"),
            &sandbox.run(&format!("schema {name}")).exits(0).stdout,
        );
    }
    assert_eq!(fs::read_dir(project("docs/schemas")).unwrap().count(), names.lines().count());
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
    };
    let pages = fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md"));
    for page in pages.chain(["README.md", "CHANGELOG.md"].map(project)) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            let is_there = target.exists()
                && (heading.is_empty() || fs::read_to_string(&target).is_ok_and(has_heading));
            assert!(is_there, "{} links to {link}", page.display());
        }
    }
}
