//! Which lines of the traces are this task's. One process can run many evals, and a call's line
//! names its task and its sample, but not its log.

use crate::base::{Finding, count};
use crate::sources::inspect::codes;
use crate::sources::inspect::evidence::{Sent, Spec, TaskEvidence, Trace, TracedEval};
use crate::store::Stored;

/// One run of the task, as a trace shows it.
pub struct Eval<'a> {
    pub trace: &'a Stored<Trace>,
    pub span: &'a TracedEval,
    /// The name of the log that it wrote.
    pub log: &'a str,
    /// The calls that are certainly its own.
    pub sends: Vec<&'a Sent>,
    /// How many others may be its own, or those of an eval that ran beside it.
    pub ambiguous: usize,
}

pub fn of<'a>(evidence: &'a TaskEvidence, findings: &mut Vec<Finding>) -> Vec<Eval<'a>> {
    let Some(spec) = evidence.logs.last().map(|log| &log.record.spec) else { return Vec::new() };
    let mut evals = Vec::<Eval>::new();
    for trace in &evidence.traces {
        let ours = trace.record.writes.iter().filter(|(name, _)| {
            spec.task_wrote(name) || evidence.logs.iter().any(|log| log.record.run_wrote(name))
        });
        for eval in ours.filter_map(|(log, line)| eval(trace, spec, log, *line)) {
            // Two copies of one trace must not count its calls twice.
            match evals.iter_mut().find(|known| known.span.id == eval.span.id) {
                Some(known) if known.trace.record.lines < trace.record.lines => *known = eval,
                Some(_) => (),
                None => evals.push(eval),
            }
        }
    }
    evals.sort_by_key(|eval| eval.span.at);
    for eval in &evals {
        let outside = eval.trace.record.lines_outside_evals();
        if let Some(&first) = outside.first() {
            let message = format!("it shows {} outside the eval", count(outside.len(), "call"));
            findings.push(codes::TRACE_OUTSIDE.at(eval.trace.path(), message).line(first));
        }
    }
    evals
}

/// The eval that wrote `log` at `line`.
fn eval<'a>(trace: &'a Stored<Trace>, spec: &Spec, log: &'a str, line: u32) -> Option<Eval<'a>> {
    let title = format!("task: {} ({})", spec.task, spec.model);
    let open: Vec<_> = trace.record.evals.iter().filter(|span| span.covers(line)).collect();
    let span = *open.iter().max_by_key(|span| span.title == title)?;
    // Evals that differ only in their arguments have one title.
    let certain = open.len() == 1 || open.iter().filter(|span| span.title == title).count() == 1;
    let overlaps = |it: &&TracedEval| it.covers(span.first_line) || span.covers(it.first_line);
    let others: Vec<_> = trace.record.evals.iter().filter(overlaps).collect();
    let (mut sends, mut ambiguous) = (Vec::new(), 0);
    for send in trace.record.sends.iter().filter(|send| span.covers(send.line)) {
        let beside = || others.iter().filter(|other| other.covers(send.line));
        match (may_be_of(send, span), beside().any(|other| may_be_of(send, other))) {
            _ if !certain => ambiguous += 1,
            _ if beside().next().is_none() => sends.push(send),
            (true, false) => sends.push(send),
            (false, true) => (),
            _ => ambiguous += 1,
        }
    }
    Some(Eval { trace, span, log, sends, ambiguous })
}

fn may_be_of(send: &Sent, span: &TracedEval) -> bool {
    let rest = |task: &str| span.title.strip_prefix("task: ")?.strip_prefix(task);
    send.task.is_none_or(|task| rest(&task).is_some_and(|rest| rest.starts_with(" (")))
}
