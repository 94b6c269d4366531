//! What to do about stopped tasks, as commands to paste.
//!
//! The advice is Inspect's own retry. It alone ends in one complete, scored log, and it keeps every
//! finished sample. Running only the unsent samples starts a new task, which the retry then pays for again.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};

use super::money;
use crate::base::{Dollars, count};
use crate::report::{InspectFiles, NextStep, NextSteps, SuggestedCommand};
use crate::sources::inspect::judge::{CountedCall, JudgedTasks, Slot, Task};

pub fn steps(judged: &JudgedTasks, named: &InspectFiles) -> NextSteps {
    let stopped = judged.tasks.iter().filter(|task| !task.evidence.running);
    let (finished, unfinished): (Vec<_>, Vec<_>) = stopped.partition(|task| task.is_finished());
    let with_unknown_calls =
        finished.into_iter().filter(|task| task.calls.iter().any(CountedCall::is_unknown));
    let keep = keep(unfinished.iter().copied().chain(with_unknown_calls));
    let keep_then = |steps: Vec<NextStep>| keep.iter().cloned().chain(steps).collect::<Vec<_>>();

    // Another log may have finished the task, and a second retry would pay for all of that again.
    let unread = unfinished.iter().flat_map(|task| task.evidence.other_logs.values().flatten());
    let logs = named.logs.iter().chain(unread).cloned().collect();
    let all_logs = InspectFiles { logs, ..named.clone() };
    let has_unread = all_logs.logs.len() > named.logs.len();
    let why = match has_unread {
        true => "Other runs of the task may have finished more. See what is left of all of them:",
        false => "See what is unfinished, and what finishing it will cost:",
    };
    let see_slots = NextStep::run(why, SuggestedCommand::SlotsOfInspect(all_logs));
    let see_slots = if unfinished.is_empty() { Vec::new() } else { vec![see_slots] };
    NextSteps {
        after_totals: keep_then(see_slots.clone()),
        after_slots: keep_then(if has_unread { see_slots.clone() } else { finish(&unfinished) }),
        after_verdict: keep_then(see_slots),
    }
}

/// Saves the witnesses that Inspect will delete.
fn keep<'a>(tasks: impl Iterator<Item = &'a Task<'a>>) -> Option<NextStep> {
    let tasks: Vec<_> = tasks.filter(|task| !task.evidence.perishable.is_empty()).collect();
    // Each crash gets a folder of its own.
    let newest =
        tasks.iter().filter_map(|task| task.newest_spec()).max_by_key(|spec| spec.created)?;
    let folder = format!("evidence-{}{}", newest.stamp, newest.task_id).replace('/', "-");
    let files: BTreeSet<_> =
        tasks.iter().flat_map(|task| &task.evidence.perishable).cloned().collect();
    let why = match tasks.iter().all(|task| task.evidence.buffers.is_empty()) {
        true => "Inspect keeps only its ten newest traces. Make a copy, to name with --trace:",
        false => {
            "Inspect deletes its sample buffers after three days, and keeps only ten traces. Copy \
             them before you run it again. Once they are gone, name the copies with --buffer and --trace:"
        }
    };
    Some(NextStep::run(
        why,
        SuggestedCommand::CopyIntoNewFolder { files: files.into_iter().collect(), folder },
    ))
}

fn finish(unfinished: &[&Task]) -> Vec<NextStep> {
    let intact = unfinished.iter().copied().filter(|task| task.verdict().is_intact());
    let (in_sets, single): (Vec<_>, Vec<_>) =
        intact.partition(|task| task.newest_spec().is_some_and(|spec| spec.in_eval_set));
    let mut steps: Vec<_> = single.into_iter().filter_map(retry).collect();
    let set_folders: BTreeSet<_> = in_sets.iter().map(|task| log_folder(task)).collect();
    for folder in set_folders {
        let tasks: Vec<_> =
            in_sets.iter().copied().filter(|task| log_folder(task) == folder).collect();
        let why = format!(
            "To finish {}, run the same `inspect eval-set` line again. {} Add --no-retry-cleanup, or it may delete the logs that show those calls:",
            count(tasks.len(), "task"),
            paid_again(&tasks)
        );
        steps.push(NextStep::run(why, SuggestedCommand::InspectEvalSet { folder }));
    }
    if !steps.is_empty() {
        steps.push(NextStep::note(
            "If it ran under `attestor run`, put that in front again, and go by the store's totals. If not, use it next time: it keeps every reply, so a crash costs only the calls in flight.",
        ));
    }
    steps
}

