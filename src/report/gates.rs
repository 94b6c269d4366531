//! Every condition that a CI job or an auditor can put on the evidence, and whether it is met. It is pure.
//!
//! A gate passes or fails. Where the evidence can do neither, that is an error, and never a pass. Limits are
//! exact, and inclusive.

use anyhow::Result;

use super::blind_spots::{BlindSpot, BlindSpotKind, Unvouched};
use super::commands::{JobState, JobView};
use super::model::{Dossier, SlotProgress, Spending};
use super::money::Amount;
use super::review::ReviewDecision;
use super::verdict::Verdict;
use super::verification::{AttestationCheck, Gate, ReviewCheck, Verification, decided};
use crate::base::Dollars::Exact;
use crate::base::{Money, count, quoted, unable};
use crate::format::HostPattern;

/// What is asked of evidence that was added after its attestation was made.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum LaterEvidence {
    #[default]
    Fails,
    /// The same, and the user has said so, so the gate is listed even if it passes.
    FailsByRequest,
    Allowed,
}

/// The gates that options ask for. Supplying a review or a result asks for one too.
#[derive(Default)]
pub struct Gates {
    pub require_complete: bool,
    /// The jobs that must be finished. With none, all must be, or else those that wrote the results.
    pub jobs: Vec<String>,
    pub max_exposure: Option<Money>,
    /// Hosts that the verifier knows to sell no model calls.
    pub cleared_hosts: Vec<HostPattern>,
    /// The verifier accepts runs in which a client could connect round attestor.
    pub accepts_no_fence: bool,
    pub max_held: Option<Money>,
    pub later_evidence: LaterEvidence,
}

impl Gates {
    /// `report` has the checks of the attestation, the reviews and the results.
    pub fn judge(&self, dossier: &Dossier, report: &Verification) -> Result<Vec<Gate>> {
        let spending = &dossier.spending;
        let mut gates = Vec::new();
        if self.require_complete {
            gates.push(self.completeness(dossier, report)?);
        }
        if let Some(limit) = &self.max_exposure {
            let exposure = MoneyGate { name: "--max-exposure", what: "exposure", limit };
            let mut gate = exposure.judge(spending.exposure(), spending, report.verdict)?;
            if let Some(doubt) = self.doubt_about(&spending.unvouched).filter(|_| gate.passed) {
                (gate.passed, gate.detail) =
                    (false, format!("exposure is not known, because {doubt}"));
            }
            gates.push(gate);
        }
        if let Some(limit) = &self.max_held {
            // The anchor has only the parents' sum, not how much of it is held.
            let amount = match spending.unread_parents {
                Some(_) => Amount::Unknown,
                None => spending.held_or_none_needed(),
            };
            let held = MoneyGate { name: "--max-held", what: "held", limit };
            gates.push(held.judge(amount, spending, report.verdict)?);
        }
        if let Some(check) = &report.attestation {
            gates.extend(coverage(check, self.later_evidence));
        }
        if let Some(check) = &report.reviews {
            gates.push(review(check, spending, report)?);
        }
        for result in &report.results {
            let passed = result.run.is_some();
            gates.push(Gate { name: "--result", passed, detail: result.detail.clone() });
        }
        for result in &report.results {
            if self.require_complete && result.run.is_some() && !result.is_complete {
                let detail = format!("the run that wrote {} did not finish", result.path);
                gates.push(Gate { name: "--require-complete", passed: false, detail });
            }
        }
        Ok(gates)
    }

    fn completeness(&self, dossier: &Dossier, report: &Verification) -> Result<Gate> {
        if dossier.spending.is_bare {
            return Err(unable(
                "--require-complete cannot be judged: bare ledgers have no plan",
                "leave it out; --max-exposure and --max-held work on them",
            ));
        }
        let gate = |(passed, detail)| Ok(Gate { name: "--require-complete", passed, detail });
        let SlotProgress { rows_complete, slots, runs, jobs, .. } = &dossier.progress;
        if let Some(unknown) = self.jobs.iter().find(|name| jobs.iter().all(|it| it.name != **name))
        {
            return gate((
                false,
                format!("there is no job {unknown}; `attestor reconcile` lists the jobs"),
            ));
        }
        if runs.is_none() {
            return gate((
                rows_complete == slots && *slots > 0,
                format!("{rows_complete} of {slots} slots are done"),
            ));
        }
        let mut writers: Vec<_> = report.results.iter().filter_map(|result| result.run).collect();
        // A run that only fetches a batch has no job, and its result is that of the job which submitted the batch.
        let fetchers = runs.iter().flatten().filter(|run| writers.contains(&run.number));
        writers.extend(fetchers.flat_map(|run| &run.fetched_from).collect::<Vec<_>>());
        let is_asked = |job: &&JobView| {
            (self.jobs.is_empty() && writers.is_empty())
                || self.jobs.contains(&job.name)
                || job.runs.iter().any(|run| writers.contains(run))
        };
        gate(job_verdict(&jobs.iter().filter(is_asked).collect::<Vec<_>>()))
    }

    /// How money could have left that no ledger shows, with the options by which the verifier can rule that out.
    fn doubt_about(&self, unvouched: &Unvouched) -> Option<String> {
        const HOSTS_SHOWN: usize = 10;
        let is_cleared = |host: &str| self.cleared_hosts.iter().any(|it| it.fits_recorded(host));
        let hosts = unvouched.hosts.iter().filter(|host| !is_cleared(host));
        let of_hosts = BlindSpot::of(BlindSpotKind::PassedHosts, hosts).map(|spot| {
            let named = spot.names.iter().take(HOSTS_SHOWN).map(|it| quoted(it));
            let options: Vec<_> = named.map(|host| format!("--pass {host}")).collect();
            format!(
                "{}; if no model is called there, add {}",
                spot.words(HOSTS_SHOWN),
                options.join(" ")
            )
        });
        let runs = unvouched.unfenced_runs.iter().filter(|_| !self.accepts_no_fence);
        let of_fence = BlindSpot::of(BlindSpotKind::NoFence, runs).map(|spot| {
            format!("{}; if every client obeyed the proxy, add --no-fence", spot.words(HOSTS_SHOWN))
        });
        of_hosts.into_iter().chain(of_fence).reduce(|hosts, fence| format!("{hosts}; and {fence}"))
    }
}

