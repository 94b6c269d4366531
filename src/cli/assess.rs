use anyhow::Result;
use clap::Args;

use super::options::Output;
use super::target::StoreArgs;
use crate::base::{Exit, json};
use crate::recovery::reference::collector;
use crate::recovery::{AssessmentDraft, CheckedStore, assessment, way_on};
use crate::render::{self, Page};
use crate::report::{SuggestedCommand, Verdict, describing_exit};

/// Draft your account of a stopped run, for `recover --assessment`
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
        self.store.check(|checked| {
            let draft = AssessmentDraft::at(
                &checked.audit,
                checked.timeline().now(),
                &checked.audit.unfinished,
            );
            render::stdout(|out| out.write_all(&json::pretty(&draft.claims)))?;
            let mut page = guidance(checked, &draft);
            let mut next = way_on(checked, &self.store.paths());
            next.retain(|step| !matches!(step.command, Some(SuggestedCommand::Assess(_))));
            for step in &mut next {
                if let Some(SuggestedCommand::Recover(_, options)) = &mut step.command
                    && options.instruction.is_some()
                {
                    options.assessment = Some("ASSESSMENT_FILE".into());
                }
            }
            page.next(&next);
            page.eprint();
            Ok(describing_exit(&checked.findings))
        })
    }
}

fn guidance(checked: &CheckedStore, draft: &AssessmentDraft) -> Page {
    let mut page = Page::default();
    page.caveat(checked.verdict(), "`recover` will refuse it, whatever this draft says");
    let reference =
        checked.verdict() == Verdict::Open && collector::misfit(&checked.audit).is_none();
    page.line(match reference {
        true => "The evidence cannot show these keys. Check each one yourself, and fill it in:",
        false => "The evidence cannot show these keys. Fill in those that you know; the rest can stay null:",
    });
    let needed = assessment::members(&draft.reference_claims());
    for ((key, _), (_, needed)) in assessment::members(&draft.claims)
        .into_iter()
        .zip(needed)
        .filter(|((_, it), _)| it.is_none())
    {
        page.item(
            &needed
                .filter(|_| reference)
                .map_or(key.into(), |needed| format!("{key} (recovery needs {needed})")),
        );
    }
    if checked.verdict() == Verdict::Damaged {
        page.side_findings(&checked.findings);
    }
    page
}
