//! What to do about a stopped task, as commands to paste.

use crate::base::count;
use crate::run::{NextStep, SuggestedCommand, Verdict};
use crate::sources::inspect::evidence::Spec;
use crate::sources::inspect::judge::{Ruling, Task};

fn is_settled(task: &Task) -> bool {
    task.slots.iter().all(|slot| task.ruling(slot) == Ruling::Finished)
}

/// Saves the witnesses that Inspect will delete.
pub fn keep(task: &Task) -> Option<NextStep> {
    let evidence = task.evidence;
    let needed = !evidence.buffers.is_empty()
        || !is_settled(task)
        || task.calls.iter().any(|call| !call.is_answered());
    if evidence.perishable.is_empty() || evidence.running || !needed {
        return None;
    }
    let folder = format!("evidence-{}", evidence.logs.last()?.spec.task_id.replace('/', "-"));
    let files = evidence.perishable.clone();
    let why = match evidence.buffers.is_empty() {
        true => "Inspect keeps only its ten newest traces. Make a copy, to name with --trace:",
        false => {
            "Inspect deletes the buffer when it recovers the log, and sweeps it away after three \
             days; it keeps only ten traces. Before you run Inspect again, copy them, and from \
             then on name the copies with --buffer and --trace:"
        }
    };
    Some(NextStep::run(why, SuggestedCommand::CopyIntoNewFolder { files, folder }))
}

pub fn slots(task: &Task) -> Option<NextStep> {
    let command = SuggestedCommand::SlotsOfInspect(task.evidence.named.clone());
    (!is_settled(task) && !task.evidence.running)
        .then(|| NextStep::run("See which samples are safe to run again:", command))
}

pub fn rerun(task: &Task) -> Option<NextStep> {
    if is_settled(task) || task.verdict() > Verdict::Open {
        return None;
    }
    const RETRY: &str = "`inspect eval-retry` runs every unfinished sample, whatever it has sent.";
    if task.safe_sample_ids.is_empty() {
        return Some(NextStep::note(format!(
            "No sample is proved safe in all its epochs. {RETRY}"
        )));
    }
    let Spec { task: name, task_file, model, epochs, .. } = &task.evidence.logs.last()?.spec;
    let target = task_file.as_ref().map_or(name.clone(), |file| format!("{file}@{name}"));

    Some(NextStep::run(
        format!(
            "{RETRY} For just the {} that sent nothing in any epoch, run this once, with the \
             first run's other options:",
            count(task.safe_sample_ids.len(), "sample")
        ),
        SuggestedCommand::InspectEval {
            task: target,
            model: model.clone(),
            epochs: *epochs,
            sample_ids: task.safe_sample_ids.clone(),
        },
    ))
}
