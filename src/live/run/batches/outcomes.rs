//! Tells the gateway which lines are outstanding, and books each of them once.

use super::BatchDesk;
use crate::base::Digest;
use crate::format::{BatchRecord, CallId, ResultFiles};
use crate::gateway::{OpenPurchase, OutstandingLine, OutstandingLines};
use crate::rules::{Batch, Booking, LineState};
use crate::wire::{OrRefusal, Refusal};

/// `None` unless something was bought for the batch that has lines outstanding.
pub(super) fn open_purchase(batch: &Batch) -> Option<OpenPurchase> {
    let purchase = batch.submission.purchase.as_ref().filter(|_| batch.outstanding > 0)?;
    Some(OpenPurchase {
        batch_id: batch.submission.id.clone(),
        provider_id: purchase.id.clone(),
        api: batch.submission.order.api,
        base_digest: purchase.base_digest,
        account_mark: purchase.account_mark,
    })
}

impl BatchDesk<'_> {
    pub(super) fn unfetched(&self, base: Digest, with_own: bool) -> Vec<OpenPurchase> {
        let batches = self
            .books
            .batches
            .list
            .iter()
            .filter(|batch| with_own || batch.run != self.run_number());
        batches.filter_map(open_purchase).filter(|purchase| purchase.base_digest == base).collect()
    }

    pub(super) fn note_ended(
        &mut self,
        id: String,
        files: ResultFiles,
    ) -> OrRefusal<OutstandingLines> {
        let position = self.position(&id)?;
        let batch = &self.books.batches.list[position];
        if batch.outstanding == 0 {
            return Ok(OutstandingLines::default());
        }
        if batch.result_files.as_ref() != Some(&files) {
            self.record(BatchRecord::Ended { id, files })?;
        }
        let submission = &self.books.batches.list[position].submission;
        let (purchase, segment) =
            submission.purchase.as_ref().zip(self.segment.as_ref()).ok_or(Refusal::Stopping)?;
        let lines = submission.lines.iter().filter_map(|line| {
            let (call, bought) = (line.call, line.bought?);
            let reservation =
                self.books.reservation(call, segment.ledger.account())?.reservation.clone();
            Some((
                line.custom_id.clone(),
                OutstandingLine { call, key: bought.key, reservation, terms: bought.terms },
            ))
        });
        Ok(OutstandingLines {
            endpoint: submission.order.endpoint,
            host: purchase.host,
            terms: purchase.terms.clone(),
            by_custom_id: lines.collect(),
        })
    }

    /// A line that has an outcome already is left as it is.
    pub(super) fn book(&mut self, id: CallId, booking: Booking) -> OrRefusal<()> {
        let segment = self.segment.as_mut().ok_or(Refusal::Stopping)?;
        let Some(call) = self.books.reservation(id, segment.ledger.account()) else {
            return Ok(());
        };
        self.desk.meter.outstanding -= &call.reservation;
        if self.books.reused.remove(&id) {
            self.desk.tally.saved += &booking.cost().unwrap_or_default();
        }
        let reply = booking.ending().reply.as_ref();
        let kept = reply.map(|(reply, _)| (segment.number, segment.ledger.reply_bytes(), *reply));
        let ended = match self.books.reserved_earlier.remove(&id) {
            Some(call) => {
                self.desk.note_failure(segment.ledger.book_late(id.segment, &call, booking))?;
                segment.ledger.account().late.last().map(|late| &late.call)
            }
            None => {
                self.rebuying.note_bought(&booking);
                self.desk.note_failure(segment.ledger.book(id.call, booking))?;
                segment.ledger.account().call(id.call)
            }
        };
        self.books.has_written = true;
        self.books.batches.end_line(id, LineState::after(ended.ok_or(Refusal::Stopping)?, kept));
        Ok(())
    }
}
