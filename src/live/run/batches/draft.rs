//! A new batch, from its arrival until it has an id.
//!
//! Each line takes an equal one from the shelf, or else is to be bought. If all of those fit, they are reserved, and
//! the gateway asks the provider for them. Only the record that follows gives the old lines to this batch, so a batch
//! that comes to nothing leaves them as they were.
//!
//! A batch can have 100,000 lines. They are written a few in each round, so that other calls are not held up.

use super::BatchDesk;
use crate::base::{Money, Time};
use crate::format::{
    BatchPurchase, BatchRecord, BatchVersion, BoughtLine, CallId, MissKind, Submission,
    SubmittedLine,
};
use crate::gateway::{
    ArrivedBatch, ArrivedLine, BatchMessage, Caller, CreatedBatch, GatewayMessage, MissedTry,
    Responder,
};
use crate::live::shelf::{LineOffer, Usable};
use crate::rules::{Booking, CANCELLED, CallEnding, LineState, Reservation};
use crate::wire::batch::{StandIn, format_of};
use crate::wire::{OrRefusal, Refusal, lost_line};

const LINES_IN_A_ROUND: usize = 2000;

pub(super) struct Draft {
    batch: ArrivedBatch,
    /// For each line, the old one that it takes.
    old: Vec<Option<LineOffer>>,
    /// The positions of the others.
    new: Vec<usize>,
    /// The indices of those that are reserved, and have no outcome.
    reserved: Vec<u32>,
    /// What the rest are still to reserve.
    earmarked: Money,
    stage: DraftStage,
}

enum DraftStage {
    Reserving(Responder<Vec<usize>>),
    Sending,
    /// There is no batch, or none that is known. Each reserved line comes to this.
    Undoing(Box<Booking>, Option<Responder<()>>),
}

fn unsent() -> Booking {
    Booking::Unbilled(CallEnding::default().failed(CANCELLED, "transient"))
}

