//! The lines of earlier batches that a new batch may take in place of equal ones of its own. It is pure.

use foldhash::{HashMap, HashSet};

use super::stock::Rank;
use crate::base::Digest;
use crate::format::CallId;

#[derive(Clone, Copy)]
pub struct LineOffer {
    pub call: CallId,
    key: Digest,
    rank: Rank,
}

/// Whether a line can serve the batch that is being matched.
pub enum Usable {
    Yes,
    /// It may serve a later one.
    NotNow,
    Never,
}

/// Each key's offers have the best one last.
#[derive(Default)]
pub struct LineShelf(HashMap<Digest, Vec<LineOffer>>);

impl LineOffer {
    pub(super) fn new(call: CallId, key: Digest, rank: Rank) -> Self {
        Self { call, key, rank }
    }

    pub fn undelivered(call: CallId, key: Digest) -> Self {
        Self::new(call, key, Rank::Undelivered(call.segment, call.call))
    }

    pub fn is_undelivered(&self) -> bool {
        matches!(self.rank, Rank::Undelivered(..))
    }

    /// Offline only: several runs got replies to the line, and nothing shows whose is meant.
    pub fn is_ambiguous(&self) -> bool {
        self.rank == Rank::Ambiguous
    }
}

impl LineShelf {
    /// Adds offers, or puts back some that were taken.
    pub fn put(&mut self, offers: impl IntoIterator<Item = LineOffer>) {
        let mut touched = HashSet::default();
        for offer in offers {
            touched.insert(offer.key);
            self.0.entry(offer.key).or_insert_with(|| Vec::with_capacity(1)).push(offer);
        }
        for key in touched {
            self.0
                .entry(key)
                .or_default()
                .sort_unstable_by_key(|offer| std::cmp::Reverse(offer.rank));
        }
    }

    pub fn delivered(&self) -> impl Iterator<Item = CallId> {
        self.0.values().flatten().filter(|offer| !offer.is_undelivered()).map(|offer| offer.call)
    }

    /// Whether any line was ever on offer under one of these keys.
    pub fn knows(&self, keys: &[Digest]) -> bool {
        keys.iter().any(|key| self.0.contains_key(key))
    }

    /// For each line of a batch, given by its keys, takes the best usable offer that is left.
    pub fn take<'a>(
        &mut self,
        lines: impl Iterator<Item = &'a [Digest]>,
        usable: impl Fn(CallId) -> Usable,
    ) -> Vec<Option<LineOffer>> {
        let mut set_aside = Vec::new();
        let mut take_one = |keys: &[Digest]| loop {
            let best = keys
                .iter()
                .filter_map(|key| self.0.get(key)?.last())
                .min_by_key(|offer| offer.rank);
            let key = best?.key;
            let offer = self.0.get_mut(&key)?.pop()?;
            match usable(offer.call) {
                Usable::Yes => return Some(offer),
                Usable::NotNow => set_aside.push(offer),
                Usable::Never => (),
            }
        };
        let taken = lines.map(&mut take_one).collect();
        self.put(set_aside);
        taken
    }
}
