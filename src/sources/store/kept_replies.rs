//! A wrapped command's kept replies, as `outputs` prints them.

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde::Serialize;

use crate::audit::Audit;
use crate::base::{Label, Money, unable};
use crate::format::{CallId, KeptReply};
use crate::store::{self, Folder};
use crate::wire::{self, Transcript};

#[derive(Serialize)]
pub struct ReplyLine {
    /// The job that paid for it.
    job: Option<Label>,
    /// The run that bought it, and its number there.
    run: u32,
    call: u32,
    model: Label,
    /// Null while the call is held.
    cost_usd: Option<Money>,
    /// The jobs that got it. With none, no command has seen it.
    used_by: Vec<Label>,
    /// Only a request that the provider rejected has one, and its text is the provider's error.
    #[serde(skip_serializing_if = "Option::is_none")]
    http_status: Option<u16>,
    #[serde(flatten)]
    said: Transcript,
}

/// In the order in which they were kept. `job` picks those that it bought or got. `call` picks one, as `RUN/NUMBER` or
/// by the provider's id.
pub fn kept_replies<'a>(
    audit: &'a Audit,
    root: &'a Folder,
    job: Option<&'a str>,
    call: Option<&'a str>,
) -> Result<impl Iterator<Item = Result<ReplyLine>> + 'a> {
    let jobs = audit.jobs();
    if let Some(name) = job.filter(|name| jobs.list.iter().all(|it| it.name.as_str() != *name)) {
        return Err(unable(
            format!("the store has no job {name}"),
            "`attestor reconcile` lists its jobs",
        ));
    }
    let mut uses: Vec<_> = jobs
        .runs
        .iter()
        .flat_map(|run| run.record.got().into_iter().filter_map(|id| Some((id, run.job?))))
        .collect();
    uses.sort_unstable();
    uses.dedup();
    let buyers: HashMap<_, _> = jobs.runs.iter().map(|run| (run.record.number, run.job)).collect();
    let accounts = audit.timeline.segments.iter().filter_map(|it| Some((it.number, it.account()?)));
    let entries = accounts.flat_map(|(segment, account)| {
        account.placed_replies().map(move |(offset, entry)| (segment, offset, entry))
    });
    let mut lines = entries
        .filter_map(move |(segment, offset, entry)| {
            let id = entry.origin(segment);
            let bought = audit.timeline.segment(id.segment)?.account()?.call(id.call)?;
            let ids = audit
                .timeline
                .batches
                .latest(id.segment, bought)
                .ids
                .as_deref()
                .unwrap_or_default();
            let is_named = |name: &str| {
                name == format!("{}/{}", id.segment, id.call) || ids.split(' ').any(|it| it == name)
            };
            let (buyer, used_by) = (buyers.get(&id.segment).copied().flatten(), users(&uses, id));
            let is_for = |name: &str| buyer.iter().chain(&used_by).any(|it| it.as_str() == name);
            (call.is_none_or(is_named) && job.is_none_or(is_for)).then(|| {
                let said = read(root, segment, offset, &entry.reply).with_context(|| {
                    format!("cannot read the reply to call {}/{}", id.segment, id.call)
                })?;
                Ok(ReplyLine {
                    job: buyer,
                    run: id.segment,
                    call: id.call,
                    model: bought.names.model,
                    cost_usd: audit.timeline.cost_of(id).cloned(),
                    used_by,
                    http_status: entry.reply.details.status,
                    said,
                })
            })
        })
        .peekable();
    if let Some(name) = call.filter(|_| lines.peek().is_none()) {
        return Err(unable(
            format!(
                "no reply to call {name} is kept{}",
                job.map_or(String::new(), |it| format!(" for job {it}"))
            ),
            "a call that failed or was cut off has none; name another by its run and number, as in 2/17, or by the provider's id",
        ));
    }
    Ok(lines)
}

/// `uses` is sorted.
fn users(uses: &[(CallId, Label)], id: CallId) -> Vec<Label> {
    let from = &uses[uses.partition_point(|(used, _)| *used < id)..];
    from.iter().take_while(|(used, _)| *used == id).map(|(_, job)| *job).collect()
}

fn read(root: &Folder, segment: u32, offset: u64, reply: &KeptReply) -> Result<Transcript> {
    wire::transcript(
        reply,
        &zstd::decode_all(&store::read_frame(root, segment, offset, reply)?[..])?,
    )
}