impl BatchDesk<'_> {
    pub(super) fn submit(
        &mut self,
        errand: u64,
        batch: ArrivedBatch,
        responder: Responder<Vec<usize>>,
    ) {
        if let Err(refusal) = self.desk.let_in(Caller::Command) {
            return responder.send(Err(refusal));
        }
        for line in &batch.lines {
            self.notes.asked(line.reply_keys[0], batch.is_retry);
        }
        let old = self.take_old_lines(&batch);
        let new: Vec<_> = (0..old.len()).filter(|at| old[*at].is_none()).collect();
        let mut draft = Draft {
            batch,
            old,
            new,
            reserved: Vec::new(),
            earmarked: Money::ZERO,
            stage: DraftStage::Sending,
        };
        match self.cost_if_it_fits(&draft) {
            Ok(amount) => {
                self.desk.meter.earmarked += &amount;
                self.warn_of_purchases(&draft);
                (draft.earmarked, draft.stage) = (amount, DraftStage::Reserving(responder));
                self.books.drafts.insert(errand, draft);
            }
            Err(refusal) => {
                self.withdraw(&mut draft, MissKind::Refused);
                self.desk.turn_away(refusal, responder);
            }
        }
    }

    fn take_old_lines(&mut self, batch: &ArrivedBatch) -> Vec<Option<LineOffer>> {
        let (books, is_offline) = (&*self.books, self.segment.is_none());
        let out_of_reach: Vec<_> =
            batch.out_of_reach.iter().filter_map(|id| books.batches.find(id)).collect();
        let usable = |call| {
            let Some(line) = books.batches.line(call).filter(|_| !books.taken.contains(&call))
            else {
                return Usable::Never;
            };
            match &line.state {
                LineState::Outstanding if is_offline => Usable::Never,
                LineState::Outstanding if out_of_reach.contains(&line.buyer) => Usable::NotNow,
                LineState::Outstanding => Usable::Yes,
                // A rejection costs nothing to get again, and its cause may have been mended.
                LineState::Kept(kept) if is_offline || !kept.reply.is_rejection() => Usable::Yes,
                LineState::Kept(_) | LineState::Failed(..) => Usable::Never,
            }
        };
        let old =
            self.desk.shelf.lines.take(batch.lines.iter().map(|line| &*line.reply_keys), usable);
        self.books.taken.extend(old.iter().flatten().map(|offer| offer.call));
        old
    }

    /// What the new lines reserve together, unless the batch is to be refused.
    fn cost_if_it_fits(&mut self, draft: &Draft) -> OrRefusal<Money> {
        if let Some(at) =
            draft.old.iter().position(|offer| offer.is_some_and(|it| it.is_ambiguous()))
        {
            return Err(Refusal::BatchLine(at + 1, Refusal::Ambiguous.into()));
        }
        let mut amount = Money::ZERO;
        for &at in &draft.new {
            match &draft.batch.lines[at].purchase {
                Ok((reservation, _)) => amount += reservation,
                Err(refusal) => {
                    return Err(Refusal::BatchLine(at + 1, Refusal::clone(refusal).into()));
                }
            }
        }
        if let Some(segment) = self.segment.as_ref().filter(|_| !draft.new.is_empty()) {
            self.desk.room_for_batch(segment, draft.new.len(), &amount)?;
        }
        Ok(amount)
    }

    fn warn_of_purchases(&mut self, draft: &Draft) {
        for _ in draft.old.iter().flatten().filter(|offer| !offer.is_undelivered()) {
            self.drift.note_served();
        }
        for line in draft.new.iter().map(|at| &draft.batch.lines[*at]) {
            self.desk.warnings.extend(self.rebuying.note_asked(&line.reply_keys));
            if !self.desk.shelf.lines.knows(&line.reply_keys) {
                self.desk.warnings.extend(self.drift.note_unknown(None));
            }
        }
    }

    /// The batch will not come about. Its old lines go back on the shelf, and all of its lines went unanswered.
    fn withdraw(&mut self, draft: &mut Draft, how: MissKind) {
        self.desk.meter.earmarked -= &std::mem::take(&mut draft.earmarked);
        let old: Vec<_> = draft.old.drain(..).flatten().collect();
        self.put_back(old);
        for line in draft.batch.lines.drain(..) {
            self.notes.missed(MissedTry::of(line.reply_keys[0], how));
        }
    }

    fn put_back(&mut self, offers: Vec<LineOffer>) {
        for offer in &offers {
            self.books.taken.remove(&offer.call);
        }
        self.desk.shelf.lines.put(offers);
    }

    pub(super) fn give_up(&mut self, errand: u64, booking: Booking, responder: Responder<()>) {
        self.undo(errand, booking, MissKind::Failed, Some(responder));
    }

    pub(super) fn end_errand(&mut self, errand: u64, has_sent_batch: bool) {
        self.books.errands.remove(&errand);
        self.undo(
            errand,
            if has_sent_batch { lost_line() } else { unsent() },
            MissKind::Left,
            None,
        );
    }

    fn undo(
        &mut self,
        errand: u64,
        booking: Booking,
        how: MissKind,
        responder: Option<Responder<()>>,
    ) {
        let Some(mut draft) = self.books.drafts.remove(&errand) else { return };
        if !matches!(draft.stage, DraftStage::Undoing(..)) {
            self.withdraw(&mut draft, how);
            draft.stage = DraftStage::Undoing(booking.into(), responder);
        }
        self.books.drafts.insert(errand, draft);
    }

    /// Writes this round's share of the drafts' lines. Call it before each commit.
    pub fn advance_drafts(&mut self) {
        let mut has_more = false;
        for (errand, mut draft) in std::mem::take(&mut self.books.drafts) {
            let stage = match std::mem::replace(&mut draft.stage, DraftStage::Sending) {
                DraftStage::Reserving(responder) => Some(self.reserve_some(&mut draft, responder)),
                DraftStage::Sending => Some(DraftStage::Sending),
                DraftStage::Undoing(booking, responder) => {
                    self.undo_some(&mut draft, booking, responder)
                }
            };
            if let Some(stage) = stage {
                has_more |= !matches!(stage, DraftStage::Sending);
                self.books.drafts.insert(errand, Draft { stage, ..draft });
            }
        }
        if has_more {
            (self.desk.mailbox)(GatewayMessage::Batch(BatchMessage::Continue));
        }
    }

    fn reserve_some(&mut self, draft: &mut Draft, responder: Responder<Vec<usize>>) -> DraftStage {
        let share = (draft.new.len() - draft.reserved.len()).min(LINES_IN_A_ROUND);
        if let Err(refusal) = (0..share).try_for_each(|_| self.reserve_next(draft)) {
            self.withdraw(draft, MissKind::Refused);
            self.desk.turn_away(refusal, responder);
            return DraftStage::Undoing(unsent().into(), None);
        }
        if draft.reserved.len() < draft.new.len() {
            return DraftStage::Reserving(responder);
        }
        self.desk.respond_after_commit(Ok(draft.new.clone()), responder);
        DraftStage::Sending
    }

    fn reserve_next(&mut self, draft: &mut Draft) -> OrRefusal<()> {
        let segment = self.segment.as_mut().ok_or(Refusal::NotKept)?;
        if segment.ledger.account().overrun.is_some() {
            return Err(Refusal::Overrun);
        }
        let ArrivedLine { request, purchase, .. } =
            &draft.batch.lines[draft.new[draft.reserved.len()]];
        let (amount, terms) = purchase.as_ref().map_err(|refusal| Refusal::clone(refusal))?;
        let (_, shared) = &draft.batch.terms[*terms as usize];
        let reservation =
            Reservation { request: *request, amount: amount.clone(), ..shared.clone() };
        draft.reserved.push(self.desk.note_failure(segment.reserve(None, reservation))?);
        draft.earmarked -= amount;
        self.desk.meter.earmarked -= amount;
        self.desk.meter.outstanding += amount;
        Ok(())
    }

    /// `None` once no line is left.
    fn undo_some(
        &mut self,
        draft: &mut Draft,
        booking: Box<Booking>,
        responder: Option<Responder<()>>,
    ) -> Option<DraftStage> {
        let share = draft.reserved.len().min(LINES_IN_A_ROUND);
        if let Some(segment) = &mut self.segment {
            for index in draft.reserved.drain(..share) {
                if let Some(call) = segment.ledger.account().call(index) {
                    self.desk.meter.outstanding -= &call.reservation;
                }
                let _ =
                    self.desk.note_failure(segment.ledger.book(index, Booking::clone(&booking)));
            }
        }
        if !draft.reserved.is_empty() {
            return Some(DraftStage::Undoing(booking, responder));
        }
        responder
            .into_iter()
            .for_each(|responder| self.desk.respond_after_commit(Ok(()), responder));
        None
    }

    pub(super) fn accept(
        &mut self,
        errand: u64,
        created: Option<CreatedBatch>,
        client_left: bool,
    ) -> OrRefusal<StandIn> {
        if created.as_ref().is_some_and(|created| self.bought_as(&created.id).is_some()) {
            self.undo(errand, lost_line(), MissKind::Failed, None);
            return Err(Refusal::ProviderFailed(
                "the provider gave the batch the id of an earlier one".into(),
            ));
        }
        let Draft { batch, old, reserved, .. } =
            self.books.drafts.remove(&errand).ok_or(Refusal::Stopping)?;
        if let Some((segment, host)) = self.segment.as_mut().zip(batch.host) {
            segment.ledger.reach(host);
        }
        let submission = self.submission(batch, &old, reserved, created, client_left);
        let mut offers: Vec<_> = old.into_iter().flatten().collect();
        if client_left {
            // The client will never ask for this batch, and may well submit its lines again.
            let new = submission
                .lines
                .iter()
                .filter_map(|it| Some(LineOffer::undelivered(it.call, it.bought?.key)));
            offers.extend(new.filter(|_| self.desk.shelf.offers_undelivered));
            self.put_back(offers);
        } else {
            offers.iter().for_each(|offer| self.count_reused(offer.call));
        }
        let id = submission.id.clone();
        if self.books.batches.find(&id).is_none() {
            self.record(BatchRecord::Submitted(submission.into()))?;
        }
        let position = self.position(&id)?;
        self.books.own.extend((!client_left).then_some(position));
        Ok(self.stand_in(position))
    }

    fn submission(
        &self,
        batch: ArrivedBatch,
        old: &[Option<LineOffer>],
        reserved: Vec<u32>,
        created: Option<CreatedBatch>,
        client_left: bool,
    ) -> Submission {
        let is_all_new = reserved.len() == old.len();
        let mut reserved =
            reserved.into_iter().map(|call| CallId { segment: self.run_number(), call });
        let lines = batch.lines.into_iter().zip(old).filter_map(|(line, old)| {
            let (call, bought) = match old {
                Some(offer) => (offer.call, None),
                None => (
                    reserved.next()?,
                    Some(BoughtLine { key: line.reply_keys[0], terms: line.purchase.ok()?.1 }),
                ),
            };
            Some(SubmittedLine { custom_id: line.custom_id, call, bought })
        });
        let lines: Vec<_> = lines.collect();
        let own_id = created.as_ref().filter(|_| is_all_new).map(|created| created.id.clone());
        let made_id = || {
            format_of(batch.order.api)
                .stand_in_id(&ulid::Ulid::generate().to_string().to_lowercase())
        };
        let id = own_id.or_else(|| self.original_id(&lines)).unwrap_or_else(made_id);
        let purchase =
            created.map(|CreatedBatch { id, base_digest, account_mark }| BatchPurchase {
                id,
                host: batch.host.map(|host| host.name).unwrap_or_default(),
                base_digest,
                account_mark,
                terms: batch.terms.into_iter().map(|(terms, _)| terms).collect(),
            });
        Submission {
            version: BatchVersion::V1,
            id,
            order: batch.order,
            submitted_at: Time::now(),
            client_left,
            purchase,
            lines,
        }
    }

    /// An offline run stores no id. If it repeats a batch exactly it gets that one's, which a later offline run knows.
    fn original_id(&self, lines: &[SubmittedLine]) -> Option<String> {
        let first = lines.first().filter(|_| self.segment.is_none())?;
        let original =
            &self.books.batches.list[self.books.batches.line(first.call)?.holder].submission;
        let names = |line: &SubmittedLine| (line.call, line.custom_id.clone());
        original.lines.iter().map(names).eq(lines.iter().map(names)).then(|| original.id.clone())
    }

    pub(super) fn count_reused(&mut self, call: CallId) {
        self.desk.tally.replayed += 1;
        match self.books.batches.line(call).map(|line| &line.state) {
            Some(LineState::Kept(kept)) => self.desk.tally.saved += &kept.cost,
            _ => drop(self.books.reused.insert(call)),
        }
    }
}