/// A job that was given up stays unfinished for good, so a failure says how to ask about the others.
fn job_verdict(asked: &[&JobView]) -> (bool, String) {
    const JOBS_SHOWN: usize = 5;
    let (finished, others): (Vec<&JobView>, Vec<_>) =
        asked.iter().partition(|job| job.state == JobState::Finished);
    let describe =
        |job: &JobView| format!("job {} is {}: its command {}", job.name, job.state, job.ending);
    match (&finished[..], &others[..]) {
        ([], []) => (false, "no run has made a call".into()),
        ([only], []) => (true, describe(only)),
        (_, []) => (true, format!("all {} jobs are finished", finished.len())),
        _ => {
            let mut clauses: Vec<_> =
                others.iter().take(JOBS_SHOWN).map(|job| describe(job)).collect();
            if others.len() > JOBS_SHOWN {
                clauses.push(format!("{} more are not finished either", others.len() - JOBS_SHOWN));
            }
            if !finished.is_empty() {
                let options: Vec<_> =
                    finished.iter().map(|job| format!("--job {}", quoted(&job.name))).collect();
                clauses.push(format!(
                    "to ask only about the finished jobs, use --require-complete {}",
                    options.join(" ")
                ));
            }
            (false, clauses.join("; "))
        }
    }
}

struct MoneyGate<'a> {
    name: &'static str,
    /// What the amount is called.
    what: &'static str,
    limit: &'a Money,
}

impl MoneyGate<'_> {
    fn judge(&self, amount: Amount, spending: &Spending, verdict: Verdict) -> Result<Gate> {
        let Self { name, what, limit } = *self;
        let gate = |passed, state| Ok(Gate { name, passed, detail: format!("{what} is {state}") });
        let beside_limit = |amount: &Money| {
            format!("{}, and the limit is {}", Exact.about(&amount.denoised()), Exact.about(limit))
        };
        match amount {
            Amount::Exact(amount) if amount > *limit => gate(false, beside_limit(&amount)),
            // Damaged evidence may lack calls, and running evidence will get more.
            Amount::Exact(_) if !verdict.is_intact() => {
                gate(false, format!("not known, because the evidence is {verdict}"))
            }
            Amount::Exact(amount) => {
                match spending.blind_spots.iter().find(|spot| spot.makes_lower_bound()) {
                    Some(spot) => gate(false, format!("not known, because {}", spot.words(3))),
                    None => gate(true, beside_limit(&amount)),
                }
            }
            Amount::AtLeast(amount) if amount > *limit => {
                gate(false, format!("at least {}", beside_limit(&amount)))
            }
            _ if verdict == Verdict::Damaged => gate(false, "not known".into()),
            Amount::AtLeast(_) => Err(unable(
                format!(
                    "{name} cannot be judged: calls may be missing, so the amount is only a lower bound"
                ),
                "run `attestor reconcile` on the same files; its findings say which evidence is missing",
            )),
            Amount::Unknown => Err(unable(
                format!("{name} cannot be judged: part of the amount is not known"),
                "supply a store's parent ledgers with --parents DIR, or give Inspect AI logs --prices and --max-call-usd",
            )),
        }
    }
}

/// Whether the attestation covers all of the evidence.
fn coverage(check: &AttestationCheck, later: LaterEvidence) -> Option<Gate> {
    let later_files = check.since.files_since;
    let name = match later {
        LaterEvidence::FailsByRequest => "--require-attested",
        // A gate that nobody named is listed only when it fails. A mismatch is damage already.
        LaterEvidence::Fails if check.holds && later_files > 0 => "--attestation",
        LaterEvidence::Fails | LaterEvidence::Allowed => return None,
    };
    let detail = match (check.holds, later_files) {
        (false, _) => "the attestation does not match the evidence".into(),
        (true, 0) => "the attestation covers all the evidence".into(),
        (true, files) => format!(
            "the attestation does not cover {}; ask for a new one, or accept them with --allow-later",
            count(files, "later file")
        ),
    };
    Some(Gate { name, passed: check.holds && later_files == 0, detail })
}

/// A review that cannot be believed is among the faults, and fails the gate, since it may have held a rejection.
fn review(check: &ReviewCheck, spending: &Spending, report: &Verification) -> Result<Gate> {
    if spending.unread_parents.is_some() && report.verdict != Verdict::Damaged {
        return Err(unable(
            "--review cannot be judged: the parent ledgers have review items too",
            "supply them with --parents DIR",
        ));
    }
    let items = &report.review;
    let accepted = decided(items, Some(ReviewDecision::Accepted));
    let tally = format!(
        "of {}, {accepted} accepted, {} rejected and {} not reviewed",
        count(items.len(), "item"),
        decided(items, Some(ReviewDecision::Rejected)),
        decided(items, None),
    );
    let passed = check.faults.is_empty() && accepted == items.len();
    let mut clauses = check.faults.clone();
    clauses.push(tally);
    clauses.extend(check.reviewers.iter().map(|reviewer| format!("reviewed by {reviewer}")));
    Ok(Gate { name: "--review", passed, detail: clauses.join("; ") })
}
