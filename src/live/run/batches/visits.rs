//! What a client may learn of a batch that it asks for by its id, and what that does to the batch's lines.

use std::collections::BTreeSet;

use super::BatchDesk;
use super::outcomes::open_purchase;
use crate::format::{BatchRecord, ReachedHost};
use crate::gateway::{BatchName, Caller, KnownBatch, OpenPurchase, ResultPage, StoredResult};
use crate::rules::LineState;
use crate::wire::batch::{CANCELLED, EXPIRED, LineCounts, ResultPart, StandIn};
use crate::wire::{OrRefusal, Refusal, openai_batches};

/// Results are read from the store in pages, so that other calls get their turn.
const PAGE_LINES: usize = 500;
const PAGE_BYTES: usize = 1 << 20;

impl BatchDesk<'_> {
    /// The position of the batch for which the provider made the one with this id.
    pub(super) fn bought_as(&self, provider_id: &str) -> Option<usize> {
        let mut purchases =
            self.books.batches.list.iter().map(|batch| batch.submission.purchase.as_ref());
        purchases.position(|purchase| purchase.is_some_and(|it| it.id == provider_id))
    }

    /// The batch, and the part of its results that the name stands for.
    fn find(&self, name: &BatchName) -> OrRefusal<Option<(usize, ResultPart)>> {
        let batches = &self.books.batches;
        let at_provider = match name {
            BatchName::Batch(id) => match batches.find(id) {
                Some(position) => return Ok(Some((position, ResultPart::All))),
                None => self.bought_as(id).map(|position| (position, ResultPart::All)),
            },
            BatchName::File(file) => match openai_batches::stand_in_file(file) {
                Some((id, part)) => return Ok(batches.find(id).map(|position| (position, part))),
                None => batches.list.iter().enumerate().find_map(|(position, batch)| {
                    let files = batch.result_files.as_ref()?;
                    let parts = [
                        (&files.output, ResultPart::Answered),
                        (&files.errors, ResultPart::Failed),
                    ];
                    parts
                        .into_iter()
                        .find(|(id, _)| id.as_ref() == Some(file))
                        .map(|(_, part)| (position, part))
                }),
            },
        };
        // A listing shows what was bought for a stand-in, which is only a part of what its client submitted.
        match at_provider.map(|(position, _)| &batches.list[position].submission) {
            Some(whole) if !whole.is_providers_own() => {
                Err(Refusal::BatchTaken(Some(whole.id.clone())))
            }
            _ => Ok(at_provider),
        }
    }

    pub(super) fn claim(
        &mut self,
        name: &BatchName,
        host: Option<ReachedHost>,
    ) -> OrRefusal<Option<KnownBatch>> {
        let Some((position, part)) = self.find(name)? else { return Ok(None) };
        self.desk.let_in(Caller::Command)?;
        if !self.books.own.contains(&position) {
            self.take_lines_of(position)?;
        }
        if let Some((segment, host)) = self.segment.as_mut().zip(host) {
            segment.ledger.reach(host);
        }
        let batches = &self.books.batches;
        let submission = &batches.list[position].submission;
        Ok(Some(KnownBatch {
            id: submission.id.clone(),
            api: submission.order.api,
            stands_in: !submission.is_providers_own() || self.segment.is_none(),
            part,
            purchases: self
                .buyers_for(position)
                .iter()
                .filter_map(|it| open_purchase(&batches.list[*it]))
                .collect(),
        }))
    }

    fn take_lines_of(&mut self, position: usize) -> OrRefusal<()> {
        let (batches, is_offline) = (&self.books.batches, self.segment.is_none());
        let calls: Vec<_> = batches.list[position].calls().collect();
        // An offline run gives an old result again, whatever later runs did with its lines.
        let successor = batches.successor_of(position).filter(|_| !is_offline);
        if successor.is_some() || calls.iter().any(|call| self.books.taken.contains(call)) {
            return Err(Refusal::BatchTaken(successor.map(String::from)));
        }
        if is_offline && !self.buyers_for(position).is_empty() {
            return Err(Refusal::NotKept);
        }
        self.record(BatchRecord::Claimed { id: batches.list[position].submission.id.clone() })?;
        if is_offline {
            calls.iter().for_each(|call| self.count_reused(*call));
        }
        self.books.taken.extend(calls);
        self.books.own.insert(position);
        Ok(())
    }

    /// The batches for which this one's outstanding lines were bought.
    fn buyers_for(&self, position: usize) -> BTreeSet<usize> {
        let lines = self.books.batches.lines_of(position);
        lines.filter(|line| line.state.is_outstanding()).map(|line| line.buyer).collect()
    }

    pub(super) fn stand_in(&self, position: usize) -> StandIn {
        let mut counts = LineCounts::default();
        for line in self.books.batches.lines_of(position) {
            let count = match &line.state {
                LineState::Outstanding => &mut counts.outstanding,
                state if state.is_answered() => &mut counts.answered,
                LineState::Failed(_, Some(code)) if **code == EXPIRED => &mut counts.expired,
                LineState::Failed(_, Some(code)) if **code == CANCELLED => &mut counts.cancelled,
                _ => &mut counts.errored,
            };
            *count += 1;
        }
        let batch = &self.books.batches.list[position];
        StandIn {
            id: batch.submission.id.clone(),
            order: batch.submission.order.clone(),
            submitted_at: batch.submission.submitted_at,
            is_cancelled: batch.is_cancelled,
            counts,
        }
    }

    pub(super) fn look(&mut self, id: String) -> OrRefusal<StandIn> {
        let state = self.stand_in(self.position(&id)?);
        if state.counts.outstanding == 0 {
            self.deliver(id)?;
        }
        Ok(state)
    }

    pub(super) fn deliver(&mut self, id: String) -> OrRefusal<()> {
        self.desk.may_call(Caller::Command)?;
        if self.books.batches.list[self.position(&id)?].delivered_in.contains(&self.run_number()) {
            return Ok(());
        }
        self.record(BatchRecord::Delivered { id })
    }

    /// Returns the provider's batches that serve this one, and no other that a client is waiting for.
    pub(super) fn cancel(&mut self, id: String) -> OrRefusal<Vec<OpenPurchase>> {
        let position = self.position(&id)?;
        let buyers = self.buyers_for(position);
        if !buyers.is_empty() && !self.books.batches.list[position].is_cancelled {
            self.record(BatchRecord::Cancelled { id })?;
        }
        let batches = &self.books.batches;
        let is_open = |holder: usize| {
            let batch = &batches.list[holder];
            !batch.is_cancelled && (batch.is_awaited || self.books.own.contains(&holder))
        };
        let serves_another = |buyer: &usize| {
            let mut lines =
                batches.list[*buyer].bought_calls().filter_map(|call| batches.line(call));
            lines.any(|line| line.state.is_outstanding() && is_open(line.holder))
        };
        let unshared = buyers.iter().filter(|buyer| !serves_another(buyer));
        Ok(unshared.filter_map(|buyer| open_purchase(&batches.list[*buyer])).collect())
    }

    pub(super) fn results(
        &mut self,
        id: &str,
        part: ResultPart,
        from: usize,
    ) -> OrRefusal<ResultPage> {
        let batches = &self.books.batches;
        let lines = &batches.list[self.position(id)?].submission.lines;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for (position, line) in lines.iter().enumerate().skip(from) {
            if rows.len() >= PAGE_LINES || bytes >= PAGE_BYTES {
                return Ok(ResultPage { rows, next: Some(position) });
            }
            let state = &batches.line(line.call).ok_or(Refusal::Stopping)?.state;
            if part != ResultPart::All && state.is_answered() != (part == ResultPart::Answered) {
                continue;
            }
            let result = match state {
                LineState::Kept(kept) => {
                    bytes += kept.reply.bytes as usize;
                    StoredResult::Kept(
                        kept.reply.details.status,
                        self.desk.note_failure(self.desk.shelf.read_line(kept))?,
                    )
                }
                LineState::Failed(status, code) => StoredResult::Failed(*status, *code),
                LineState::Outstanding => return Err(Refusal::Stopping),
            };
            rows.push((line.custom_id.clone(), line.call, result));
        }
        Ok(ResultPage { rows, next: None })
    }
}
