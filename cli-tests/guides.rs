//! Follows the guides: runs their commands, and compares the output with what they show.
//!
//! An `sh` block has only commands. In a `console` block, commands start with `$ `, the other lines
//! are output, and `...` stands for lines that are left out. `bash` and `shell-session` are the same,
//! for commands that need other programs. A command that should not exit 0 says so: `# exits 3`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{Sandbox, project};

const OWN: &[&str] = &["sh", "console"];
const WITH_OTHER_PROGRAMS: &[&str] = &["sh", "console", "bash", "shell-session"];
/// Printed before each command, to tell their outputs apart.
const MARK: &str = "\u{1e}";

fn blocks(guide: &str, languages: &[&str]) -> Vec<String> {
    let text = fs::read_to_string(project(guide)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let chosen = fenced.filter(|(language, _)| languages.contains(language));
    chosen.map(|(_, code)| code.replace("\\\n", "")).collect()
}

/// Whether `shown` is an excerpt of `output`.
fn is_excerpt(shown: &str, output: &str) -> bool {
    let pattern =
        shown.lines().map(|line| if line == "..." { "*".into() } else { format!("{line}\n") });
    wildmatch::WildMatchPattern::<'*', '\0'>::new(&pattern.collect::<String>()).matches(output)
}

/// Asserts that one of the guide's `text` blocks is an excerpt of this output.
#[track_caller]
pub fn assert_shown(guide: &str, output: &str) {
    let shows = |block: &String| is_excerpt(&format!("...\n{block}..."), output);
    assert!(blocks(guide, &["text"]).iter().any(shows), "{guide} does not show:\n{output}");
}

/// Each command, and the output that the guide shows for it, if any.
fn steps(guide: &str, languages: &[&str]) -> Vec<(String, String)> {
    let mut steps = Vec::<(String, String)>::new();
    for block in blocks(guide, languages) {
        for line in block.lines() {
            match (line.strip_prefix("$ "), steps.last_mut()) {
                (None, Some((_, shown))) if block.starts_with("$ ") => {
                    *shown += &format!("{line}\n")
                }
                (command, _) => steps.push((command.unwrap_or(line).into(), String::new())),
            }
        }
    }
    steps
}

/// Runs the commands in one shell.
fn follow(sandbox: &Sandbox, guide: &str, languages: &[&str]) {
    let steps = steps(guide, languages);
    assert!(
        steps.iter().any(|(command, _)| command.contains("attestor ")),
        "{guide} has no commands"
    );
    let checked = |(line, _): &(String, String)| match line.split_once("# exits ") {
        Some((command, code)) => {
            format!("printf {MARK}; code=0; {command} || code=$?; test $code = {code}\n")
        }
        None => format!("printf {MARK}; {line}\n"),
    };
    let binary = Path::new(env!("CARGO_BIN_EXE_attestor")).parent().unwrap();
    let output = Command::new("sh")
        .args(["-exc", &steps.iter().map(checked).collect::<String>()])
        .env("PATH", format!("{}:{}", binary.display(), std::env::var("PATH").unwrap()))
        .env("XDG_DATA_HOME", "data")
        .env("NO_COLOR", "1")
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{guide}:\n{}", String::from_utf8_lossy(&output.stderr));
    let outputs = String::from_utf8(output.stdout).unwrap();
    for ((command, shown), output) in steps.iter().zip(outputs.split(MARK).skip(1)) {
        assert!(
            shown.is_empty() || is_excerpt(shown, output),
            "{guide}: `{command}` now prints:\n{output}"
        );
    }
}

#[test]
fn an_excerpt_must_have_the_real_lines_in_order() {
    assert!(is_excerpt("a\n...\nd\n", "a\nb\nc\nd\n"));
    for shown in ["a\nd\n", "a\n...\ne\n", "...\nd\n...\na\n", "a\n"] {
        assert!(!is_excerpt(shown, "a\nb\nc\nd\n"), "{shown}");
    }
}

#[test]
fn the_readme_shows_what_the_demo_prints_and_the_demo_is_short() {
    let demo = Sandbox::empty().run("demo").exits(0).stdout;
    assert_shown("README.md", &demo);
    assert!(demo.lines().count() <= 70 && demo.lines().all(|line| line.len() <= 100), "{demo}");
    let lines_with = |text: &str| demo.lines().filter(|line| line.contains(text)).count();
    assert_eq!(
        ["provider-costs.jsonl", "may run again", "missing"].map(lines_with),
        [8, 2, 5],
        "{demo}"
    );
}

#[test]
fn the_guides_to_stores_can_be_followed() {
    for guide in ["recovering", "reference-collector", "settling"] {
        follow(&Sandbox::empty(), &format!("docs/{guide}.md"), OWN);
    }
}

#[test]
fn the_guide_to_inspect_can_be_followed() {
    follow(&crate::real_inspect::killed_run(), "docs/inspect.md", OWN);
}

#[test]
fn each_example_query_finds_something() {
    let sandbox = Sandbox::empty();
    follow(&sandbox, "docs/exports.md", OWN);
    let db = rusqlite::Connection::open(sandbox.path("run.sqlite")).unwrap();
    for query in blocks("docs/exports.md", &["sql"]) {
        assert!(db.prepare(&query).unwrap().exists([]).unwrap(), "{query}");
    }
}

#[test]
#[ignore = "needs sqlite3"]
fn the_guide_to_sql_can_be_followed_with_sqlite() {
    follow(&Sandbox::empty(), "docs/exports.md", WITH_OTHER_PROGRAMS);
}
