//! The harnesses whose behaviour after a crash is known. It is pure.

use std::collections::BTreeMap;

use crate::base::{Digest, label};
use crate::format::Resumption;
use crate::rules::{CommandLine, Restart};

const PROGRAM_CHARS_MAX: usize = 32;

struct Harness {
    /// Its program, or the module after `python -m`. Its jobs are named for the first.
    names: &'static [&'static str],
    /// The first argument with which it starts afresh, if it has subcommands.
    afresh: Option<&'static str>,
    /// The subcommands and options with which it carries on its own line's work.
    carries_on: &'static [&'static str],
    /// Those with which it carries on another line's.
    resumes: &'static [&'static str],
    /// The options that change only its pace or its display: those that take a value, and those that do not.
    paces: &'static [&'static str],
    displays: &'static [&'static str],
    /// An exit status beside 0 by which it means that it ran to the end, unless it has one of these options.
    end_status: Option<(i32, &'static [&'static str])>,
}

const HARNESSES: [Harness; 4] = [
    Harness {
        names: &["inspect", "inspect_ai"],
        afresh: Some("eval"),
        carries_on: &["eval-set"],
        resumes: &["eval-retry"],
        paces: &[
            "--display",
            "--log-level",
            "--max-connections",
            "--max-retries",
            "--max-samples",
            "--max-sandboxes",
            "--max-subprocesses",
            "--max-tasks",
            "--timeout",
        ],
        displays: &[],
        end_status: None,
    },
    Harness {
        names: &["promptfoo", "pf"],
        afresh: Some("eval"),
        carries_on: &[],
        resumes: &[
            "retry",
            "--resume",
            "--retry-errors",
            "--filter-failing",
            "--filter-failing-only",
            "--filter-errors-only",
        ],
        paces: &["-j", "--max-concurrency", "--delay"],
        displays: &["--verbose", "--no-progress-bar", "--no-table"],
        end_status: Some((100, &[])),
    },
    Harness {
        names: &["lm_eval", "lm-eval"],
        afresh: None,
        carries_on: &["--use_cache", "-c"],
        resumes: &[],
        paces: &[],
        displays: &[],
        end_status: None,
    },
    Harness {
        names: &["pytest"],
        afresh: None,
        carries_on: &[],
        resumes: &["--lf", "--last-failed", "--sw", "--stepwise", "--sw-skip", "--stepwise-skip"],
        paces: &["-n", "--tb"],
        displays: &["-v", "-q", "-s", "-x"],
        end_status: Some((
            1,
            &[
                "-x",
                "--exitfirst",
                "--maxfail",
                "--sw",
                "--stepwise",
                "--sw-skip",
                "--stepwise-skip",
            ],
        )),
    },
];

/// Those of the ways to resume that try only what has failed.
const FAILURES_ONLY: [&str; 7] = [
    "retry",
    "--retry-errors",
    "--filter-failing",
    "--filter-failing-only",
    "--filter-errors-only",
    "--lf",
    "--last-failed",
];

/// The variables that empty a harness's own cache, each with its value. `None` stands for an empty folder. A
/// script may start any harness, so all are set.
pub const EMPTY_CACHES: [(&str, Option<&str>); 3] = [
    ("INSPECT_CACHE_DIR", None),
    ("DSPY_CACHEDIR", None),
    ("PROMPTFOO_CACHE_ENABLED", Some("false")),
];
/// promptfoo takes its status for a failed assertion from this, if it is set.
const PROMPTFOO_STATUS: &str = "PROMPTFOO_FAILED_TEST_EXIT_CODE";

/// Programs that start another, each with the word that follows it when it does.
const LAUNCHERS: [(&str, Option<&str>); 8] = [
    ("uv", Some("run")),
    ("uvx", None),
    ("poetry", Some("run")),
    ("pipenv", Some("run")),
    ("npx", None),
    ("pnpm", Some("exec")),
    ("bunx", None),
    ("python", Some("-m")),
];
/// Their options whose value could be taken for the program.
const VALUED_OPTIONS: [&str; 10] = [
    "--directory",
    "--env-file",
    "--extra",
    "--from",
    "--group",
    "--package",
    "--project",
    "--python",
    "--with",
    "-p",
];

/// `/usr/bin/python3.12` is `python`, and `promptfoo@latest` is `promptfoo`.
fn program_name(word: &str) -> &str {
    let name = word.rsplit('/').next().and_then(|name| name.split('@').next()).unwrap_or(word);
    if name.starts_with("python") { "python" } else { name }
}

/// The words from the program on that the launchers at their start come to.
fn launched(mut words: &[String]) -> Option<&[String]> {
    while let Some((_, verb)) =
        LAUNCHERS.iter().find(|(name, _)| words.first().is_some_and(|it| program_name(it) == *name))
    {
        let mut verb = *verb;
        words = &words[1..];
        while let Some(word) = words.first().filter(|word| verb.is_some() || word.starts_with('-'))
        {
            if verb == Some(word) {
                verb = None;
            } else if !word.starts_with('-') {
                return None;
            }
            words = words.get(1 + usize::from(VALUED_OPTIONS.contains(&word.as_str()))..)?;
        }
    }
    Some(words)
}

