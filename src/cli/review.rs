use anyhow::Result;
use camino::Utf8PathBuf;
use clap::{ArgGroup, Args};

use super::options::{Output, words};
use super::target::Target;
use crate::attest::review::ReviewStatement;
use crate::attest::signature::{REVIEW_NAMESPACE, Signer, StatementFiles};
use crate::base::{Digests, Exit, unable};
use crate::report::{
    NextStep, ReviewDecision, ReviewItem, ReviewReport, Verdict, Verification, describing_exit,
};

/// An id that is typed has at least this many of its digits.
const ID_DIGITS_MIN: usize = 6;

/// List what needs a person's judgement, and sign that person's decisions
///
/// Without --out it only lists the items. With it, it writes the decisions as an in-toto Statement,
/// and signs them into FILE.sig. `attestor verify --review` checks them.
#[derive(Args)]
#[command(group(ArgGroup::new("decisions").multiple(true).args(["accept_all", "accept", "reject"]).requires("out")))]
pub struct Review {
    #[command(flatten)]
    target: Target,
    /// Accept every item that is not rejected
    #[arg(long, help_heading = "Decisions")]
    accept_all: bool,
    /// Accept these items; the start of an id is enough
    #[arg(long, value_name = "ID", num_args = 1.., help_heading = "Decisions")]
    accept: Vec<String>,
    /// Reject these items
    #[arg(long, value_name = "ID", num_args = 1.., requires = "note", help_heading = "Decisions")]
    reject: Vec<String>,
    /// Why; it goes with the rejections, or with the acceptances if nothing is rejected
    #[arg(long, value_name = "TEXT", value_parser = words, requires = "decisions", help_heading = "Decisions")]
    note: Option<String>,
    /// Sign with this OpenSSH private key; without it, sign the file yourself with ssh-keygen
    #[arg(long, value_name = "SSH_KEY", requires = "out", help_heading = "Decisions")]
    key: Option<Utf8PathBuf>,
    /// The new file
    #[arg(long, value_name = "FILE", requires = "decisions", help_heading = "Decisions")]
    out: Option<Utf8PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Review {
    pub fn run(self) -> Result<Exit> {
        let out = self
            .out
            .as_deref()
            .map(|path| StatementFiles::new(path, &self.target.paths))
            .transpose()?;
        let signer = self.key.as_deref().map(Signer::read).transpose()?;
        let report = self.target.examine(Digests::Sha256, |dossier| {
            let Verification { verdict, review: mut items, findings, .. } =
                Verification::of(dossier);
            let mut written = Vec::new();
            // Damaged or moving evidence has no fixed items to decide on.
            if let Some(out) = out.as_ref().filter(|_| verdict.is_intact()) {
                if dossier.spending.unread_parents.is_some() {
                    return Err(unable(
                        "the parent ledgers have review items too, and were not read",
                        "supply them with --parents DIR, so that you sign for all the items",
                    ));
                }
                self.decide(&mut items)?;
                let statement = ReviewStatement::of(dossier, &items);
                written = out.write(&statement, REVIEW_NAMESPACE, signer.as_ref())?;
            }
            let next = if verdict.is_intact() {
                vec![self.next_step(!written.is_empty())]
            } else {
                dossier.next.after_slots.clone()
            };
            Ok(ReviewReport { verdict, items, written, next, findings })
        })?;
        self.output.print(&report)?;
        Ok(if report.verdict == Verdict::Running && out.is_some() {
            Exit::Busy
        } else {
            describing_exit(&report.findings)
        })
    }

    fn decide(&self, items: &mut [ReviewItem]) -> Result<()> {
        if self.accept_all {
            items.iter_mut().for_each(|item| item.decision = Some(ReviewDecision::Accepted));
        }
        for (ids, decision) in
            [(&self.accept, ReviewDecision::Accepted), (&self.reject, ReviewDecision::Rejected)]
        {
            for id in ids {
                find(items, id)?.decision = Some(decision);
            }
        }
        let noted = if self.reject.is_empty() {
            ReviewDecision::Accepted
        } else {
            ReviewDecision::Rejected
        };
        items
            .iter_mut()
            .filter(|item| item.decision == Some(noted))
            .for_each(|item| item.note = self.note.clone());
        Ok(())
    }

    fn next_step(&self, has_written: bool) -> NextStep {
        NextStep::note(match (has_written, &self.key) {
            (false, _) => "To sign your decisions, add --accept-all, or --accept ID and --reject ID --note TEXT, with --key SSH_KEY --out FILE.".into(),
            (true, None) => format!("It counts only once it is signed, with `ssh-keygen -Y sign -n {REVIEW_NAMESPACE}`."),
            (true, Some(_)) => "`attestor verify --review` checks it.".into(), })
    }
}

fn find<'a>(items: &'a mut [ReviewItem], typed: &str) -> Result<&'a mut ReviewItem> {
    let start = typed.trim().to_ascii_lowercase();
    let mut fitting =
        items.iter_mut().filter(|item| start.len() >= ID_DIGITS_MIN && item.id.starts_with(&start));
    let hint = "`attestor review` lists the ids; give at least the first six digits, and the same --parents";
    match (fitting.next(), fitting.next()) {
        (Some(item), None) => Ok(item),
        (None, _) => Err(unable(format!("no review item has the id {typed}"), hint)),
        _ => Err(unable(
            format!("several review items have an id that starts with {typed}"),
            "give more of its digits",
        )),
    }
}
