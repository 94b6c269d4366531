//! Where each result of a wrapped command came from.

use std::collections::BTreeSet;

use crate::audit::Audit;
use crate::base::number_ranges;
use crate::format::CallId;
use crate::report::{CallsOfRun, ResultOrigin};

pub fn result_origins(audit: &Audit) -> Vec<ResultOrigin> {
    let (jobs, mut origins) = (audit.jobs(), Vec::new());
    for run in &jobs.runs {
        let Some(outcome) = run.record.outcome.filter(|it| it.written().next().is_some()) else {
            continue;
        };
        let work = jobs.carried_on_by(run).into_iter().chain([run]);
        let got = Vec::from_iter(work.flat_map(|it| it.record.got()).collect::<BTreeSet<_>>());
        let calls: Vec<_> = got
            .chunk_by(|a, b| a.segment == b.segment)
            .map(|ids| calls_of_run(audit, ids))
            .collect();
        origins.extend(outcome.written().map(|(path, sha256)| ResultOrigin {
            path: path.clone(),
            sha256: *sha256,
            job: run.job.map(|name| name.to_string()),
            run: run.record.number,
            is_complete: run.shortfall.is_none(),
            inputs: run.record.setup.worker.files.clone(),
            cost_usd: calls.iter().map(|it| &it.cost_usd).sum(),
            calls: calls.clone(),
        }));
    }
    origins
}

/// The `ids` are of one run, and in order.
fn calls_of_run(audit: &Audit, ids: &[CallId]) -> CallsOfRun {
    let costs = || ids.iter().filter_map(|id| audit.timeline.cost_of(*id));
    CallsOfRun {
        run: ids[0].segment,
        count: ids.len(),
        numbers: number_ranges(&ids.iter().map(|id| id.call).collect::<Vec<_>>()),
        cost_usd: costs().sum(),
        of_unknown_cost: ids.len() - costs().count(),
    }
}
