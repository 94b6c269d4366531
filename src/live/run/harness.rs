//! The harnesses whose behaviour after a crash is known. It is pure.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// It asks everything again, and should get its old replies.
    Afresh,
    /// It skips what it has done. It may ask for epoch 2 with the very request of epoch 1, so an old reply
    /// would be a sample counted twice.
    CarriesOn,
}

struct Harness {
    /// Its program, or the module after `python -m`.
    names: &'static [&'static str],
    /// The first argument with which it starts afresh, if it has subcommands.
    afresh: Option<&'static str>,
    /// The subcommands and options with which it carries on.
    carries_on: &'static [&'static str],
    /// An exit status beside 0 by which it means that it ran to the end.
    end_status: Option<i32>,
    /// A variable with which its own cache is empty, and its value. `None` stands for an empty folder.
    empty_cache: Option<(&'static str, Option<&'static str>)>,
}

const HARNESSES: [Harness; 4] = [
    Harness {
        names: &["inspect", "inspect_ai"],
        afresh: Some("eval"),
        carries_on: &["eval-set", "eval-retry"],
        end_status: None,
        empty_cache: Some(("INSPECT_CACHE_DIR", None)),
    },
    Harness {
        names: &["promptfoo"],
        afresh: Some("eval"),
        carries_on: &[
            "retry",
            "--resume",
            "--retry-errors",
            "--filter-failing",
            "--filter-failing-only",
            "--filter-errors-only",
        ],
        end_status: Some(100),
        empty_cache: Some(("PROMPTFOO_CACHE_ENABLED", Some("false"))),
    },
    Harness {
        names: &["lm_eval", "lm-eval"],
        afresh: None,
        carries_on: &["--use_cache", "-c"],
        end_status: None,
        empty_cache: None,
    },
    Harness {
        names: &["pytest"],
        afresh: None,
        carries_on: &[
            "--lf",
            "--last-failed",
            "--sw",
            "--stepwise",
            "--sw-skip",
            "--stepwise-skip",
        ],
        end_status: Some(1),
        empty_cache: None,
    },
];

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

pub struct KnownHarness {
    pub restart: Restart,
    pub end_status: Option<i32>,
}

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

pub fn recognise(words: &[String]) -> Option<KnownHarness> {
    let (program, arguments) = launched(words)?.split_first()?;
    let harness = HARNESSES.iter().find(|it| it.names.contains(&program_name(program)))?;
    let subcommand = arguments.first().map(String::as_str);
    let options = arguments.iter().filter(|word| word.starts_with('-'));
    let mut words = options.filter_map(|word| word.split('=').next()).chain(subcommand);
    let restart = match words.any(|word| harness.carries_on.contains(&word)) {
        true => Restart::CarriesOn,
        false => {
            (harness.afresh.is_none() || harness.afresh == subcommand).then_some(Restart::Afresh)?
        }
    };
    Some(KnownHarness { restart, end_status: harness.end_status })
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

/// The variables that empty every known harness's cache. A script may start any of them.
pub fn empty_caches() -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    HARNESSES.iter().filter_map(|harness| harness.empty_cache)
}

#[cfg(test)]
mod tests {
    use super::Restart::*;
    use super::*;

    #[test]
    fn a_harness_is_known_through_its_launchers_and_nothing_else_is() {
        for (line, expected) in [
            ("inspect eval task.py", Some(Afresh)),
            (".venv/bin/inspect eval-set task.py", Some(CarriesOn)),
            ("uv run --python 3.12 --frozen inspect eval-retry log.eval", Some(CarriesOn)),
            ("poetry run python3.11 -u -m lm_eval --tasks a", Some(Afresh)),
            ("lm-eval --use_cache=db", Some(CarriesOn)),
            ("npx -y promptfoo@latest eval", Some(Afresh)),
            ("promptfoo eval --resume", Some(CarriesOn)),
            ("pytest --lf", Some(CarriesOn)),
            ("inspect score log.eval", None),
            ("uv run --with pytest mine.py", None),
            ("python mine.py -m pytest", None),
            ("python mine.py inspect eval", None),
            ("sh -c 'inspect eval task.py'", None),
            ("uv run", None),
        ] {
            assert_eq!(
                recognise(&shlex::split(line).unwrap()).map(|it| it.restart),
                expected,
                "{line}"
            );
        }
    }
}
