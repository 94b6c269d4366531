//! [`Dossier`]: what some evidence shows, and how completely.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::blind_spots::{BlindSpot, Unvouched};
use super::claims::{Claims, LedgerClaim, LookBack, SlotClaim};
use super::commands::{CommandRun, JobView};
use super::money::{
    Amount, CallView, LedgerView, OpenBatch, ParentName, RatesView, SettlementView, Subtotal,
    Subtotals, TokenTotals,
};
use super::next::NextStep;
use super::review::ReviewItem;
use super::slots::{EventView, Explanation, RowView, SlotView, UnfinishedSlot};
use super::verdict::Verdict;
use crate::base::{Digest, Digests, Finding, Hasher, Label, Money, unable};
use crate::format::{ReachedHost, SlotKey, layout};
use crate::store::File;

pub struct Dossier<'a> {
    pub verdict: Verdict,
    pub findings: &'a [Finding],
    /// Every file that was read, sorted by name.
    pub files: &'a [&'a File],
    pub progress: SlotProgress,
    pub spending: Spending,
    pub next: NextSteps,
    pub records: &'a dyn DossierLists,
}

#[derive(Default)]
pub struct SlotProgress {
    pub events: usize,
    /// The digest of the last event, where events are chained.
    pub history_sha256: Option<Digest>,
    pub slots: usize,
    pub rows_complete: usize,
    pub recoveries: usize,
    pub unfinished: Vec<UnfinishedSlot>,
    /// The samples whose every epoch is safe to run again, where slots are epochs of samples.
    pub safe_sample_ids: Option<Vec<String>>,
    /// Only a store that wraps a command has these, and it has no slots.
    pub runs: Option<Vec<CommandRun>>,
    /// Those that the runs belong to, oldest first.
    pub jobs: Vec<JobView>,
}

#[derive(Default)]
pub struct Spending {
    /// Parents first.
    pub ledgers: Vec<LedgerView>,
    /// The ledgers lie in no store, so there are no slots and no seals.
    pub is_bare: bool,
    /// Calls may have been made that no ledger shows, so every total is only a lower bound.
    pub calls_may_be_missing: bool,
    pub blind_spots: Vec<BlindSpot>,
    pub unvouched: Unvouched,
    /// Each with its least watched treatment.
    pub hosts: Vec<ReachedHost>,
    /// The evidence records no reservations, so what is held comes from a bound that the user gave.
    pub holds_are_supplied: bool,
    /// The ledgers of earlier runs that this one continues, whether or not they were read.
    pub parents: Vec<ParentName>,
    /// What the parents that were not read add, spent or held.
    pub unread_parents: Option<Money>,
    pub allowance: Option<Money>,
    pub remaining: Option<Money>,
    /// What rows attribute to replayed banks.
    pub replayed: Option<Money>,
    pub tokens: Option<TokenTotals>,
    pub by_task: Vec<Subtotal>,
    /// If it is empty, it is worked out from the calls.
    pub by_model: Vec<Subtotal>,
    /// Only a store that attestor made records them.
    pub rates: Vec<RatesView>,
    pub settlements: Vec<SettlementView>,
    /// What the owner has settled held calls at.
    pub settled: Money,
    /// How much less is held, since those settlements, than the ledgers say.
    pub released: Money,
    /// What a bill shows as held for a call whose hold a usage report has lowered, by its ledger and index.
    pub lowered_holds: BTreeMap<(Label, u32), Money>,
    /// As `released`, for the lines of batches that later ledgers have booked. `None` if there are none.
    pub released_late: Option<Money>,
    pub batches: Vec<OpenBatch>,
}

/// What to do after reading each of the three main reports.
#[derive(Default)]
pub struct NextSteps {
    pub after_totals: Vec<NextStep>,
    pub after_slots: Vec<NextStep>,
    pub after_verdict: Vec<NextStep>,
}

/// The long lists of a run. They can have millions of entries, so each is made only when asked for.
/// A source that has no slots implements only `calls`.
pub trait DossierLists {
    /// In the order of the ledgers.
    fn calls(&self) -> Box<dyn Iterator<Item = CallView> + '_>;

    /// Every planned slot, in the plan's order.
    fn slots(&self) -> Vec<SlotView> {
        Vec::new()
    }

    fn events(&self) -> Vec<EventView> {
        Vec::new()
    }

    fn rows(&self) -> Vec<RowView> {
        Vec::new()
    }

    /// The review items that only this kind of source can have.
    fn review_items(&self) -> Vec<ReviewItem> {
        Vec::new()
    }

    /// The story of the slot at this position in `slots`.
    fn explain(&self, _position: usize) -> Option<Explanation> {
        None
    }

    /// Looks back to when there were only the files that `existed`. `None` for evidence that
    /// never grows.
    fn look_back(&self, _existed: &dyn Fn(&str) -> bool) -> Option<LookBack> {
        None
    }
}

