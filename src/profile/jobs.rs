//! A function for each command: load, judge, and store what the verdict calls for.

use std::env;
use std::time::Duration;

use anyhow::Result;
use camino::Utf8Path;
use serde_json::value::RawValue;

use super::audit::{self, AuditReport};
use super::codes;
use super::context::{self, ContextReport};
use super::db::{self, Editor, PATIENCE, Reader};
use super::decide::{self, DecisionReport, DecisionRequest};
use super::events::LocalEvent;
use super::export::ExportFolder;
use super::facts::{EventCounts, FactsReport, Replay};
use super::gate::{self, GateOutcome, GateReport, Origin, Question, Scene, Settings};
use super::refusal::{Ground, ProfileRefusal};
use super::values::{EventId, Id};
use crate::base::{Finding, Time};

/// Someone is waiting for a reply, which is better without facts than late.
const CONTEXT_PATIENCE: Duration = Duration::from_secs(1);

/// Does work on the database at `path`, and adds advice to any error from SQLite.
fn using<T>(path: &Utf8Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| db::explained(path, error))
}

fn derive_facts(db: &Editor, counts: EventCounts) -> Result<FactsReport> {
    let mut replay = Replay::default();
    db.reader.each_acceptance(|event| replay.add(event))?;
    let mut report = replay.report(counts);
    db.replace_facts(&report.facts)?;
    let opted_out = db.reader.all_opt_outs()?;
    report
        .facts
        .retain(|fact| !opted_out.contains(&(fact.project_id.clone(), fact.user_id.clone())));
    Ok(report)
}

fn unknown_project(db: &Reader, project: &Id) -> Result<Option<Finding>> {
    let finding = codes::UNKNOWN_PROJECT.says(format!("the database has no project {project}"));
    Ok((!db.knows_project(project)?).then_some(finding))
}

pub fn import(
    path: &Utf8Path,
    folder: &Utf8Path,
    may_lift: bool,
) -> Result<Result<FactsReport, ProfileRefusal>> {
    let export = ExportFolder::open(folder)?;
    // A first import that fails leaves an empty file. Another import may have it open, so it stays.
    using(path, || {
        let db = Editor::open_or_create(path)?;
        let (counts, findings) = db.ingest(&export, may_lift)?;
        if findings.iter().any(Finding::is_error) {
            return Ok(Err(ProfileRefusal { error: Ground::BadExport, findings }));
        }
        let mut report = derive_facts(&db, counts)?;
        report.findings.extend(findings);
        db.commit()?;
        Ok(Ok(report))
    })
}

pub fn rebuild(path: &Utf8Path) -> Result<FactsReport> {
    using(path, || {
        let db = Editor::open(path)?;
        let events = db.reader.event_count()?;
        let counts =
            EventCounts { event_lines: events, distinct_events: events, ..Default::default() };
        let report = derive_facts(&db, counts)?;
        db.commit()?;
        Ok(report)
    })
}

pub fn gate(path: &Utf8Path, question: Question) -> Result<GateReport> {
    let variable = |name: &str| env::var_os(name).map(|value| value.to_string_lossy().into_owned());
    if let Some(switch) = question.origin.switched_off(variable) {
        return Ok(GateReport::disabled(question, switch));
    }
    using(path, || {
        if question.origin == Origin::Tick {
            return Ok(ask(&Reader::open(path, PATIENCE)?, question)?.0);
        }
        let db = Editor::open(path)?;
        let (mut report, scene) = ask(&db.reader, question)?;
        if let Some(scene) = scene.filter(|_| report.writes_skip_event) {
            let seq_next = db.reader.seq_next(&report.question.project_id, &scene.session_id)?;
            report.events =
                gate::skip_events(&scene, seq_next, EventId::series(report.question.at));
            db.append(&report.events)?;
            db.commit()?;
        }
        Ok(report)
    })
}

fn ask(db: &Reader, question: Question) -> Result<(GateReport, Option<Scene>)> {
    let project = question.project_id.clone();
    let scene = db.scene(&project, question.at, question.settings)?;
    let mut report = match &scene {
        Some(scene) => gate::judge(question, scene, db.backlog(&project, scene.window)?),
        None => GateReport::new(question, GateOutcome::NoSession),
    };
    report.findings.extend(unknown_project(db, &project)?);
    Ok((report, scene))
}

pub fn decide(
    path: &Utf8Path,
    request: &DecisionRequest,
) -> Result<Result<DecisionReport, ProfileRefusal>> {
    using(path, || {
        let db = Editor::open(path)?;
        let member_rows = db.reader.member_rows(&request.project_id, Time::END)?;
        let hypothesis = db.reader.hypothesis(&request.project_id, &request.hypothesis_id)?;
        let verdict = decide::judge(request, &member_rows, hypothesis, EventId::series(request.at));
        if let Ok(report) = &verdict {
            db.append(&report.events)?;
            db.add_decision(request, report.status)?;
            if report.makes_fact {
                // The same replay as `rebuild`, so the two cannot disagree.
                derive_facts(&db, EventCounts::default())?;
            }
            db.commit()?;
        }
        Ok(verdict)
    })
}

/// Never fails: a turn goes on without the facts.
pub fn context(path: &Utf8Path, project: &Id, user: &Id, agent: Option<&str>) -> ContextReport {
    let report = using(path, || {
        let db = Reader::open(path, CONTEXT_PATIENCE)?;
        let mut report = context::compose(&db.author(project, user)?, agent);
        report.findings.extend(unknown_project(&db, project)?);
        Ok(report)
    });
    report.unwrap_or_else(|error| ContextReport::unavailable(format!("{error:#}")))
}

pub fn audit(path: &Utf8Path, cutover: Time, settings: Settings) -> Result<AuditReport> {
    using(path, || {
        let db = Reader::open(path, PATIENCE)?;
        let (past, unattributed) = audit::attribute(db.endings()?, &db.calls()?);
        let mut rounds = Vec::new();
        for round in past {
            let scene = match &round.ending.project_id {
                Some(project) => db.scene(project, round.at, settings)?,
                None => None,
            };
            rounds.push(round.judge(scene.as_ref(), cutover));
        }
        Ok(audit::report(rounds, unattributed, cutover, settings))
    })
}

pub fn local_events(path: &Utf8Path) -> Result<Vec<LocalEvent<Box<RawValue>>>> {
    using(path, || Ok(Reader::open(path, PATIENCE)?.local_events()?))
}
