//! The harnesses of `jobs.rs`, buying their samples in batches. They, and attestor, may die between any two steps. The
//! provider ends its batches whether or not anyone is alive, and bills their lines then.

use super::jobs::{Harness, JOB_QUESTIONS, SAMPLES, Totals, harnesses_of_each_kind};
use super::*;
use crate::format::{BatchApi, BatchOrder, LineTerms, ResultFiles};
use crate::gateway::{
    ArrivedBatch, ArrivedLine, BatchMessage, BatchName, CreatedBatch, OpenPurchase, Responder,
    StoredResult,
};
use crate::rules::{LineState, Reservation, Restart};
use crate::wire::batch::{EXPIRED, ResultPart};
use crate::wire::{lost_line, unanswered_line};

const BATCH_SEEDS: u64 = 16;

/// A reply, and its cost.
type SoldLine = (Vec<u8>, i64);

pub struct SoldBatch {
    /// Each line's `custom_id`, which is its sample.
    samples: Vec<u8>,
    /// Once it has ended, what each line got. A line that expired got nothing.
    results: Option<Vec<Option<SoldLine>>>,
}

impl Provider {
    fn end_batch(&mut self, position: usize) {
        if self.batches[position].results.is_some() {
            return;
        }
        let mut results = Vec::new();
        for sample in self.batches[position].samples.clone() {
            let cost = self.rng.i64(1..4) * 25;
            results.push((!self.chance(10)).then(|| {
                (self.bill, self.calls_billed) = (&self.bill + &cents(cost), self.calls_billed + 1);
                let [high, low] = (self.calls_billed as u16).to_be_bytes();
                (vec![sample % JOB_QUESTIONS, high, low], cost)
            }));
        }
        self.batches[position].results = Some(results);
    }

    fn end_every_batch(&mut self) {
        (0..self.batches.len()).for_each(|position| self.end_batch(position));
    }
}

fn arrived(samples: &[u8], is_retry: bool) -> ArrivedBatch {
    let line = |sample: &u8| {
        let key = Digest::of([b'b', sample % JOB_QUESTIONS]);
        ArrivedLine {
            custom_id: sample.to_string().into(),
            reply_keys: [key].into(),
            request: key,
            purchase: Ok((cents(100), 0)),
        }
    };
    ArrivedBatch {
        order: BatchOrder {
            api: BatchApi::Anthropic,
            endpoint: label("/v1/messages"),
            input_file_id: None,
            completion_window: None,
        },
        host: None,
        is_retry,
        terms: vec![(
            LineTerms::default(),
            Reservation { is_batch_line: true, ..testing::reservation(Stage::Answer, 100) },
        )],
        lines: samples.iter().map(line).collect(),
        out_of_reach: Vec::new(),
    }
}

/// These do what the gateway's `batches/` does, without HTTP.
impl Client {
    async fn ask_about_batch<T>(
        &self,
        question: impl FnOnce(Responder<T>) -> BatchMessage,
    ) -> OrRefusal<T> {
        ask(&self.mailbox, |responder| GatewayMessage::Batch(question(responder))).await
    }

    async fn refresh(&self, purchase: OpenPurchase) -> OrRefusal<()> {
        let position: usize = purchase.provider_id.parse().unwrap();
        if self.provider.borrow_mut().rng.bool() {
            self.provider.borrow_mut().end_batch(position);
        }
        let Some(results) = self.provider.borrow().batches[position].results.clone() else {
            return Ok(());
        };
        let samples = self.provider.borrow().batches[position].samples.clone();
        let lines = self
            .ask_about_batch(|it| {
                BatchMessage::Ended(purchase.batch_id, ResultFiles::default(), it)
            })
            .await?;
        // One at a time, so that a kill can leave a batch booked in part.
        for (sample, result) in samples.iter().zip(results) {
            let Some(line) = lines.by_custom_id.get(&*sample.to_string()) else { continue };
            let booking = result.map_or(unanswered_line(label(EXPIRED)), |(reply, cost)| {
                let mut booking = testing::answered(cost);
                let kept = KeptReply {
                    key: line.key,
                    sha256: Digest::of(&reply),
                    bytes: 3,
                    ..KeptReply::default()
                };
                booking.ending_mut().reply = Some((kept, reply.into()));
                booking
            });
            self.ask_about_batch(|it| BatchMessage::Book(vec![(line.call, booking)], it)).await?;
        }
        Ok(())
    }

    /// Returns the batch's id. A create that is lost is tried again, as an SDK would.
    async fn submit(&self, samples: &[u8], mut is_retry: bool) -> OrRefusal<String> {
        loop {
            for purchase in self
                .ask_about_batch(|it| BatchMessage::Unfetched(Digest::default(), false, it))
                .await?
            {
                self.refresh(purchase).await?;
            }
            let mut errand = self.ask_about_batch(BatchMessage::Begin).await?;
            let (number, batch) = (errand.number, arrived(samples, is_retry).into());
            let new = self.ask_about_batch(|it| BatchMessage::Submit(number, batch, it)).await?;
            errand.mark_sent();
            let (is_lost, created) = {
                let mut provider = self.provider.borrow_mut();
                let is_lost = !new.is_empty() && provider.chance(8);
                let created = (!new.is_empty() && (!is_lost || provider.rng.bool())).then(|| {
                    provider.batches.push(SoldBatch {
                        samples: new.iter().map(|at| samples[*at]).collect(),
                        results: None,
                    });
                    CreatedBatch {
                        id: (provider.batches.len() - 1).to_string(),
                        base_digest: Digest::default(),
                        account_mark: 0,
                    }
                });
                (is_lost, created)
            };
            if !is_lost {
                return Ok(self
                    .ask_about_batch(|it| BatchMessage::Accept(number, created, false, it))
                    .await?
                    .id);
            }
            self.ask_about_batch(|it| BatchMessage::GiveUp(number, lost_line().into(), it)).await?;
            is_retry = true;
        }
    }