/// The harness that a line runs, and its arguments.
fn recognise(words: &[String]) -> Option<(&'static Harness, &[String])> {
    let (program, arguments) = launched(words)?.split_first()?;
    Some((HARNESSES.iter().find(|it| it.names.contains(&program_name(program)))?, arguments))
}

impl Harness {
    /// The options among the arguments, without their values. `-xvs` is three, if each is one for display.
    fn options(&self, arguments: &[String]) -> Vec<String> {
        let options = arguments.iter().filter(|word| word.starts_with('-'));
        let spread = |word: &String| {
            self.display_options(word)
                .unwrap_or_else(|| word.split('=').take(1).map(String::from).collect())
        };
        options.flat_map(spread).collect()
    }

    /// `None` unless the word is nothing but options for display.
    fn display_options(&self, word: &str) -> Option<Vec<String>> {
        let options: Vec<_> = match word.strip_prefix('-').filter(|it| !it.is_empty())? {
            long if long.starts_with('-') => vec![word.to_owned()],
            letters => letters.chars().map(|letter| format!("-{letter}")).collect(),
        };
        options.iter().all(|it| self.displays.contains(&it.as_str())).then_some(options)
    }

    fn restart(&self, arguments: &[String]) -> Restart {
        let subcommand = arguments.first().map(String::as_str);
        let options = self.options(arguments);
        let has_any = |wanted: &[&str]| {
            options.iter().map(String::as_str).chain(subcommand).any(|word| wanted.contains(&word))
        };
        match self.afresh {
            _ if has_any(&["--help", "-h"]) => Restart::Unknown,
            _ if has_any(self.resumes) => Restart::Resumes,
            _ if has_any(self.carries_on) => Restart::CarriesOn,
            afresh if afresh.is_none() || afresh == subcommand => Restart::Afresh,
            _ => Restart::Unknown,
        }
    }

    fn resumption(&self, arguments: &[String]) -> Option<Resumption> {
        let mut words = self.options(arguments).into_iter().chain(arguments.first().cloned());
        let is_failures_only = words.any(|word| FAILURES_ONLY.contains(&word.as_str()));
        let resumption = if is_failures_only { Resumption::Failures } else { Resumption::Rest };
        (self.restart(arguments) == Restart::Resumes).then_some(resumption)
    }

    /// The arguments that can change its result.
    fn without_pace<'a>(&self, arguments: &'a [String]) -> Vec<&'a str> {
        let (mut kept, mut words) = (Vec::new(), arguments.iter().map(String::as_str));
        while let Some(word) = words.next() {
            let has_its_value = |option: &&str| {
                let rest = word.strip_prefix(option);
                rest.is_some_and(|rest| rest.starts_with('=') || !option.starts_with("--"))
            };
            if self.paces.contains(&word) {
                words.next();
            } else if !self.paces.iter().any(has_its_value) && self.display_options(word).is_none()
            {
                kept.push(word);
            }
        }
        kept
    }
}

/// How many tasks an `inspect eval` line has at least: those that follow `eval`, for each model. `read` gives a
/// file's text.
pub fn least_inspect_tasks(
    words: &[String],
    read: impl Fn(&str) -> Option<String>,
) -> Option<usize> {
    let (_, arguments) = recognise(words).filter(|(harness, _)| harness.names[0] == "inspect")?;
    let (_, arguments) = arguments.split_first().filter(|(verb, _)| *verb == "eval")?;
    let tasks_in = |name: &String| {
        let text = Some(name).filter(|it| it.ends_with(".py")).and_then(|it| read(it));
        let is_task = |line: &&str| line.trim_end() == "@task" || line.starts_with("@task(");
        text.map_or(1, |text| text.lines().filter(is_task).count().max(1))
    };
    let tasks: usize = arguments.iter().take_while(|it| !it.starts_with('-')).map(tasks_in).sum();
    let mut parts = arguments.iter().flat_map(|word| word.splitn(2, '='));
    let models = parts.find(|it| *it == "--model").and_then(|_| parts.next());
    Some(tasks * models.map_or(1, |names| names.split(',').count())).filter(|count| *count > 1)
}

