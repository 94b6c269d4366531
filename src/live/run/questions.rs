//! The questions that `run` asks when only the user can know. Each says what happened in one sentence, and gives
//! whole lines to paste, each with when to choose it.

use super::codes;
use super::request::RunRequest;
use crate::base::{Finding, Label, count};
use crate::format::ReplayChoice;
use crate::report::NextStep;
use crate::rules::{JobQuestion, JobWish, Restart, Shortfall};

const REPEAT: (&str, ReplayChoice) =
    ("To repeat its result from the kept replies:", ReplayChoice::Own);
const NEW_SAMPLES: (&str, ReplayChoice) = ("To buy new samples:", ReplayChoice::None);
const AFRESH: (&str, ReplayChoice) = (
    "To finish it, if the command starts from the beginning and asks everything again:",
    ReplayChoice::Unfinished,
);
const CARRY_ON: (&str, ReplayChoice) = (
    "To finish it, if the command skips the work that it has done, as one with its own cache or checkpoints does:",
    ReplayChoice::Undelivered,
);

/// `needs_resume` says that each line must also have `--resume`.
pub fn before_the_start(
    question: JobQuestion,
    request: &RunRequest,
    needs_resume: bool,
) -> (Finding, Vec<NextStep>) {
    let line = |job, replay| request.again(JobWish { job, replay }, needs_resume);
    let (message, choices): (_, &[_]) = match question {
        JobQuestion::WhichJob(jobs) => {
            let message = format!(
                "this line resumes an earlier one's work, and {} are unfinished",
                count(jobs.len(), "job")
            );
            let step = |job: Label| {
                NextStep::run(format!("If it resumes {job}:"), line(Some(job), request.wish.replay))
            };
            return (codes::JOB_UNDECIDED.says(message), jobs.into_iter().map(step).collect());
        }
        JobQuestion::Finished(job) => {
            (format!("job {job} has finished already"), &[REPEAT, NEW_SAMPLES])
        }
        JobQuestion::LooksFinished(job, shortfall) => {
            let lack = match shortfall {
                Shortfall::Unanswered(requests) | Shortfall::NeverAskedAgain(requests) => {
                    format!("{} got no answer", count(requests, "request"))
                }
                _ => "no log of Inspect's shows how it went".into(),
            };
            (
                format!("job {job} ran to its end, but {lack}"),
                &[AFRESH, CARRY_ON, REPEAT, NEW_SAMPLES],
            )
        }
        JobQuestion::Restart(job) => (
            format!(
                "job {job} is unfinished, and attestor does not know how this command restarts"
            ),
            &[AFRESH, CARRY_ON],
        ),
    };
    let steps = choices
        .iter()
        .map(|(why, choice)| NextStep::run(*why, line(request.wish.job, Some(*choice))));
    (codes::REPLAY_UNDECIDED.says(message), steps.collect())
}

/// The command was ended, because its first request showed that it may be meant as this unfinished job.
pub fn after_a_slip(
    job: Label,
    request: &RunRequest,
    restart: Restart,
) -> (Finding, Vec<NextStep>) {
    let message =
        format!("this line is new, but it asks what the unfinished job {job} has already paid for");
    let line = |job, replay| request.again(JobWish { job, replay }, false);
    let mut steps = match restart {
        Restart::Unknown => [AFRESH, CARRY_ON]
            .map(|(why, choice)| NextStep::run(why, line(Some(job), Some(choice))))
            .into(),
        _ => vec![NextStep::run("To carry that job on:", line(Some(job), None))],
    };
    let new_job = line(None, Some(ReplayChoice::None));
    steps.push(NextStep::run("To start a new job, and buy new samples:", new_job));
    (codes::JOB_UNDECIDED.says(message), steps)
}
