//! The batches of a store, and what has become of each line. It is pure, and a live run keeps it up to date with the
//! same records that the audit reads.
//!
//! A line is bought once, for one batch: its *buyer*. If that batch's client dies, a later batch may take the line in
//! place of an equal one of its own. The latest batch to have a line is its *holder*, and only the holder's client
//! may get its result. That is what keeps a line from being counted twice.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::account::Call;
use crate::base::{Digest, Label, Money};
use crate::format::{BatchRecord, CallId, KeptReply, MissKind, ResultFiles, RunNote, Submission};

/// What has become of a line.
#[derive(Clone)]
pub enum LineState {
    /// Its result has not been seen, and its reservation is held.
    Outstanding,
    Kept(Box<KeptLine>),
    /// It has no reply to give. With the provider's status and word for that, if it gave them.
    Failed(Option<u16>, Option<Label>),
}

#[derive(Clone)]
pub struct KeptLine {
    /// The segment whose file has the reply, and where in that file it starts.
    pub segment: u32,
    pub offset: u64,
    pub reply: KeptReply,
    /// Zero if it is not known.
    pub cost: Money,
}

impl LineState {
    /// `kept` is the call's reply, with its segment and its offset there.
    pub fn after(call: &Call, kept: Option<(u32, u64, KeptReply)>) -> Self {
        let cost = call.cost.clone().unwrap_or_default();
        match kept {
            Some((segment, offset, reply)) => {
                Self::Kept(KeptLine { segment, offset, reply, cost }.into())
            }
            None => Self::Failed(
                call.http_status(),
                call.details.as_ref().and_then(|it| it.provider_code),
            ),
        }
    }

    pub fn is_outstanding(&self) -> bool {
        matches!(self, Self::Outstanding)
    }

    /// Whether it has a reply that is a model's, and no rejection.
    pub fn is_answered(&self) -> bool {
        matches!(self, Self::Kept(kept) if !kept.reply.is_rejection())
    }
}

#[derive(Clone)]
pub struct BatchLine {
    pub key: Digest,
    /// Both are positions among the batches.
    pub buyer: usize,
    pub holder: usize,
    pub state: LineState,
}

#[derive(Clone)]
pub struct Batch {
    /// The run that submitted it.
    pub run: u32,
    pub submission: Submission,
    /// How many of the lines that were bought for it are outstanding.
    pub outstanding: usize,
    /// The later runs that have asked for it by its id.
    pub claimed_in: BTreeSet<u32>,
    pub delivered_in: BTreeSet<u32>,
    pub is_cancelled: bool,
    /// Known once the provider has ended what was bought for it.
    pub result_files: Option<ResultFiles>,
    /// Its client lived, and means to fetch the results later, by the id.
    pub is_awaited: bool,
}

impl Batch {
    pub fn calls(&self) -> impl Iterator<Item = CallId> {
        self.submission.lines.iter().map(|line| line.call)
    }

    pub fn bought_calls(&self) -> impl Iterator<Item = CallId> {
        self.submission.lines.iter().filter(|line| line.bought.is_some()).map(|line| line.call)
    }
}

/// What one run's batches mean for its job.
#[derive(Default)]
pub struct RunBatches {
    pub has_submitted: bool,
    /// The lines whose results it was given, or means to fetch later.
    pub got: Vec<CallId>,
    /// How many of those have a model's reply, and how many are still to come.
    pub answered: usize,
    pub outstanding: usize,
    /// How many of the answered ones it was given itself, and so may have used.
    pub given: usize,
    /// Which of them failed, and which later lines may have made up for that.
    pub notes: Vec<RunNote>,
    /// The earlier runs whose batches it fetched.
    pub fetched_from: BTreeSet<u32>,
}

#[derive(Clone, Default)]
pub struct Batches {
    /// Oldest first.
    pub list: Vec<Batch>,
    by_id: HashMap<String, usize>,
    lines: HashMap<CallId, BatchLine>,
}

impl Batches {
    /// The position of the batch that a client knows by this id.
    pub fn find(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub fn line(&self, call: CallId) -> Option<&BatchLine> {
        self.lines.get(&call)
    }

    pub fn lines(&self) -> impl Iterator<Item = (CallId, &BatchLine)> {
        self.lines.iter().map(|(call, line)| (*call, line))
    }

    pub fn lines_of(&self, batch: usize) -> impl Iterator<Item = &BatchLine> {
        self.list[batch].calls().filter_map(|call| self.line(call))
    }

    /// The id of a later batch that has taken one of this one's lines.
    pub fn successor_of(&self, batch: usize) -> Option<&str> {
        let holder = self.lines_of(batch).map(|line| line.holder).find(|it| *it != batch)?;
        Some(&self.list[holder].submission.id)
    }

    /// Takes in a run's next record. `Err` says which rule it breaks.
    pub fn apply(&mut self, run: u32, record: BatchRecord) -> Result<(), &'static str> {
        match record {
            BatchRecord::Submitted(submission) => self.add(run, *submission)?,
            BatchRecord::Claimed { id } => drop(self.named(&id)?.claimed_in.insert(run)),
            BatchRecord::Cancelled { id } => self.named(&id)?.is_cancelled = true,
            BatchRecord::Ended { id, files } => self.named(&id)?.result_files = Some(files),
            BatchRecord::Delivered { id } => drop(self.named(&id)?.delivered_in.insert(run)),
        }
        Ok(())
    }