/// `whole_sha256` is the digest of all the words, and `files` are those that the line names.
pub fn command_line(
    words: &[String],
    whole_sha256: Digest,
    files: BTreeMap<String, Digest>,
) -> CommandLine {
    let Some((harness, arguments)) = recognise(words) else {
        let program = program_name(words.first().map_or("", String::as_str));
        let plain = program.chars().filter(|it| it.is_ascii_alphanumeric() || "._".contains(*it));
        let program =
            Some(plain.take(PROGRAM_CHARS_MAX).collect::<String>()).filter(|it| !it.is_empty());
        return CommandLine::of_unknown(program.unwrap_or("job".into()), whole_sha256, files);
    };
    let start = words[..words.len() - arguments.len()].iter().map(String::as_str);
    let counted: Vec<_> = start.chain(harness.without_pace(arguments)).collect();
    CommandLine {
        whole_sha256,
        sha256: Digest::of(counted.join("\0")),
        program: harness.names[0].into(),
        harness: Some(label(harness.names[0])),
        restart: harness.restart(arguments),
        resumes: harness.resumption(arguments),
        least_tasks: None,
        files,
    }
}

/// The exit status beside 0 by which the command means that it ran to the end, if it has one.
pub fn end_status(words: &[String], variable: impl Fn(&str) -> Option<String>) -> Option<i32> {
    let (harness, arguments) = recognise(words)?;
    let (status, stops_early) = harness.end_status?;
    if harness.options(arguments).iter().any(|option| stops_early.contains(&option.as_str())) {
        return None;
    }
    // promptfoo exits 1 when it fails itself, so that status shows nothing.
    match variable(PROMPTFOO_STATUS).filter(|_| harness.names[0] == "promptfoo") {
        Some(chosen) => chosen.parse().ok().filter(|status| *status != 1),
        None => Some(status),
    }
}

/// harbor installs its agents in containers, but for those that it drives from outside.
pub fn calls_from_containers(words: &[String]) -> bool {
    const STARTS: [&str; 3] = ["run", "start", "resume"];
    const AGENTS_OUTSIDE: [&str; 3] = ["terminus", "oracle", "nop"];
    let Some((program, arguments)) = launched(words).and_then(<[_]>::split_first) else {
        return false;
    };
    let arguments: Vec<_> = arguments.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let agent = arguments.windows(2).find(|pair| ["-a", "--agent"].contains(&pair[0]));
    program_name(program) == "harbor"
        && arguments.iter().take(2).any(|word| STARTS.contains(word))
        && !agent.is_some_and(|pair| AGENTS_OUTSIDE.iter().any(|it| pair[1].starts_with(it)))
}

#[cfg(test)]
mod tests {
    use Restart::*;

    use super::*;

    fn line(text: &str) -> CommandLine {
        command_line(&shlex::split(text).unwrap(), Digest::of(text), BTreeMap::new())
    }

    #[test]
    fn a_harness_is_known_through_its_launchers_and_nothing_else_is() {
        for (text, expected) in [
            ("inspect eval task.py", Afresh),
            (".venv/bin/inspect eval-set task.py", CarriesOn),
            ("uv run --python 3.12 --frozen inspect eval-retry log.eval", Resumes),
            ("poetry run python3.11 -u -m lm_eval --tasks a", Afresh),
            ("lm-eval --use_cache=db", CarriesOn),
            ("npx -y promptfoo@latest eval", Afresh),
            ("pf eval --resume", Resumes),
            ("pytest --lf", Resumes),
            ("inspect score log.eval", Unknown),
            ("uv run --with pytest mine.py", Unknown),
            ("python mine.py -m pytest", Unknown),
            ("python mine.py inspect eval", Unknown),
            ("sh -c 'inspect eval task.py'", Unknown),
            ("uv run", Unknown),
        ] {
            assert_eq!(line(text).restart, expected, "{text}");
        }
    }

    #[test]
    fn only_a_known_harnesss_pace_and_display_leave_its_line_the_same() {
        for (plain, added, is_same) in [
            ("inspect eval t.py", "--max-connections 2 --timeout=9", true),
            ("inspect eval t.py", "--log-dir a", false),
            ("inspect eval t.py", "--timeout-per-thing=9", false),
            ("promptfoo eval", "-j4 --no-table", true),
            ("pytest evals", "-xvv -n auto --tb=short", true),
            ("pytest evals", "-vk slow", false),
            ("python mine.py", "--max-connections 2", false),
        ] {
            assert_eq!(
                line(plain).sha256 == line(&format!("{plain} {added}")).sha256,
                is_same,
                "{added}"
            );
        }
    }

    #[test]
    fn a_status_means_the_end_only_if_the_harness_cannot_have_stopped_early() {
        for (text, chosen, expected) in [
            ("pytest", "7", Some(1)),
            ("pytest -qx", "", None),
            ("pytest --maxfail=3", "", None),
            ("promptfoo eval", "", Some(100)),
            ("promptfoo eval", "7", Some(7)),
            ("promptfoo eval", "1", None),
        ] {
            let variable = |_: &str| Some(chosen.to_owned()).filter(|it| !it.is_empty());
            assert_eq!(end_status(&shlex::split(text).unwrap(), variable), expected, "{text}");
        }
    }
}
