//! Whether a command may be run on a store, and what must be put on record first.

use anyhow::{Context, Result};

use super::budget::{self, ChosenBudget};
use super::command::CommandSession;
use super::drift::PromptDrift;
use super::files::{NamedFiles, ResultPaths, WatchedFiles};
use super::progress::ProgressDisplay;
use super::rebuying::Rebuying;
use super::request::RunRequest;
use super::summary::RunOpening;
use super::{codes, harness, questions, summary};
use crate::audit::Audit;
use crate::base::{Finding, Money, Time, count, json, unable};
use crate::format::{
    BY_OPTION, CommandPlan, CommandPlanVersion, DirectAccess, ReplayQuestion, WorkerIdentity,
};
use crate::live::config::{CallSettings, ConfigFile};
use crate::live::meter::Stopline;
use crate::live::open::{self, FirstStep};
use crate::live::share::RunShare;
use crate::live::shelf::ShelfRule;
use crate::record::LiveSegment;
use crate::recovery::CheckedStore;
use crate::report::RunSummary;
use crate::rules::CommandLine;
use crate::store::{Writer, file_digest};

/// A reply that is waited for is kept, and a reasoning model can take minutes.
const DRAIN_SECONDS: u32 = 1800;

/// A request, with what its config adds.
pub struct RunSetup<'a> {
    request: &'a RunRequest,
    allowance: Option<Money>,
    deadline_seconds: Option<u32>,
    line: CommandLine,
    files: WatchedFiles,
    pub settings: CallSettings,
}

impl<'a> RunSetup<'a> {
    /// An option comes before the file's key of the same meaning.
    pub fn read(request: &'a RunRequest) -> Result<Self> {
        let mut file = ConfigFile::read(request.config.as_deref(), "docs/config.md")?;
        if let Some(key) = file.slot_key() {
            return Err(
                file.invalid(format!("`{key}` is a key of `collect`, and `run` has no slots"))
            );
        }
        if !*file.keep_replies.get_or_insert(true) {
            return Err(file.invalid("`run` always keeps replies, so keep_replies cannot be false"));
        }
        file.upstream.drain_seconds.get_or_insert(DRAIN_SECONDS);
        file.max_call_usd = request.max_call_usd.clone();
        let named = NamedFiles::of(&request.words());
        let pinned = file.pinned().map(|(name, path)| Ok((name, file_digest(path)?)));
        let files = named.at_start.clone().into_iter().map(Ok).chain(pinned);
        let mut settings = file.call_settings(
            request.prices.clone(),
            &request.fence,
            &request.words(),
            &request.store,
        )?;
        if harness::calls_from_containers(&request.words()) {
            if settings.fence.terms.direct != DirectAccess::Allowed {
                return Err(unable(
                    "this command's agents call their models from inside containers, where attestor can neither cap nor keep the calls",
                    "choose an agent that runs outside them, such as terminus-2, or let those calls out with no cap, with --no-fence",
                ));
            }
            // A container cannot reach the gateway's address.
            settings.upstreams.leave_variables_alone();
        }
        Ok(Self {
            request,
            allowance: request.allowance.clone().or(file.allowance_usd.clone().map(|it| it.0)),
            deadline_seconds: file.deadline_seconds.map(u32::from),
            line: request.line(files.collect::<Result<_>>()?),
            files: WatchedFiles {
                named,
                results: ResultPaths::of(&request.results, &settings.fence.surroundings),
            },
            settings,
        })
    }

    fn budget(&self, audit: &Audit) -> Result<Option<ChosenBudget>, Finding> {
        budget::choose(audit, self.request.budget.as_deref(), self.allowance.is_some())
    }

    pub fn plan(&self, budget_amount: Option<Money>) -> Result<Vec<u8>> {
        let allowance_usd =
            self.allowance.clone().or(budget_amount).filter(Money::is_positive).ok_or_else(
                || {
                    unable(
                        "a new store needs an allowance above zero",
                        if self.request.budget.is_some() {
                            "raise its budget with `attestor budget`"
                        } else {
                            "say how many dollars it may spend, as in --allowance 20"
                        },
                    )
                },
            )?;
        Ok(json::canonical(&CommandPlan {
            version: CommandPlanVersion::V1,
            created_at: Time::now(),
            allowance_usd,
            deadline_seconds: self.deadline_seconds,
        }))
    }

