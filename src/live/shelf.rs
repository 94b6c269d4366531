//! The kept replies that one run may serve. Each is given out at most once, so equal requests stay
//! separate samples.
//!
//! What a run *got* is the replies that it replayed, and then those that it bought and delivered. Which
//! replies are offered, and in what order, follows from which runs got them.
//!
//! The shelf is one list, sorted by key and then by rank. Replies are taken from the front of their key's
//! stretch, so the taken ones always come first there, and one binary search finds the next.

use anyhow::Result;
use foldhash::HashMap;

use crate::audit::{Audit, Segment};
use crate::base::{Digest, Money};
use crate::format::{Handover, KeptReply, ReplayChoice, ReplayTerms, ReplyKeyVersion, SlotKey};
use crate::gateway::KeptFrame;
use crate::store::{self, Folder};

/// Of the replies to one request, the least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The run that is retraced got it, as its nth.
    Retraced(usize),
    /// Offline only. The newest run's come first, since a run that bought a reply again did so in place of
    /// an older one.
    Spare(std::cmp::Reverse<u32>, usize),
    /// By segment and call.
    Delivered(u32, u32),
    Undelivered(u32, u32),
}

#[derive(Clone)]
pub struct ShelvedReply {
    /// Its segment and call.
    pub origin: Handover,
    /// Zero if it is not known.
    pub cost: Money,
    /// No run has got it yet.
    pub is_undelivered: bool,
    rank: Rank,
    slot: Option<SlotKey>,
    reply: KeptReply,
    offset: u64,
    is_taken: bool,
}

/// Whose replies a shelf offers.
#[derive(Clone, Copy, Default)]
pub struct ShelfRule {
    pub choice: ReplayChoice,
    /// The digest of the command line.
    pub line: Digest,
    pub is_offline: bool,
    /// The segment whose result is to be repeated. What it got comes first, in its order.
    pub retraced: Option<u32>,
}

pub enum Lookup {
    Found(ShelvedReply),
    /// Every reply that matches has been served.
    UsedUp,
    Unknown,
}

pub struct Shelf {
    root: Folder,
    replies: Vec<ShelvedReply>,
    /// Whether a reply that this run fails to deliver is offered again within it.
    pub offers_undelivered: bool,
}

/// The replies that a segment got, in order.
fn got_by(audit: &Audit, segment: &Segment) -> Vec<Handover> {
    let kept = segment.account().into_iter().flat_map(|account| &account.replies);
    let delivered = kept.filter(|(_, reply)| reply.delivered);
    let mut bought: Vec<_> =
        delivered.map(|(call, _)| Handover { segment: segment.number, call: *call }).collect();
    bought.sort_unstable_by_key(|origin| origin.call);
    [audit.evidence.replayed_by(segment.number), &bought].concat()
}

/// Release 0.2.0 did not record which delivered replies a run replayed. It served its line's oldest first.
fn unrecorded_replays(audit: &Audit, retraced: &Segment) -> Vec<Handover> {
    let terms = retraced.native_operator().and_then(|it| it.protocol.replay.as_ref());
    let outcome = retraced.command_outcome().filter(|it| it.replayed_calls > 0);
    let choice = outcome
        .filter(|_| terms.is_some_and(|it| it.keys == ReplyKeyVersion::V1))
        .map(|it| it.replay);
    let earlier = || audit.timeline.segments.iter().take_while(|it| it.number < retraced.number);
    let own = earlier().filter(|it| {
        it.line() == retraced.line()
            && matches!(choice, Some(ReplayChoice::Own | ReplayChoice::All))
    });
    let others =
        earlier().filter(|it| it.line() != retraced.line() && choice == Some(ReplayChoice::All));
    own.chain(others).flat_map(|segment| got_by(audit, segment)).collect()
}