    fn named(&mut self, id: &str) -> Result<&mut Batch, &'static str> {
        let position = self.find(id).ok_or("it names a batch that was never submitted")?;
        Ok(&mut self.list[position])
    }

    fn add(&mut self, run: u32, submission: Submission) -> Result<(), &'static str> {
        self.check(run, &submission)?;
        let position = self.list.len();
        let mut outstanding = 0;
        for line in &submission.lines {
            if let Some(bought) = line.bought {
                let (key, state) = (bought.key, LineState::Outstanding);
                self.lines
                    .insert(line.call, BatchLine { key, buyer: position, holder: position, state });
                outstanding += 1;
            } else if let Some(taken) = self.lines.get_mut(&line.call) {
                taken.holder = position;
            }
        }
        self.by_id.insert(submission.id.clone(), position);
        self.list.push(Batch {
            run,
            submission,
            outstanding,
            claimed_in: BTreeSet::new(),
            delivered_in: BTreeSet::new(),
            is_cancelled: false,
            result_files: None,
            is_awaited: false,
        });
        Ok(())
    }

    fn check(&self, run: u32, submission: &Submission) -> Result<(), &'static str> {
        if self.by_id.contains_key(&submission.id) {
            return Err("two batches have the same id");
        }
        let terms = submission.purchase.as_ref().map_or(0, |purchase| purchase.terms.len());
        let mut seen = HashSet::default();
        for line in &submission.lines {
            let is_known = self.lines.contains_key(&line.call);
            match line.bought {
                _ if !seen.insert(line.call) => return Err("a batch has the same call twice"),
                None if !is_known => return Err("a batch takes a line that no batch bought"),
                Some(_) if is_known => return Err("two batches have bought the same line"),
                Some(bought) if line.call.segment != run || bought.terms as usize >= terms => {
                    return Err("a batch has a line that it cannot have bought");
                }
                _ => (),
            }
        }
        Ok(())
    }

    /// Gives an outstanding line its outcome.
    pub fn end_line(&mut self, call: CallId, state: LineState) {
        if let Some(line) = self.lines.get_mut(&call).filter(|line| line.state.is_outstanding()) {
            line.state = state;
            self.list[line.buyer].outstanding -= 1;
        }
    }

    /// Notes that a run ended well. It may have left without its results only because it means to come back for them.
    pub fn note_good_ending(&mut self, run: u32) {
        for batch in &mut self.list {
            let knows_id = batch.run == run && !batch.submission.client_left;
            batch.is_awaited |= knows_id || batch.claimed_in.contains(&run);
        }
    }

    /// What the records of a run come to, with all that is known now of its lines.
    pub fn of_run(&self, run: u32, records: &[BatchRecord], has_ended_well: bool) -> RunBatches {
        let mut tally = RunTally::default();
        for record in records {
            match record {
                BatchRecord::Submitted(submission) => {
                    tally.run.has_submitted = true;
                    let lines = submission.lines.iter().filter_map(|line| self.line(line.call));
                    lines.for_each(|line| tally.note_asked(line));
                }
                BatchRecord::Delivered { id } => {
                    self.find(id).into_iter().for_each(|batch| self.credit(run, batch, &mut tally));
                }
                _ => (),
            }
        }
        tally.run.given = tally.run.answered;
        for (position, batch) in self.list.iter().enumerate().filter(|(_, it)| it.run == run) {
            if has_ended_well && !batch.submission.client_left && !batch.delivered_in.contains(&run)
            {
                self.credit(run, position, &mut tally);
            }
        }
        tally.run
    }

    fn credit(&self, run: u32, position: usize, tally: &mut RunTally) {
        let batch = &self.list[position];
        tally.run.got.extend(batch.calls());
        tally.run.fetched_from.extend(Some(batch.run).filter(|submitter| *submitter != run));
        self.lines_of(position).for_each(|line| tally.note_result(line));
    }
}

#[derive(Default)]
struct RunTally {
    run: RunBatches,
    missed_keys: HashSet<Digest>,
}

impl RunTally {
    fn note_asked(&mut self, line: &BatchLine) {
        if self.missed_keys.contains(&line.key) {
            self.run.notes.push(RunNote::AskedAgain { key: line.key, marked: false });
        }
    }

    fn note_result(&mut self, line: &BatchLine) {
        self.run.answered += usize::from(line.state.is_answered());
        self.run.outstanding += usize::from(line.state.is_outstanding());
        if let LineState::Failed(..) = line.state {
            self.missed_keys.insert(line.key);
            self.run.notes.push(RunNote::Missed { key: line.key, how: MissKind::Failed });
        }
    }
}
