//! The ids of the samples that sent nothing, as `inspect eval --sample-id` takes them.

use foldhash::HashMap;

use super::task::Task;
use crate::base::Finding;
use crate::sources::inspect::codes;
use crate::sources::inspect::evidence::Spec;

/// Inspect numbers samples without ids after it has shuffled them. Ids that a shuffle has left in
/// rising order must have been given after it.
pub fn are_positions_in_a_shuffle(spec: &Spec) -> bool {
    let number = |id: &String| id.matches(char::is_numeric).collect::<String>().parse::<u64>().ok();
    let numbers: Option<Vec<_>> = spec.sample_ids.iter().map(number).collect();
    spec.shuffled && numbers.is_some_and(|numbers| numbers.is_sorted())
}

/// The option runs every epoch of a sample, so every epoch must be safe.
pub fn safe_ids(task: &Task, findings: &mut Vec<Finding>) -> Vec<&'static str> {
    if task.ids_are_shuffled {
        return Vec::new();
    }
    let samples = || task.slots.chunk_by(|a, b| a.key.scenario() == b.key.scenario());
    let mut spellings = HashMap::<&str, usize>::default();
    for slot in samples().filter_map(<[_]>::first) {
        *spellings.entry(normalised(slot.key.scenario())).or_default() += 1;
    }
    let name = task.newest_spec().map_or("", |spec| &spec.task);
    let safe = samples().filter(|slots| slots.iter().all(|it| task.ruling(it).is_safe_to_run()));
    let (ids, unselectable): (Vec<_>, Vec<_>) = safe
        .filter_map(|slots| Some(slots.first()?.key.scenario()))
        .partition(|id| is_literal(id, name) && spellings.get(normalised(id)) == Some(&1));
    findings.extend(unselectable.into_iter().map(|id| {
        codes::ID_UNSELECTABLE.says(format!("Inspect would not take {id:?} for that one sample"))
    }));
    ids
}

/// Inspect takes `7` and `007` for one id.
fn normalised(id: &str) -> &str {
    if id.bytes().all(|byte| byte.is_ascii_digit()) { id.trim_start_matches('0') } else { id }
}

/// Inspect splits the option at commas, trims each part, strips `TASK:`, and expands patterns.
fn is_literal(id: &str, task: &str) -> bool {
    let scoped = id.split_once(':').is_some_and(|(it, _)| it.to_lowercase() == task.to_lowercase());
    let special = |c: char| matches!(c, ',' | '*' | '?' | '[') || c.is_control();
    !id.is_empty() && id.trim() == id && !id.contains(special) && !scoped
}