fn log_folder(task: &Task) -> Utf8PathBuf {
    let folder = task.evidence.logs.last().and_then(|log| log.record.location.parent());
    folder.filter(|folder| !folder.as_str().is_empty()).unwrap_or(Utf8Path::new(".")).to_owned()
}

fn retry(task: &Task) -> Option<NextStep> {
    let log = task.evidence.logs.last()?;
    let paid_again = paid_again(&[task]);
    // Inspect finds a task again by its file, or by its name in a package.
    if log.record.spec.task_file.is_none() && !log.record.spec.task.contains('/') {
        return Some(NextStep::note(format!(
            "The log names no file for {}, so `inspect eval-retry` cannot find it. Call eval_retry() on the log, from the Python that defines the task. {paid_again}",
            task.name
        )));
    }
    let had_prices =
        task.calls.iter().filter_map(|call| call.usage).any(|usage| usage.cost.is_some());
    let lost_options = match had_prices {
        true => "--model-cost-config, --no-score, --env or API keys",
        false => "--no-score, --env or API keys",
    };
    let why = format!(
        "To finish {}, retry it once, from the folder where you started it. {paid_again} The retry keeps the model, the task's arguments and the limits, but not {lost_options}:",
        task.name
    );
    Some(NextStep::run(
        why,
        SuggestedCommand::InspectRetry {
            log: log.record.location.clone(),
            folder: log_folder(task),
        },
    ))
}

/// Whether a retry takes over the slot's result. Inspect reads only the newest log and its buffer.
fn is_reused(task: &Task, slot: &Slot) -> bool {
    let Some(row) = slot.row().filter(|_| !task.ids_are_shuffled) else { return false };
    let newest_run = task.evidence.logs.last().map(|log| log.record.spec.created);
    let in_newest_log = task
        .evidence
        .logs
        .iter()
        .filter(|log| Some(log.record.spec.created) == newest_run)
        .any(|log| slot.records.iter().any(|record| record.witness == log.path()));
    let is_in_place = task.evidence.buffers_for_retry.iter().any(|name| name == row.witness);
    if row.buffered { is_in_place } else { in_newest_log }
}

/// Whether finished samples are in a buffer that a retry could use, and will not find.
fn has_strayed_from_its_buffer(task: &Task) -> bool {
    let Some(log) =
        task.evidence.logs.last().filter(|log| !log.record.is_json() && !task.ids_are_shuffled)
    else {
        return false;
    };
    let is_of_newest_run = |slot: &&Slot| {
        slot.row()
            .is_some_and(|row| row.buffered && row.run_created == Some(log.record.spec.created))
    };
    task.slots.iter().filter(is_of_newest_run).any(|slot| !is_reused(task, slot))
}

/// What a retry of these tasks runs, and what of that has been paid for before.
fn paid_again(tasks: &[&Task]) -> String {
    let (mut samples, mut calls) = (0_usize, Vec::new());
    for task in tasks {
        samples = samples.saturating_add(task.unlisted_slots());
        for slot in task.slots.iter().filter(|slot| !is_reused(task, slot)) {
            samples = samples.saturating_add(1);
            calls.extend(task.calls_of(slot));
        }
    }
    let answered = calls.iter().filter(|call| call.is_answered()).count();
    let unknown = calls.iter().filter(|call| call.is_unknown()).count();
    let mut text = format!("It runs {}", count(samples, "sample"));
    if tasks.iter().any(|task| task.ids_are_shuffled) {
        text += " (it keeps nothing of a shuffled dataset without ids)";
    }
    text += &match money::reported(calls.iter().copied()) {
        _ if answered == 0 => ", and repeats no call that is known to have been answered.".into(),
        Some(cost) => format!(
            ", and pays again for {} ({}).",
            count(answered, "answered call"),
            Dollars::Rounded.about(&cost)
        ),
        None => format!(
            ", and pays again for {} (--prices gives the cost).",
            count(answered, "answered call")
        ),
    };
    if unknown > 0 {
        let held = money::held(calls.iter().copied());
        let most = held.map_or(String::new(), |held| {
            format!(" (at most {})", Dollars::Rounded.at_most(&held))
        });
        text += &format!(
            " It also repeats {} that may have been billed{most}.",
            count(unknown, "call")
        );
    }
    if tasks.iter().any(|task| has_strayed_from_its_buffer(task)) {
        text += " It would repeat fewer if the log and its buffer were where Inspect wrote them, under the same names.";
    }
    if tasks.iter().any(|task| !task.complete) {
        text += " Calls are missing from the evidence, so it may repeat more.";
    }
    text
}
