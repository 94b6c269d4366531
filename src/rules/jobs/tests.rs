//! A case for each row of the tables in `docs/jobs.md`.

use MissKind::{Failed, Left, Refused};
use ReplayChoice::{Own, Undelivered, Unfinished};
use Restart::{Afresh, CarriesOn, Resumes, Unknown};

use super::*;
use crate::format::{InspectLogs, KeptReply, ReplayChoice, ReplayQuestion, ReplayTerms};

struct Story {
    setup: SegmentSetup,
    outcome: Option<CommandOutcome>,
    account: Account,
    notes: Vec<RunNote>,
}

#[derive(Default)]
struct Store(Vec<Story>);

fn key(request: u8) -> Digest {
    Digest::of([request])
}

fn line(words: &str, restart: Restart) -> CommandLine {
    CommandLine {
        resumes: None,
        least_tasks: None,
        whole_sha256: Digest::of(words),
        sha256: Digest::of(words),
        program: "mine".into(),
        harness: (restart != Unknown).then(|| label("inspect")),
        restart,
        files: [("task.py".into(), key(0))].into(),
    }
}

fn edited(mut line: CommandLine) -> CommandLine {
    line.files.insert("task.py".into(), key(1));
    line
}

fn wish(job: &str, replay: Option<ReplayChoice>) -> JobWish {
    JobWish { job: (!job.is_empty()).then(|| label(job)), replay }
}

fn exit(code: i32) -> CommandOutcome {
    CommandOutcome { exit_code: Some(code), ..CommandOutcome::default() }
}

fn missed(request: u8, how: MissKind) -> RunNote {
    RunNote::Missed { key: key(request), how }
}

fn again(request: u8, marked: bool) -> RunNote {
    RunNote::AskedAgain { key: key(request), marked }
}

impl Store {
    fn with_jobs<T>(&self, read: impl FnOnce(&Jobs) -> T) -> T {
        let batches = Default::default();
        let records = (1..).zip(&self.0).map(|(number, story)| RunRecord {
            number,
            setup: &story.setup,
            outcome: story.outcome.as_ref(),
            account: &story.account,
            replayed: &[],
            notes: &story.notes,
            batches: &batches,
        });
        read(&Jobs::of(&records.collect::<Vec<_>>()))
    }

    fn start(&self, line: &CommandLine, wish: JobWish) -> Result<RunStart, JobQuestion> {
        self.with_jobs(|jobs| jobs.start(line, wish))
    }

    /// Adds a run in which these requests were answered.
    fn run(
        &mut self,
        line: &CommandLine,
        wish: JobWish,
        answered: &[u8],
        outcome: CommandOutcome,
    ) -> &mut Story {
        let start = self.start(line, wish).unwrap();
        let mut setup = SegmentSetup { job: Some(start.terms), ..SegmentSetup::default() };
        let answered_question = start.answer.map(|answer| (ReplayQuestion::Restart, answer));
        setup.replay = Some(ReplayTerms { answered: answered_question, ..ReplayTerms::default() });
        (setup.worker.command_sha256, setup.worker.files) = (line.whole_sha256, line.files.clone());
        let mut account = Account::default();
        for (index, request) in (1..).zip(answered) {
            let amount = crate::base::Money::new(1, 0);
            let reservation = crate::format::LedgerLine::reservation(
                index,
                label("p"),
                label("m"),
                key(*request),
                amount,
            );
            account.apply(reservation).unwrap();
            let reply = KeptReply { key: key(*request), delivered: true, ..KeptReply::default() };
            account.replies.push(crate::rules::ReplyEntry {
                call: index,
                reserved_in: None,
                is_batch_line: false,
                reply: reply.into(),
            });
        }
        self.0.push(Story { setup, outcome: Some(outcome), account, notes: Vec::new() });
        self.0.last_mut().unwrap()
    }

    fn shortfall(&self) -> Option<Shortfall> {
        self.with_jobs(|jobs| jobs.list.last().unwrap().shortfall)
    }
}

