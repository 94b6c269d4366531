use anyhow::Result;
use clap::Args;

use super::Output;
use super::target::StoreArgs;
use crate::audit::Audit;
use crate::audit::claims::{self, AssessmentDraft};
use crate::audit::recoveries::collector;
use crate::base::{Digests, Exit, json};
use crate::render::{self, Page};
use crate::report::{Verdict, describing_exit};

/// Print a draft of the assessment file that `recover` takes
///
/// What the evidence cannot show is null, and is listed on standard error for you to fill in.
/// Replace the counts with your own, if you took any: a draft only repeats what the store says.
#[derive(Args)]
#[command(mut_arg("json", |arg| arg.help("Changes nothing: the draft is always JSON")))]
pub struct Assess {
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    _output: Output,
}

impl Assess {
    pub fn run(self) -> Result<Exit> {
        self.store.examine(Digests::Sha256, |views| {
            let audit = views.audit;
            let shown = AssessmentDraft::at(audit, audit.now(), &audit.unfinished);
            render::stdout(|out| out.write_all(&json::pretty(&shown.draft)))?;
            guidance(audit, &shown).eprint();
            Ok(describing_exit(&audit.findings))
        })
    }
}

fn guidance(audit: &Audit, shown: &AssessmentDraft) -> Page {
    let mut page = Page::default();
    page.caveat(audit.verdict(), "`recover` will refuse it, whatever this draft says");
    let reference = audit.verdict() == Verdict::Open && collector::misfit(audit).is_none();
    page.line(match reference {
        true => "The evidence cannot show these keys. Check each one yourself, and fill it in:",
        false => "The evidence cannot show these keys. Fill in those that you know; a null claims nothing:",
    });
    let needed = claims::members(&shown.reference_claims());
    for ((key, _), (_, needed)) in
        claims::members(&shown.draft).into_iter().zip(needed).filter(|((_, it), _)| it.is_none())
    {
        page.item(
            &needed
                .filter(|_| reference)
                .map_or(key.into(), |needed| format!("{key} (recovery needs {needed})")),
        );
    }
    if audit.verdict() == Verdict::Damaged {
        page.side_findings(&audit.findings);
    }
    page
}