    pub fn start(
        &self,
        checked: &CheckedStore,
        writer: Writer,
    ) -> Result<(CommandSession, RunOpening<'_>)> {
        let (audit, jobs, line) = (&checked.audit, checked.audit.jobs(), &self.line);
        let start = jobs.start(line, self.request.wish).ok().context("no replies were chosen")?;
        let worker =
            WorkerIdentity { command_sha256: line.whole_sha256, files: line.files.clone() };
        let mut setup = self.settings.protocol(worker)?;
        setup.job = Some(start.terms.clone());
        let remembered = || jobs.runs.last()?.record.setup.stop_at_usd.clone();
        setup.stop_at_usd = self.request.stop_at.clone().or_else(remembered);
        let budget = self.budget(audit).map_err(|finding| unable(finding.message, finding.hint))?;
        setup.budget = budget.map(|budget| budget.terms);
        let store = self.request.store.canonicalize_utf8()?;
        if let Some(terms) = &mut setup.replay {
            terms.answered = start.answer.map(|answer| (ReplayQuestion::Restart, answer));
        }

        let rule = ShelfRule::for_job(&jobs, line, start.terms.name, start.terms.replay);
        let segment = || LiveSegment::open(audit, writer, setup.clone(), None).map(Some);
        let mut session =
            CommandSession::start(self.request, &self.settings, audit, &rule, segment)?;
        let allowance = audit.evidence.allowance();
        session.intended =
            setup.stop_at_usd.as_ref().map_or(allowance, |it| it.min(allowance)).clone();
        let balance = summary::opening_balance(audit);
        let used_before = allowance - &balance.remaining;
        session.progress = ProgressDisplay::new(&used_before - &balance.held.1);
        let calls = &mut session.calls;
        let budget = setup.budget.as_ref().zip(calls.segment.as_ref());
        calls.desk.share =
            budget.map(|(terms, segment)| RunShare::join(terms, store, audit, segment));
        calls.desk.meter.stopline =
            setup.stop_at_usd.clone().map(|amount| Stopline { amount, used_before });
        calls.drift = PromptDrift::new(audit, calls.desk.shelf.delivered().count());
        calls.rebuying = Rebuying::new(&jobs, &start, &calls.desk.shelf);
        calls.rebuying.watch_batches(&audit.timeline.batches.all, &start, &calls.desk.shelf);
        let opening = RunOpening {
            balance,
            files: &self.files,
            setup,
            progress: jobs
                .job(start.terms.name)
                .map(|job| job.progress.clone())
                .unwrap_or_default(),
            restart: line.restart,
        };
        Ok((session, opening))
    }
}

/// What bars any run, even an offline one.
pub fn check_store(checked: &CheckedStore) -> Result<(), Vec<Finding>> {
    match checked.damage("no reply is served from a damaged store") {
        Some(damage) => Err(damage),
        None if checked.plan.wraps_command => Ok(()),
        None => Err(vec![codes::NOT_A_COMMAND_STORE.says("this store was made by a collector")]),
    }
}

/// The question about replies comes before anything is written, and beside any other refusal that the same
/// line could answer.
pub fn first_step(checked: &CheckedStore, setup: &RunSetup) -> Result<FirstStep, Box<RunSummary>> {
    let step = step_for_books(checked, setup);
    let needs_resume = |findings: &Vec<Finding>| findings[0].code == codes::RESUME_NEEDED.name;
    let may_ask = step.as_ref().err().is_none_or(needs_resume);
    let question =
        may_ask.then(|| checked.audit.jobs().start(&setup.line, setup.request.wish).err());
    let Some(question) = question.flatten() else {
        return step.map_err(|findings| summary::refused(findings).into());
    };
    let (finding, next) =
        questions::before_the_start(question, setup.request, open::needs_recovery(checked));
    let mut summary = RunSummary { next, ..summary::refused(step.err().unwrap_or_default()) };
    summary.findings.push(finding);
    Err(summary.into())
}

fn step_for_books(checked: &CheckedStore, setup: &RunSetup) -> Result<FirstStep, Vec<Finding>> {
    check_store(checked)?;
    let refuse = |finding| Err(vec![finding]);
    let allowed = checked.evidence.allowance();
    let budget = setup.budget(&checked.audit).map_err(|finding| vec![finding])?;
    let from_budget = budget.filter(|it| it.terms.sets_allowance).map(|it| it.amount);
    let wanted =
        setup.allowance.as_ref().or(from_budget.as_ref().max(Some(allowed))).unwrap_or(allowed);
    if wanted < allowed {
        return refuse(
            codes::ALLOWANCE_LOWERED
                .says(format!("the allowance is ${wanted}, and the store's is ${allowed}")),
        );
    }
    if let Some(expired) = checked.passed_deadline(Time::now()) {
        return refuse(
            codes::RUN_EXPIRED.says(format!("the store's deadline passed at {expired}")),
        );
    }
    if setup.deadline_seconds.is_some()
        && setup.deadline_seconds != checked.plan.limits.deadline_seconds
    {
        let finding = codes::DEADLINE_CHANGED
            .says("the config's deadline_seconds is not the one that the store was made with");
        return refuse(finding);
    }
    if open::needs_recovery(checked) {
        let words = format!("{BY_OPTION} --resume after run {}", checked.timeline().now().ledgers);
        return if setup.request.resume {
            Ok(FirstStep::Recover(words))
        } else {
            Err(why_resume_is_needed(checked))
        };
    }
    match checked.timeline().remaining() {
        _ if wanted > allowed => {
            let what = if from_budget.is_some() { "a budget" } else { "an allowance" };
            Ok(FirstStep::Raise(wanted.clone(), format!("{BY_OPTION} {what} of {wanted}")))
        }
        left if left.is_positive() => Ok(FirstStep::Start),
        _ if from_budget.is_some() => refuse(
            codes::BUDGET_SPENT.says(format!("the store has used all of the ${allowed} budget")),
        ),
        _ => refuse(
            codes::ALLOWANCE_SPENT.says(format!("nothing is left of the ${allowed} allowance")),
        ),
    }
}

fn why_resume_is_needed(checked: &CheckedStore) -> Vec<Finding> {
    let last = checked.timeline().segments.last();
    let overrun = last.and_then(|segment| crate::audit::overrun(segment.ledger()?));
    let calls = last.map_or(&[][..], |segment| segment.calls());
    let message = match calls.iter().filter(|call| call.is_unresolved()).count() {
        _ if overrun.is_some() => {
            "a call of the last run cost more than its reservation".to_owned()
        }
        0 => "attestor was stopped during the last run".to_owned(),
        held => format!(
            "attestor was stopped during the last run, and {} may be paid for again",
            count(held, "unanswered call")
        ),
    };
    [codes::RESUME_NEEDED.says(message)].into_iter().chain(overrun).collect()
}
