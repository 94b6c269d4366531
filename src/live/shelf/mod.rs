//! The kept replies that one run may serve. Each is given out at most once, so equal requests stay
//! separate samples.
//!
//! `stock` says which replies those are, and in what order. The shelf is one list, sorted by key and then by rank.
//! Replies are taken from the front of their key's stretch, so the taken ones always come first there, and one
//! binary search finds the next.
//!
//! The lines of batches are offered apart, by `lines`, since they may have no reply yet.

mod lines;
mod stock;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
pub use lines::{LineOffer, LineShelf, Usable};
pub use stock::ShelfRule;

use self::stock::Rank;
use crate::audit::Audit;
use crate::base::{Digest, Money};
use crate::format::{CallId, KeptReply, MissKind, ReplayChoice, ReplayTerms, SlotKey};
use crate::gateway::{KeptFrame, Stall};
use crate::rules::KeptLine;
use crate::store::{self, Folder};

#[derive(Clone)]
pub struct ShelvedReply {
    /// Its segment and call.
    pub origin: CallId,
    /// Zero if it is not known.
    pub cost: Money,
    /// No run has got it yet.
    pub is_undelivered: bool,
    rank: Rank,
    slot: Option<SlotKey>,
    reply: Arc<KeptReply>,
    offset: u64,
    is_taken: bool,
}

pub enum Lookup {
    Found(ShelvedReply),
    /// Every reply that matches has been served.
    UsedUp,
    Unknown,
    /// Offline only. The client of the run that is retraced gave up on this request.
    GivenUp(Duration),
    /// Offline only. Several runs got replies to it, and nothing shows whose is meant.
    Ambiguous,
}

pub struct Shelf {
    root: Folder,
    replies: Vec<ShelvedReply>,
    pub lines: LineShelf,
    /// The replies to background calls, whoever got them.
    by_id: HashMap<String, ShelvedReply>,
    /// Those of them that this run has been given.
    given_in_background: HashSet<CallId>,
    /// Whether a reply that this run fails to deliver is offered again within it.
    pub offers_undelivered: bool,
    /// What the run that is retraced offline did not get, by key.
    gaps: HashMap<Digest, Vec<MissKind>>,
    /// How many bytes it had of each reply that it broke off.
    broken_off: HashMap<CallId, u64>,
    /// How long it took.
    patience: Duration,
}

impl Shelf {
    pub fn stock(audit: &Audit, root: Folder, rule: &ShelfRule, terms: &ReplayTerms) -> Self {
        let (mut replies, lines) = stock::offered(audit, rule, terms);
        replies.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
        let offline = rule.offline.clone().unwrap_or_default();
        let mut gaps = HashMap::<_, Vec<_>>::default();
        for (key, how) in offline.unanswered {
            gaps.entry(key).or_default().push(how);
        }
        Self {
            root,
            replies,
            lines,
            by_id: stock::background_replies(audit).collect(),
            given_in_background: HashSet::default(),
            offers_undelivered: rule.choice != ReplayChoice::None,
            gaps,
            broken_off: offline.broken_off.into_iter().collect(),
            patience: offline.duration,
        }
    }

    /// Adds a reply whose frame is on disk.
    pub fn add(&mut self, new: ShelvedReply) {
        let position = self.replies.partition_point(|it| it.order() < new.order());
        self.replies.insert(position, new);
    }

    /// Whether a request got a reply from a run that the retraced one carried on, and could as well have got
    /// another. A sample that was half done when such a run died was bought again, and counted only once.
    pub fn has_guessed(&self) -> bool {
        self.replies.windows(2).any(|pair| {
            let are_rivals = pair[0].reply.key == pair[1].reply.key
                && pair.iter().all(|it| matches!(it.rank, Rank::CarriedOn(..)));
            are_rivals && pair[0].is_taken && !pair[1].is_taken
        })
    }

    /// The origins of its replies that some run has got before.
    pub fn delivered(&self) -> impl Iterator<Item = CallId> {
        let replies = self.replies.iter().filter(|it| !it.is_undelivered).map(|it| it.origin);
        replies.chain(self.lines.delivered())
    }

