//! The kept replies that one run may serve. Each is given out at most once, so equal requests stay
//! separate samples.
//!
//! The shelf is one list, sorted by key, then by claim, then by age. Replies are taken from the
//! front of their key's stretch, so the taken ones always come first there, and one binary search
//! finds the next.

use anyhow::Result;
use foldhash::HashMap;

use crate::audit::{Audit, Segment};
use crate::base::{Digest, Money};
use crate::format::{Handover, KeptReply, ReplayChoice, ReplayTerms, SlotKey};
use crate::gateway::KeptFrame;
use crate::store::{self, Folder};

/// How a reply stands to the command that runs now. Replies are served in this order, so that a
/// second run gets the very replies that the first one got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReplyClaim {
    /// This command got it in an earlier run.
    Own,
    /// Another command got it, and `--replay all` allows it all the same.
    Borrowed,
    /// Offline only: the run that is retraced could not have had it. Of these the newest run's come
    /// first, since a run that bought a reply again did so in place of an older one.
    Spare,
    Undelivered,
    /// Another command got it, and may have counted it. It is never served.
    Withheld,
}

#[derive(Clone)]
pub struct ShelvedReply {
    pub claim: ReplyClaim,
    /// Its segment and call.
    pub origin: Handover,
    /// Zero if it is not known.
    pub cost: Money,
    slot: Option<SlotKey>,
    reply: KeptReply,
    offset: u64,
    is_taken: bool,
}

/// Whose replies a shelf offers.
pub struct ShelfRule {
    /// The digest of the command. Without one, every reply is its own.
    pub command: Option<Digest>,
    pub choice: ReplayChoice,
    /// For an offline run: the segment that had that command and choice. The replies that it got
    /// come first, and all others are spare.
    pub retraced: Option<u32>,
}

pub enum Lookup {
    Found(ShelvedReply),
    /// Only another command's reply matches.
    Withheld,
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

impl Shelf {
    pub fn stock(audit: &Audit, root: Folder, rule: &ShelfRule, terms: &ReplayTerms) -> Self {
        let ShelfRule { command, choice, retraced } = *rule;
        let is_own = |segment: &Segment| {
            command.is_none()
                || command == segment.native_operator().map(|it| it.protocol.worker.command_sha256)
        };
        let handed_to: HashMap<_, _> = (audit.evidence.handovers.iter())
            .flat_map(|file| file.handovers.iter().map(|handover| (*handover, file.segment)))
            .collect();
        let accounts = || audit.segments.iter().filter_map(|it| Some((it, it.account()?)));
        let mut replies = Vec::with_capacity(accounts().map(|(_, it)| it.replies.len()).sum());
        for (segment, account) in accounts() {
            let mut end = 0;
            for &(index, reply) in &account.replies {
                let (origin, offset) = (Handover { segment: segment.number, call: index }, end);
                end += u64::from(reply.bytes);
                let Some(call) = account.call(index) else { continue };
                let receiver = if reply.delivered {
                    Some(segment)
                } else {
                    handed_to.get(&origin).and_then(|it| audit.segment(*it))
                };
                let claim = match (receiver, choice) {
                    (Some(receiver), _) if Some(receiver.number) == retraced => ReplyClaim::Own,
                    (Some(receiver), ReplayChoice::Own | ReplayChoice::All) if is_own(receiver) => {
                        ReplyClaim::Own
                    }
                    (Some(_), ReplayChoice::All) => ReplyClaim::Borrowed,
                    (Some(_), _) if retraced.is_some() => ReplyClaim::Spare,
                    (None, _) if retraced.is_some() => ReplyClaim::Undelivered,
                    (_, ReplayChoice::None) | (Some(_), ReplayChoice::Undelivered) => continue,
                    (None, _) => ReplyClaim::Undelivered,
                    (Some(_), ReplayChoice::Own) => ReplyClaim::Withheld,
                };
                // Whoever raises the limit that cut a reply short wants a whole one.
                let limit = terms.default_output_tokens.get(call.model.as_str());
                if reply.cut_at_tokens.is_some_and(|cut_at| limit != Some(&cut_at.into())) {
                    continue;
                }
                let cost = call.cost.clone().unwrap_or_default();
                replies.push(ShelvedReply {
                    claim,
                    origin,
                    cost,
                    slot: call.slot,
                    reply,
                    offset,
                    is_taken: false,
                });
            }
        }
        replies.sort_unstable_by_key(|it| (it.reply.key, it.slot, it.rank()));
        Self { root, replies, offers_undelivered: choice != ReplayChoice::None }
    }

    /// Adds a reply whose frame is on disk.
    pub fn add(&mut self, new: ShelvedReply) {
        let order = |it: &ShelvedReply| (it.reply.key, it.slot, it.rank());
        let position = self.replies.partition_point(|it| order(it) < order(&new));
        self.replies.insert(position, new);
    }

    /// Whether some request was given a spare reply, and could as well have been given another.
    pub fn has_guessed(&self) -> bool {
        self.replies.windows(2).any(|pair| {
            let are_rivals = pair[0].reply.key == pair[1].reply.key
                && pair.iter().all(|it| it.claim == ReplyClaim::Spare);
            are_rivals && pair[0].is_taken && !pair[1].is_taken
        })
    }

    /// How many replies with this claim have not been served.
    pub fn unused(&self, claim: ReplyClaim) -> usize {
        self.replies.iter().filter(|it| it.claim == claim && !it.is_taken).count()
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
        let Some(position) = candidates.min_by_key(|at| self.replies[*at].rank()) else {
            let was_served =
                |key| first_untaken(key).checked_sub(1).is_some_and(|at| matches(&at, key));
            return if keys.iter().any(was_served) { Lookup::UsedUp } else { Lookup::Unknown };
        };
        let reply = &mut self.replies[position];
        if reply.claim == ReplyClaim::Withheld {
            return Lookup::Withheld;
        }
        reply.is_taken = true;
        Lookup::Found(reply.clone())
    }

    /// `Err` if the reply is no longer the one that was kept.
    pub fn read(&self, shelved: &ShelvedReply) -> Result<KeptFrame> {
        let bytes =
            store::read_frame(&self.root, shelved.origin.segment, shelved.offset, &shelved.reply)?;
        Ok(KeptFrame { bytes, streamed: shelved.reply.streamed })
    }
}

impl ShelvedReply {
    /// A reply of the live segment whose client had left. Its frame starts at `offset`.
    pub fn undelivered(
        origin: Handover,
        slot: Option<SlotKey>,
        reply: KeptReply,
        offset: u64,
        cost: Money,
    ) -> Self {
        Self { claim: ReplyClaim::Undelivered, origin, cost, slot, reply, offset, is_taken: false }
    }
    fn rank(&self) -> (ReplyClaim, u32, u64) {
        let segment = self.origin.segment;
        (
            self.claim,
            if self.claim == ReplyClaim::Spare { u32::MAX - segment } else { segment },
            self.offset,
        )
    }
}
