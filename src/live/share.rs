//! Keeps a run's share of its budget at or above the store's exposure.
//!
//! A write to the budget takes several syncs, which is too slow for each call. So a share is entered with *headroom*,
//! and calls that fit under it need no write. A few times a second the share is brought down again. Headroom is a small
//! part of what is free, so it dwindles as the budget is used up.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use camino::Utf8PathBuf;

use super::meter::Room;
use crate::audit::Audit;
use crate::base::{Digest, Money};
use crate::format::{BudgetTerms, StoreShare};
use crate::record::LiveSegment;
use crate::rules::{Account, BudgetRoom};
use crate::store::{self, BUDGET_PATIENCE};
use crate::wire::Refusal;

const REFRESH_GAP: Duration = Duration::from_millis(250);
/// While calls wait for room, the budget is looked at no more often than this.
const LOOK_GAP: Duration = Duration::from_millis(50);
/// Replies are held up while the desk waits for the file, so it soon gives up, and tries again in a later round.
const BRIEF_WAIT: Duration = Duration::from_millis(100);
/// The part of what is free that one store may take as headroom.
const HEADROOM_PART: Money = Money::new(2, 2);

/// What a run has at stake, beside the purchase that is being decided.
pub struct Stake {
    /// Its ledger's exposure, and what its batches are still to reserve.
    pub exposure: Money,
    /// The part of that which its calls in flight have reserved.
    pub pending: Money,
}

pub struct RunShare {
    pub terms: BudgetTerms,
    run: Digest,
    /// The exposure of the store's earlier runs.
    before: Money,
    /// The store's exposure by what is on disk, which is what a kill would leave.
    durable: Money,
    durable_calls: usize,
    entered: Money,
    /// The store's exposure, if the share was last entered as just that.
    exact_at: Option<Money>,
    /// What was reserved since the last refresh. It is the guess at what will be before the next.
    recently_reserved: Money,
    refreshed_at: Instant,
    /// When a purchase last did not fit, and the room that there was.
    shortage: Option<(Instant, BudgetRoom)>,
    trouble: Option<Trouble>,
}

struct Trouble {
    since: Instant,
    tried_at: Instant,
    cause: anyhow::Error,
}

impl RunShare {
    /// The segment must be open, since the share is tied to its operator record. If the store is killed between the
    /// two, its earlier share stands.
    pub fn join(
        terms: &BudgetTerms,
        store: Utf8PathBuf,
        audit: &Audit,
        segment: &LiveSegment,
    ) -> Self {
        let before = audit.evidence.allowance() - &audit.timeline.remaining();
        let own = StoreShare {
            path: store,
            run_sha256: segment.operator_sha256,
            calls: 0,
            entered_usd: before.clone(),
            returnable_usd: Money::ZERO,
        };
        let calls_of = |run| {
            let mut segments = audit.timeline.segments.iter();
            let found = segments
                .rfind(|it| it.files.operator.as_ref().is_some_and(|it| it.sha256() == run));
            Some(found?.calls().len())
        };
        let joined = store::update_budget(&terms.path, BUDGET_PATIENCE, |budget| {
            budget.join(own, calls_of, store::is_held);
            Ok(())
        });
        let now = Instant::now();
        Self {
            terms: terms.clone(),
            run: segment.operator_sha256,
            durable: before.clone(),
            durable_calls: 0,
            entered: before.clone(),
            exact_at: Some(before.clone()),
            before,
            recently_reserved: Money::ZERO,
            refreshed_at: now,
            shortage: None,
            trouble: joined.err().map(|cause| Trouble { since: now, tried_at: now, cause }),
        }
    }

