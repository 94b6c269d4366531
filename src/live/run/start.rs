//! Whether a command may be run on a store, and what must be put on record first.

use anyhow::{Context, Result};

use super::choice::{self, Chosen};
use super::command::CommandSession;
use super::files::{NamedFiles, ResultPaths, WatchedFiles};
use super::request::RunRequest;
use super::{codes, harness, summary};
use crate::base::{Finding, Money, Time, count, json, unable};
use crate::format::{
    BY_OPTION, CommandPlan, CommandPlanVersion, DirectAccess, ReplayChoice, ReplayQuestion,
    WorkerIdentity,
};
use crate::live::config::{CallSettings, ConfigFile};
use crate::live::open::{self, FirstStep};
use crate::record::LiveSegment;
use crate::recovery::CheckedStore;
use crate::report::{NextStep, Purchases, RunSummary};
use crate::store::{Writer, file_digest};

/// A reply that is waited for is kept, and a reasoning model can take minutes.
const DRAIN_SECONDS: u32 = 1800;

/// A request, with what its config adds.
pub struct RunSetup<'a> {
    request: &'a RunRequest,
    allowance: Option<Money>,
    deadline_seconds: Option<u32>,
    command: WorkerIdentity,
    pub files: WatchedFiles,
    pub settings: CallSettings,
}

impl<'a> RunSetup<'a> {
    /// An option comes before the file's key of the same meaning.
    pub fn read(request: &'a RunRequest) -> Result<Self> {
        let mut file = ConfigFile::read(request.config.as_deref(), "docs/wrapping.md")?;
        if let Some(key) = file.slot_key() {
            return Err(
                file.invalid(format!("`{key}` is a key of `collect`, and `run` has no slots"))
            );
        }
        if !*file.keep_replies.get_or_insert(true) {
            return Err(file.invalid("`run` always keeps replies, so keep_replies cannot be false"));
        }
        file.upstream.drain_seconds.get_or_insert(DRAIN_SECONDS);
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
            command: WorkerIdentity {
                command_sha256: request.command_sha256(),
                files: files.collect::<Result<_>>()?,
            },
            files: WatchedFiles {
                named,
                results: ResultPaths::of(&request.results, &settings.fence.surroundings),
            },
            settings,
        })
    }

    pub fn plan(&self) -> Result<Vec<u8>> {
        let allowance_usd = self.allowance.clone().filter(Money::is_positive).ok_or_else(|| {
            unable(
                "a new store needs an allowance above zero",
                "say how many dollars it may spend, as in --allowance 20",
            )
        })?;
        Ok(json::canonical(&CommandPlan {
            version: CommandPlanVersion::V1,
            created_at: Time::now(),
            allowance_usd,
            deadline_seconds: self.deadline_seconds,
        }))
    }

    fn choose(&self, checked: &CheckedStore) -> Result<Chosen, ReplayQuestion> {
        let restart = harness::recognise(&self.request.words()).map(|harness| harness.restart);
        let terms = self.settings.replay.clone().unwrap_or_default();
        choice::choose(&checked.audit, &self.command, restart, self.request.replay, &terms)
    }

    /// Also returns the store's figures before the run.
    pub fn start(
        &self,
        checked: &CheckedStore,
        writer: Writer,
    ) -> Result<(CommandSession, Purchases)> {
        let Chosen { rule, answered } =
            self.choose(checked).ok().context("no replies were chosen")?;
        let mut protocol = self.settings.protocol(self.command.clone())?;
        protocol.replay.iter_mut().for_each(|terms| terms.answered = answered);
        let segment = || LiveSegment::open(&checked.audit, writer, protocol, None).map(Some);

        let session =
            CommandSession::start(self.request, &self.settings, &checked.audit, &rule, segment)?;
        Ok((session, summary::opening_balance(&checked.audit)))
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
    let question =
        step.as_ref().err().is_none_or(needs_resume).then(|| setup.choose(checked).err()).flatten();
    let Some(question) = question else {
        return step.map_err(|findings| summary::refused(findings).into());
    };
    let (message, choices) = match question {
        ReplayQuestion::Repeat => (
            "this line has run before, and the latest run finished",
            [
                ("To repeat its result from the kept replies:", ReplayChoice::Own),
                ("To buy new samples:", ReplayChoice::None),
            ],
        ),
        ReplayQuestion::Restart => (
            "the latest run did not finish, and attestor does not know how this command restarts",
            [
                (
                    "If it starts from the beginning, and asks everything again:",
                    ReplayChoice::Unfinished,
                ),
                ("If it skips the work that it has done:", ReplayChoice::Undelivered),
            ],
        ),
    };
    let mut summary = summary::refused(step.err().unwrap_or_default());
    summary.findings.push(codes::REPLAY_UNDECIDED.says(message));
    let line = |choice| setup.request.with_replay(choice, open::needs_recovery(checked));
    summary.next = choices.map(|(why, choice)| NextStep::run(why, line(choice))).into();
    Err(summary.into())
}

fn step_for_books(checked: &CheckedStore, setup: &RunSetup) -> Result<FirstStep, Vec<Finding>> {
    check_store(checked)?;
    let refuse = |finding| Err(vec![finding]);
    let allowed = checked.evidence.allowance();
    let wanted = setup.allowance.as_ref().unwrap_or(allowed);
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
            Ok(FirstStep::Raise(wanted.clone(), format!("{BY_OPTION} an allowance of {wanted}")))
        }
        left if left.is_positive() => Ok(FirstStep::Start),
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