/// The replies that a run under this rule may serve, in no order.
pub fn offered(audit: &Audit, rule: &ShelfRule, terms: &ReplayTerms) -> Vec<ShelvedReply> {
    if rule.choice == ReplayChoice::None {
        return Vec::new();
    }
    let finished =
        audit.timeline.segments.iter().rfind(|it| it.is_finished_run()).map_or(0, |it| it.number);
    // Each reply that some run got, with its rank if this run may have it.
    let mut delivered = HashMap::<Handover, Option<Rank>>::default();
    for segment in &audit.timeline.segments {
        let is_allowed = match rule.choice {
            ReplayChoice::All => true,
            ReplayChoice::Own => segment.line() == Some(rule.line),
            ReplayChoice::Unfinished => segment.number > finished,
            ReplayChoice::Undelivered | ReplayChoice::None => false,
        };
        let is_retraced = rule.retraced == Some(segment.number);
        let unrecorded = if is_retraced { unrecorded_replays(audit, segment) } else { Vec::new() };
        for (position, origin) in unrecorded.into_iter().chain(got_by(audit, segment)).enumerate() {
            let rank = match (is_retraced, rule.is_offline) {
                (true, _) => Rank::Retraced(position),
                (_, true) => Rank::Spare(std::cmp::Reverse(segment.number), position),
                _ => Rank::Delivered(origin.segment, origin.call),
            };
            let best = delivered.entry(origin).or_default();
            *best = best.iter().copied().chain(is_allowed.then_some(rank)).min();
        }
    }
    let mut replies = Vec::new();
    for (segment, account) in
        audit.timeline.segments.iter().filter_map(|it| Some((it.number, it.account()?)))
    {
        let mut end = 0;
        for &(index, reply) in &account.replies {
            let (origin, offset) = (Handover { segment, call: index }, end);
            end += u64::from(reply.bytes);
            let Some(call) = account.call(index) else { continue };
            // Whoever raises the limit that cut a reply short wants a whole one.
            let limit = terms.default_output_tokens.get(call.model.as_str());
            let is_outgrown =
                reply.cut_at_tokens.is_some_and(|cut_at| limit != Some(&cut_at.into()));
            // A rejection costs nothing to get again, and its cause may have been mended.
            if is_outgrown || (reply.status.is_some() && !rule.is_offline) {
                continue;
            }
            let shelved = ShelvedReply::undelivered(
                origin,
                call.slot,
                reply,
                offset,
                call.cost.clone().unwrap_or_default(),
            );
            replies.extend(match delivered.get(&origin) {
                Some(rank) => {
                    rank.map(|rank| ShelvedReply { rank, is_undelivered: false, ..shelved })
                }
                None => Some(shelved),
            });
        }
    }
    replies
}

impl Shelf {
    pub fn stock(audit: &Audit, root: Folder, rule: &ShelfRule, terms: &ReplayTerms) -> Self {
        let mut replies = offered(audit, rule, terms);
        replies.sort_unstable_by_key(ShelvedReply::order);
        Self { root, replies, offers_undelivered: rule.choice != ReplayChoice::None }
    }

    /// Adds a reply whose frame is on disk.
    pub fn add(&mut self, new: ShelvedReply) {
        let position = self.replies.partition_point(|it| it.order() < new.order());
        self.replies.insert(position, new);
    }

    /// Whether some request was given a spare reply, and could as well have been given another.
    pub fn has_guessed(&self) -> bool {
        self.replies.windows(2).any(|pair| {
            let are_rivals = pair[0].reply.key == pair[1].reply.key
                && pair.iter().all(|it| matches!(it.rank, Rank::Spare(..)));
            are_rivals && pair[0].is_taken && !pair[1].is_taken
        })
    }

    /// How many of its replies some run has got before.
    pub fn delivered(&self) -> usize {
        self.replies.iter().filter(|it| !it.is_undelivered).count()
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
        let Some(position) = candidates.min_by_key(|at| self.replies[*at].rank) else {
            let was_served =
                |key| first_untaken(key).checked_sub(1).is_some_and(|at| matches(&at, key));
            return if keys.iter().any(was_served) { Lookup::UsedUp } else { Lookup::Unknown };
        };
        self.replies[position].is_taken = true;
        Lookup::Found(self.replies[position].clone())
    }

    /// `Err` if the reply is no longer the one that was kept.
    pub fn read(&self, shelved: &ShelvedReply) -> Result<KeptFrame> {
        let ShelvedReply { origin, reply, offset, .. } = *shelved;
        Ok(KeptFrame {
            bytes: store::read_frame(&self.root, origin.segment, offset, &reply)?,
            reply,
            origin,
        })
    }
}

impl ShelvedReply {
    /// Its frames start at `offset` in its segment's file.
    pub fn undelivered(
        origin: Handover,
        slot: Option<SlotKey>,
        reply: KeptReply,
        offset: u64,
        cost: Money,
    ) -> Self {
        let rank = Rank::Undelivered(origin.segment, origin.call);
        Self { origin, cost, is_undelivered: true, rank, slot, reply, offset, is_taken: false }
    }

    fn order(&self) -> (Digest, Option<SlotKey>, bool, Rank) {
        (self.reply.key, self.slot, !self.is_taken, self.rank)
    }
}