    /// Why the budget could not be used when that was last tried.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.as_ref().map(|it| format!("{:#}", it.cause))
    }

    /// `Room::Now` means that the budget has the purchase on disk.
    pub fn claim(&mut self, stake: &Stake, amount: &Money) -> Room {
        self.claim_within(BRIEF_WAIT, stake, amount)
    }

    /// For a purchase that cannot wait in the queue.
    pub fn claim_at_once(&mut self, stake: &Stake, amount: &Money) -> Result<(), Refusal> {
        self.shortage = None;
        match self.claim_within(BUDGET_PATIENCE, stake, amount) {
            Room::Now => Ok(()),
            Room::Later => Err(self
                .trouble()
                .map_or(Refusal::OverBudget(amount.clone()), Refusal::BudgetUnusable)),
            Room::Never(refusal) => Err(refusal),
        }
    }

    fn claim_within(&mut self, patience: Duration, stake: &Stake, amount: &Money) -> Room {
        let needed = &(&self.before + &stake.exposure) + amount;
        let is_worth_a_look = match (&self.trouble, &self.shortage) {
            (Some(trouble), _) => trouble.tried_at.elapsed() > LOOK_GAP,
            (None, _) if needed <= self.entered => false,
            (None, Some((at, room))) => needed <= room.now || at.elapsed() > LOOK_GAP,
            (None, None) => true,
        };
        if is_worth_a_look {
            self.enter(patience, stake, amount);
        }
        match (&self.trouble, &self.shortage) {
            (Some(it), _)
                if store::was_budget_locked(&it.cause) && it.since.elapsed() < BUDGET_PATIENCE =>
            {
                Room::Later
            }
            (Some(it), _) => Room::Never(Refusal::BudgetUnusable(format!("{:#}", it.cause))),
            (None, _) if needed <= self.entered => {
                self.recently_reserved += amount;
                Room::Now
            }
            // At best, every call in flight turns out to cost nothing.
            (None, Some((_, room))) if &needed - &stake.pending > room.at_best => {
                Room::Never(Refusal::OverBudget(amount.clone()))
            }
            (None, _) => Room::Later,
        }
    }

    /// Call it once a round is on disk. It gives back what the run no longer needs.
    pub fn note_commit(&mut self, account: &Account, stake: &Stake) {
        self.durable = &self.before + &account.exposure();
        self.durable_calls = account.calls.len();
        let is_exact =
            self.exact_at.as_ref() == Some(&self.durable) && self.entered == self.durable;
        // An overrun is entered at once, so that the other stores know of it.
        let is_due = self.refreshed_at.elapsed() > REFRESH_GAP || self.durable > self.entered;
        if is_due
            && !is_exact
            && self.trouble.as_ref().is_none_or(|it| it.tried_at.elapsed() > REFRESH_GAP)
        {
            self.enter(BRIEF_WAIT, stake, &Money::ZERO);
            (self.recently_reserved, self.refreshed_at) = (Money::ZERO, Instant::now());
        }
    }

    /// Enters the store's exposure and no more. Returns what is left of the budget, and its amount.
    pub fn leave(mut self) -> Result<(Money, Money)> {
        self.recently_reserved = Money::ZERO;
        let stake = Stake { exposure: &self.durable - &self.before, pending: Money::ZERO };
        self.write(BUDGET_PATIENCE, &stake, &Money::ZERO)
    }

    fn enter(&mut self, patience: Duration, stake: &Stake, amount: &Money) {
        let since = self.trouble.take().map_or(Instant::now(), |it| it.since);
        let failure = self.write(patience, stake, amount).err();
        self.trouble = failure.map(|cause| Trouble { since, tried_at: Instant::now(), cause });
    }

    /// Enters the stake, and `amount` too if it fits.
    fn write(
        &mut self,
        patience: Duration,
        stake: &Stake,
        amount: &Money,
    ) -> Result<(Money, Money)> {
        let exposure = &self.before + &stake.exposure;
        let needed = &exposure + amount;
        let (room, share, balance) = store::update_budget(&self.terms.path, patience, |budget| {
            let room = budget.room_for(self.run, store::is_held);
            let share = budget
                .share_of(self.run)
                .context("it is no longer the one that this run joined")?;
            let wanted = if needed <= room.now {
                let most = (&room.now - &needed).times(&HEADROOM_PART);
                &needed + &most.min(&self.recently_reserved + &self.recently_reserved)
            } else {
                exposure.clone()
            };
            share.entered_usd = wanted.max(self.durable.clone());
            share.returnable_usd = &(&share.entered_usd - &exposure) + &stake.pending;
            share.calls = self.durable_calls;
            Ok((room, share.clone(), (budget.remaining(), budget.allowance_usd.clone())))
        })?;
        self.shortage = (needed > room.now).then(|| (Instant::now(), room));
        self.exact_at = (!share.returnable_usd.is_positive()).then_some(exposure);
        self.entered = share.entered_usd;
        Ok(balance)
    }
}