    /// Takes the first reply in line under any of the keys. A slot gets only its own.
    pub fn take(&mut self, keys: &[Digest], slot: Option<SlotKey>) -> Lookup {
        let matches = |position: &usize, key: &Digest| {
            self.replies.get(*position).is_some_and(|it| (it.reply.key, it.slot) == (*key, slot))
        };
        let first_untaken = |key: &Digest| {
            self.replies
                .partition_point(|it| (it.reply.key, it.slot, !it.is_taken) < (*key, slot, true))
        };
        let candidates =
            keys.iter().filter_map(|key| Some(first_untaken(key)).filter(|at| matches(at, key)));
        let next = candidates.min_by_key(|at| self.replies[*at].rank);
        let was_served =
            |key| first_untaken(key).checked_sub(1).is_some_and(|at| matches(&at, key));
        let nothing = if next.is_none() && keys.iter().any(was_served) {
            Lookup::UsedUp
        } else {
            Lookup::Unknown
        };

        // What the retraced run went without must not be made good from elsewhere.
        if next.is_none_or(|at| !self.replies[at].rank.is_of_retraced_work()) {
            match keys.iter().find_map(|key| self.gaps.get_mut(key)?.pop()) {
                Some(MissKind::Left) => return Lookup::GivenUp(self.patience),
                Some(MissKind::Failed | MissKind::Refused) => return Lookup::Unknown,
                None => (),
            }
        }
        let Some(reply) = next.map(|at| &mut self.replies[at]) else { return nothing };
        if reply.rank == Rank::Ambiguous {
            return Lookup::Ambiguous;
        }
        reply.is_taken = true;
        self.given_in_background.extend(reply.reply.background.then_some(reply.origin));
        Lookup::Found(reply.clone())
    }

    /// Lets a reply to a background call be asked for by these ids.
    pub fn name(&mut self, ids: Vec<String>, reply: &ShelvedReply) {
        self.by_id.extend(ids.into_iter().map(|id| (id, reply.clone())));
    }

    /// Also says whether this run is given it for the first time. From then on, no equal request gets it.
    pub fn take_by_id(&mut self, id: &str) -> Option<(ShelvedReply, bool)> {
        let reply = self.by_id.get(id)?.clone();
        let is_first = self.given_in_background.insert(reply.origin);
        if is_first {
            self.replies.retain(|it| it.origin != reply.origin);
        }
        Some((reply, is_first))
    }

    /// The frames of a line's reply. `Err` if they are no longer the ones that were kept.
    pub fn read_line(&self, line: &KeptLine) -> Result<Vec<u8>> {
        store::read_frame(&self.root, line.segment, line.offset, &line.reply)
    }

    /// `Err` if the reply is no longer the one that was kept.
    pub fn read(&self, shelved: &ShelvedReply) -> Result<KeptFrame> {
        let (origin, reply, offset) = (shelved.origin, *shelved.reply, shelved.offset);
        let stall = |bytes: &u64| Stall { after_bytes: *bytes, patience: self.patience };
        Ok(KeptFrame {
            bytes: store::read_frame(&self.root, origin.segment, offset, &reply)?,
            reply,
            origin,
            stall: self.broken_off.get(&origin).map(stall),
            is_replay: true,
        })
    }
}

impl ShelvedReply {
    /// Its frames start at `offset` in its segment's file.
    pub fn undelivered(
        origin: CallId,
        slot: Option<SlotKey>,
        reply: Arc<KeptReply>,
        offset: u64,
        cost: Money,
    ) -> Self {
        let rank = Rank::Undelivered(origin.segment, origin.call);
        Self { origin, cost, is_undelivered: true, rank, slot, reply, offset, is_taken: false }
    }

    pub fn key(&self) -> Digest {
        self.reply.key
    }

    fn order(&self) -> (&Digest, Option<SlotKey>, bool, Rank) {
        (&self.reply.key, self.slot, !self.is_taken, self.rank)
    }
}