impl Spending {
    /// The source's own subtotals by model, or else those that were added up from its calls.
    pub fn by_model_or(&self, from_calls: Subtotals) -> Vec<Subtotal> {
        if self.by_model.is_empty() { from_calls.into_list() } else { self.by_model.clone() }
    }

    fn total(&self, sum: Option<Money>) -> Amount {
        match sum {
            Some(sum) if self.calls_may_be_missing => Amount::AtLeast(sum),
            Some(sum) => Amount::Exact(sum),
            None => Amount::Unknown,
        }
    }

    /// What the settled calls cost, in the ledgers that were read.
    pub fn reported(&self) -> Amount {
        self.total(self.ledgers.iter().map(|ledger| ledger.reported_usd.as_ref()).sum())
    }

    /// The most that the calls of unknown outcome can have cost, in the ledgers that were read.
    pub fn held(&self) -> Amount {
        let sealed: Option<Money> =
            self.ledgers.iter().map(|ledger| ledger.held_usd.as_ref()).sum();
        let settled = Some(&self.released).filter(|_| !self.settlements.is_empty());
        let released = settled.into_iter().chain(&self.released_late);
        self.total(sealed.map(|sealed| released.fold(sealed, |held, released| &held - released)))
    }

    /// As `held`, but with no call of unknown outcome it is zero even if nothing bounds a call.
    pub fn held_or_none_needed(&self) -> Amount {
        match self.held() {
            Amount::Unknown
                if self.holds_are_supplied
                    && self.ledgers.iter().all(|it| it.unresolved.is_empty()) =>
            {
                self.total(Some(Money::ZERO))
            }
            held => held,
        }
    }

    /// The most that the whole bill can be, unread parents included.
    pub fn exposure(&self) -> Amount {
        let known = self.reported().figure().zip(self.held_or_none_needed().figure());
        let read = known.map(|(reported, held)| &(&reported + &held) + &self.settled);
        self.total(match &self.unread_parents {
            Some(unread) => read.map(|read| &read + unread),
            None => read,
        })
    }
}

impl<'a> Dossier<'a> {
    /// The files that say which run this is: a store's plan, or else all the evidence.
    pub fn identity(&self) -> Vec<&'a File> {
        let plan = self.files.iter().copied().find(|file| &*file.path == layout::PLAN);
        plan.map_or(self.files.to_vec(), |plan| vec![plan])
    }

    pub fn file(&self, path: &str) -> Option<&'a File> {
        self.files.binary_search_by(|file| (*file.path).cmp(path)).ok().map(|at| self.files[at])
    }

    /// The SHA-256 of the list of all files, as `sha256sum` would print it for their sorted names.
    pub fn evidence_sha256(&self) -> Digest {
        let mut hasher = Hasher::new(Digests::Sha256);
        self.files
            .iter()
            .for_each(|it| hasher.update(format!("{}  {}\n", it.sha256, it.path).as_bytes()));
        hasher.finish().0
    }

    /// `typed` is a slot's key as a person typed it.
    pub fn explain(&self, typed: &str) -> Result<Explanation> {
        if self.progress.runs.is_some() {
            return Err(unable(
                "this store wraps a command, and so has no slots",
                "`attestor reconcile` lists its runs and calls",
            ));
        }
        let keys: Vec<_> = self.records.slots().iter().map(|slot| slot.key).collect();
        let key = SlotKey::find(typed, &keys)?;
        let position = keys.iter().position(|other| *other == key);
        let explanation = position.and_then(|position| self.records.explain(position));
        let explanation = explanation.context("nothing is recorded about the slot")?;
        Ok(Explanation { next_steps: self.next.after_slots.clone(), ..explanation })
    }

    pub fn claims(&self) -> Claims {
        let (progress, spending) = (&self.progress, &self.spending);
        let ledgers = spending.ledgers.iter().cloned().map(|ledger| LedgerClaim {
            name: ledger.name,
            sha256: ledger.sha256,
            calls: ledger.calls,
            reported_usd: ledger.reported_usd,
            held_usd: ledger.held_usd,
            seal: ledger.seal,
        });
        let unfinished = progress
            .unfinished
            .iter()
            .map(|slot| SlotClaim { key: slot.key, disposition: slot.disposition });
        let is_settled = !spending.settlements.is_empty();
        Claims {
            verdict: self.verdict,
            events: progress.events,
            history_sha256: progress.history_sha256,
            slots: progress.slots,
            rows_complete: progress.rows_complete,
            parents: spending.parents.clone(),
            ledgers: ledgers.collect(),
            reported_usd: spending.reported().figure(),
            held_usd: spending.held().figure(),
            exposure_usd: spending.exposure().exact(),
            unfinished: unfinished.collect(),
            settled_usd: is_settled.then(|| spending.settled.clone()),
            released_usd: is_settled.then(|| spending.released.clone()),
        }
    }
}