    /// Returns each sample with its reply, in four bytes. Lines that fail are submitted again.
    async fn buy_in_batches(self, mut samples: Vec<u8>) -> OrRefusal<Vec<u8>> {
        let mut got = Vec::new();
        while !samples.is_empty() {
            let id = self.submit(&std::mem::take(&mut samples), !got.is_empty()).await?;
            while self
                .ask_about_batch(|it| BatchMessage::Look(id.clone(), it))
                .await?
                .counts
                .outstanding
                > 0
            {
                let known = self
                    .ask_about_batch(|it| {
                        BatchMessage::Claim(BatchName::Batch(id.clone()), None, it)
                    })
                    .await?;
                for purchase in known.unwrap().purchases {
                    self.refresh(purchase).await?;
                }
            }
            for (custom_id, _, result) in self
                .ask_about_batch(|it| BatchMessage::Results(id, ResultPart::All, 0, it))
                .await?
                .rows
            {
                let sample: u8 = custom_id.parse().unwrap();
                match result {
                    StoredResult::Kept(_, reply) => got.extend([&[sample], &reply[..]].concat()),
                    StoredResult::Failed(..) => samples.push(sample),
                }
            }
        }
        Ok(got)
    }
}

impl World {
    /// The harness groups its samples differently each time.
    fn submit_batches(
        &self,
        harness: &Harness,
        calls: &mut CommandCalls,
        clients: &mut Clients,
    ) -> Result<bool> {
        let mut samples: Vec<_> =
            (0..SAMPLES).filter(|it| !harness.counted.borrow().contains_key(it)).collect();
        self.provider.borrow_mut().rng.shuffle(&mut samples);
        calls.desk.welcome(Caller::Command);
        let size = self.provider.borrow_mut().rng.usize(1..=SAMPLES.into());
        for group in samples.chunks(size) {
            clients.tasks.push((
                Caller::Command,
                Box::pin(clients.template.clone().buy_in_batches(group.into())),
            ));
        }
        let mut has_died = false;
        while !clients.tasks.is_empty()
            || (calls.in_flight() > 0 && calls.rebuying.slip().is_none())
        {
            for got in
                clients.advance().into_iter().filter_map(|(_, got)| got).filter(|_| !has_died)
            {
                for result in got.chunks(4) {
                    assert_eq!(
                        result[0] % JOB_QUESTIONS,
                        result[1],
                        "it is another question's reply"
                    );
                    harness.counted.borrow_mut().insert(result[0], result[1..].into());
                }
            }
            clients.inbox.try_iter().for_each(|message| calls.handle(message));
            calls.commit(false);
            calls.desk.failure.take().map_or(Ok(()), Err)?;
            if calls.rebuying.slip().is_some() {
                return Ok(true);
            }
            if !has_died && self.chance(3) {
                has_died = true;
                calls.desk.dismiss(Caller::Command);
                calls.notes.note_death();
            }
        }
        Ok(has_died)
    }

    /// Once the provider has run all that it was sent, the books must still cover its bill. Returns how many lines it
    /// billed that no client can get, because their create was lost or attestor died before it had the id.
    fn lines_lost(&mut self) -> usize {
        self.provider.borrow_mut().end_every_batch();
        self.check();
        let evidence = self.store.load();
        let (checked, provider) = (CheckedStore::of(&evidence), self.provider.borrow());
        let purchases = checked
            .timeline()
            .batches
            .all
            .list
            .iter()
            .filter_map(|it| it.submission.purchase.as_ref());
        let known: BTreeSet<usize> =
            purchases.map(|purchase| purchase.id.parse().unwrap()).collect();
        let lost =
            provider.batches.iter().enumerate().filter(|(position, _)| !known.contains(position));
        lost.flat_map(|(_, batch)| batch.results.iter().flatten().flatten()).count()
    }
}

#[test]
fn no_line_is_counted_twice_and_the_books_cover_the_bill() {
    let (mut totals, mut lost) = (Totals::default(), 0);
    for seed in 0..BATCH_SEEDS {
        let mut world = World { has_inspect_logs: true, ..World::wrapping(seed) };
        world.run_every_job(&harnesses_of_each_kind(), World::submit_batches, &mut totals);
        lost += world.lines_lost();
    }
    assert!(
        totals.replayed > 200 && lost > 10,
        "{} and {lost} are too few to prove much",
        totals.replayed
    );
}

#[test]
fn a_harness_that_starts_afresh_buys_no_line_again_that_the_store_has() {
    for seed in 0..BATCH_SEEDS {
        let mut world = World { has_inspect_logs: true, ..World::wrapping(seed) };
        let mut harnesses = [Harness::new("eval", Restart::Afresh, false)];
        harnesses[0].is_repeated = false;
        world.run_every_job(&harnesses, World::submit_batches, &mut Totals::default());
        let lost = world.lines_lost();
        let evidence = world.store.load();
        let checked = CheckedStore::of(&evidence);
        let mut states = checked.timeline().batches.all.lines().map(|(_, line)| &line.state);
        assert!(!states.any(LineState::is_outstanding), "seed {seed}");
        assert_eq!(
            world.provider.borrow().calls_billed,
            usize::from(SAMPLES) + lost,
            "seed {seed}"
        );
    }
}
