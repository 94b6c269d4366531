//! The list of commands in `attestor --help`, grouped by who uses them.

use clap::Command;

const GROUPS: &[(&str, &[&str])] = &[
    ("Start here", &["demo"]),
    ("If you run an evaluation", &["run", "status", "budget", "outputs", "collect", "banks"]),
    (
        "If a run has stopped",
        &["reconcile", "slots", "explain", "provenance", "assess", "recover", "settle"],
    ),
    ("If you audit a run, by hand or in CI", &["verify", "attest", "review", "report", "export"]),
    ("If you operate the Anamnese profiling agent", &["profile"]),
    ("Reference", &["codes", "schema", "completions", "man"]),
];

/// clap can put options under headings, and not commands, so the list goes into its template.
pub fn with_grouped_help(attestor: Command) -> Command {
    let (heading, name) = (attestor.get_styles().get_header(), attestor.get_styles().get_literal());
    // Scripts find the commands between this heading and that of the options.
    let mut list = format!("{heading}Commands:{heading:#}\n");
    for (users, names) in GROUPS {
        // The auditor's binary lacks some commands.
        let commands = names.iter().filter_map(|name| attestor.find_subcommand(name));
        list += &format!(" {users}:\n");
        for command in commands {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            list += &format!("  {name}{:11}{name:#}  {about}\n", command.get_name());
        }
        list += "\n";
    }
    let template = format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    );
    attestor.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        for command in crate::cli::Cli::command().get_subcommands() {
            let groups = GROUPS.iter().filter(|(_, names)| names.contains(&command.get_name()));
            assert_eq!(groups.count(), 1, "{}", command.get_name());
        }
    }
}