#[test]
fn the_first_row_that_fits_gives_a_run_its_job() {
    let (mut store, retry) = (Store::default(), line("retry", Resumes));
    let job = |store: &Store, line: &CommandLine, named| {
        store.start(line, wish(named, Some(Own))).map(|start| start.terms.name.to_string())
    };
    store.run(&line("a", Afresh), wish("a", None), &[1], exit(0));
    store.run(&line("script", Unknown), wish("script", None), &[1], exit(1));
    assert_eq!(job(&store, &line("a", Afresh), "other"), Ok("other".into()));
    assert_eq!(job(&store, &line("a", Afresh), ""), Ok("a".into()));
    assert_eq!(job(&store, &line("new", Afresh), ""), Ok("mine-11507a0e".into()));
    assert!(
        job(&store, &retry, "").unwrap().starts_with("mine-"),
        "no job of its harness is unfinished"
    );

    store.run(&line("b", Afresh), wish("b", None), &[1], exit(1));
    assert_eq!(job(&store, &retry, ""), Ok("b".into()));
    assert!(job(&store, &line("set", CarriesOn), "").unwrap().starts_with("mine-"));
    let wrote_log = CommandOutcome { results: [("c.eval".into(), key(9))].into(), ..exit(1) };
    store.run(&line("c", Afresh), wish("c", None), &[1], wrote_log);
    assert_eq!(job(&store, &retry, ""), Err(JobQuestion::WhichJob(vec![label("b"), label("c")])));
    let of_log = CommandLine { files: [("moved.eval".into(), key(9))].into(), ..retry };
    assert_eq!(job(&store, &of_log, ""), Ok("c".into()));
}

#[test]
fn the_first_row_that_fits_gives_a_run_its_replies() {
    let job = label("j");
    let no_log = || CommandOutcome { inspect_logs: Some(InspectLogs::Missing), ..exit(0) };
    let looks_finished = |shortfall| Err(JobQuestion::LooksFinished(job, shortfall));
    for (row, ended, notes, now, expected) in [
        ("carries on", exit(0), vec![], line("l", CarriesOn), Ok(Undelivered)),
        ("resumes", exit(1), vec![], line("l", Resumes), Ok(Undelivered)),
        ("a file has changed", exit(0), vec![], edited(line("l", Afresh)), Ok(Undelivered)),
        ("finished", exit(0), vec![], line("l", Afresh), Err(JobQuestion::Finished(job))),
        (
            "unconfirmed",
            no_log(),
            vec![],
            line("l", Afresh),
            looks_finished(Shortfall::Unconfirmed),
        ),
        (
            "a gap",
            exit(0),
            vec![missed(2, Failed)],
            line("l", Afresh),
            looks_finished(Shortfall::Unanswered(1)),
        ),
        ("afresh", exit(1), vec![], edited(line("l", Afresh)), Ok(Unfinished)),
        ("unknown", exit(1), vec![], line("l", Unknown), Err(JobQuestion::Restart(job))),
    ] {
        let mut store = Store::default();
        assert_eq!(store.start(&now, wish("j", None)).unwrap().terms.replay, Undelivered, "new");
        store.run(&line("l", Unknown), wish("j", None), &[1], ended).notes = notes;
        assert_eq!(store.start(&now, wish("j", None)).map(|it| it.terms.replay), expected, "{row}");
    }
}

#[test]
fn an_answer_is_for_one_line_and_one_question_until_a_file_changes() {
    let (mut store, script) = (Store::default(), line("script", Unknown));
    let replay = |store: &Store, line: &CommandLine| {
        store.start(line, wish("j", None)).map(|it| it.terms.replay).ok()
    };
    store.run(&script, wish("j", None), &[], CommandOutcome { refused_calls: 1, ..exit(1) });
    assert_eq!(replay(&store, &script), Some(Undelivered), "both answers would serve the same");
    store.run(&script, wish("j", Some(Unfinished)), &[1], exit(1));
    assert_eq!(replay(&store, &script), Some(Unfinished));
    assert_eq!(replay(&store, &line("script --continue", Unknown)), None);
    assert_eq!(replay(&store, &edited(line("script", Unknown))), None);
    store.run(&script, wish("j", None), &[1], exit(0));
    assert_eq!(replay(&store, &script), None);
}

#[test]
fn each_rule_keeps_a_job_from_being_finished() {
    let logs = |logs, has_failed_log| CommandOutcome {
        inspect_logs: Some(logs),
        has_failed_log,
        ..exit(0)
    };
    let gap = Some(Shortfall::Unanswered(1));
    for (outcome, answered, notes, expected) in [
        (exit(0), &[1][..], vec![], None),
        (CommandOutcome { ran_to_end: true, ..exit(100) }, &[1], vec![], None),
        (exit(1), &[1], vec![], Some(Shortfall::Ending)),
        (CommandOutcome { interrupted: true, ..exit(0) }, &[1], vec![], Some(Shortfall::Ending)),
        (
            CommandOutcome { left_calling: true, ..exit(0) },
            &[1],
            vec![],
            Some(Shortfall::LeftCalling),
        ),
        (CommandOutcome { refused_calls: 1, ..exit(0) }, &[1], vec![], Some(Shortfall::Refused)),
        (logs(InspectLogs::Clean, true), &[1], vec![], Some(Shortfall::FailedLog)),
        (logs(InspectLogs::Missing, false), &[1], vec![], Some(Shortfall::Unconfirmed)),
        (logs(InspectLogs::Clean, false), &[1], vec![missed(2, Left)], None),
        (logs(InspectLogs::SampleErrors, false), &[1], vec![missed(2, Left)], gap),
        (exit(0), &[1], vec![missed(1, Failed), again(1, false)], None),
        (exit(0), &[1, 2, 2], vec![missed(1, Failed), again(1, false)], gap),
        (exit(0), &[1, 2, 2], vec![missed(1, Failed), again(1, true)], None),
        (exit(0), &[1], vec![missed(1, Failed), missed(1, Left), again(1, true)], gap),
        (exit(0), &[1], vec![missed(1, Failed), again(1, true), missed(1, Failed)], gap),
    ] {
        let mut store = Store::default();
        store.run(&line("l", Unknown), JobWish::default(), answered, outcome).notes = notes.clone();
        assert_eq!(store.shortfall(), expected, "{answered:?} {notes:?}");
    }
}

#[test]
fn a_run_that_carries_on_inherits_what_was_missed_and_one_that_starts_afresh_does_not() {
    let script = line("script", Unknown);
    let died = || {
        let (mut store, refused) =
            (Store::default(), CommandOutcome { refused_calls: 2, ..exit(1) });
        let in_flight = [missed(3, Left), RunNote::DiedAsking { key: key(3) }];
        store.run(&script, JobWish::default(), &[1], refused).notes =
            [[missed(2, Refused), missed(2, Refused)], in_flight].concat();
        store
    };
    let mut store = died();
    for (answered, expected) in [(&[][..], Some(2)), (&[2, 4], Some(1)), (&[2], None), (&[], None)]
    {
        store.run(&script, wish("", Some(Undelivered)), answered, exit(0));
        assert_eq!(store.shortfall(), expected.map(Shortfall::NeverAskedAgain), "{answered:?}");
    }
    let mut store = died();
    store.run(&script, wish("", Some(Unfinished)), &[1], exit(0));
    assert_eq!(store.shortfall(), None);
}

#[test]
fn a_run_that_made_no_call_makes_no_job_and_changes_none() {
    let mut store = Store::default();
    store.run(&line("set", CarriesOn), JobWish::default(), &[], exit(0));
    assert!(store.with_jobs(|jobs| jobs.list.is_empty()));
    store.run(&line("l", Afresh), JobWish::default(), &[1], exit(0));
    store.run(&line("l", Afresh), wish("", Some(Own)), &[], exit(1));
    assert_eq!(store.shortfall(), None);
}

#[test]
fn the_runs_of_earlier_releases_are_one_job_whose_lines_keep_their_own_replies() {
    let mut store = Store::default();
    for words in ["a", "b"] {
        store.run(&line(words, Afresh), JobWish::default(), &[1], exit(0)).setup.job = None;
    }
    store.with_jobs(|jobs| {
        let (a, job) = (line("a", Afresh), label(EARLIER_RUNS));
        assert_eq!(jobs.start(&a, JobWish::default()).err(), Some(JobQuestion::Finished(job)));
        let own = jobs.runs_to_serve(&a, job, Own);
        assert!(own.iter().map(|run| run.record.number).eq([1]));
        assert_eq!(jobs.run_to_retrace(&a, None).unwrap().record.number, 1);
    });
}
