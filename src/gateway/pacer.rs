//! Decides when the pieces of a reply go on to the client. It is pure: the relay tells it what happened and
//! when, and does what it says.
//!
//! A client that has the end of a reply may act on it, and then die. So the end waits until the call is
//! booked, and everything before it goes on at once. Three timers make that practical:
//!
//! - *Gathering.* A reply that is no stream usually comes whole within a moment. It is then sent in one
//!   piece, after the booking.
//! - *Lingering.* A provider may keep a stream open after its last event. The call is booked without waiting
//!   long for the close. In the same way, a stream that has stopped but still owes its usage is held only
//!   briefly, since the client may need its keep-alives.
//! - *Idling.* A provider that says nothing for too long is given up.

use std::time::{Duration, Instant};

use crate::wire::{Break, ReplyProgress};

/// The most that waits for the client. A reply that is withheld cannot be longer.
const QUEUED_BYTES_MAX: usize = 64 << 20;
const GATHER: Duration = Duration::from_millis(20);
const LINGER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pacing {
    Stream,
    /// One document, which may still be long in coming.
    Document,
    /// None of it goes on, because the client may be given something else.
    Withheld,
}

/// `is_last` says that HTTP's own framing shows that nothing follows.
#[derive(Clone, Copy, Debug)]
pub enum ReplyEvent {
    Head {
        is_last: bool,
    },
    /// With what the reader has made of the reply, this piece included.
    Piece {
        bytes: usize,
        progress: ReplyProgress,
        is_last: bool,
    },
    /// The time has come that the last step named.
    Deadline,
    /// The provider ended the reply properly.
    Closed,
    Cut,
    /// The desk no longer waits for the call.
    Abandoned,
}

#[derive(Debug, PartialEq)]
pub enum PacerStep {
    /// Release this to the client, and then wait for the provider until then.
    Continue { release: Release, until: Instant },
    /// Stop reading, and book the call.
    Stop(ReadingEnd),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Nothing,
    /// The status and the headers, unless they have gone.
    Head,
    /// The head, and all the pieces that are queued.
    Everything,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReadingEnd {
    Whole,
    /// The provider has said all that is due, and has not closed. What follows is passed on unread.
    Lingering,
    /// The provider said all that is due, and then the connection was cut. The call is booked as a whole one,
    /// and the client's connection is cut too.
    CutAfterEnd,
    Broken(Break),
}

pub struct Pacer {
    pacing: Pacing,
    idle: Duration,
    /// Before this, the client is sent nothing.
    gathers_until: Instant,
    progress: ReplyProgress,
    has_last_piece: bool,
    has_released_head: bool,
    queued_bytes: usize,
    /// When the generation was first seen to have stopped.
    stopped_at: Option<Instant>,
    /// Set once a stream has had its last event.
    lingers_until: Option<Instant>,
}

impl Pacer {
    /// `now` is when the reply's head came, and `idle` how long the provider may be silent.
    pub fn new(pacing: Pacing, now: Instant, idle: Duration) -> Self {
        Self {
            pacing,
            idle,
            gathers_until: if pacing == Pacing::Document { now + GATHER } else { now },
            progress: ReplyProgress::Generating,
            has_last_piece: false,
            has_released_head: false,
            queued_bytes: 0,
            stopped_at: None,
            lingers_until: None,
        }
    }

    pub fn step(&mut self, event: ReplyEvent, now: Instant) -> PacerStep {
        if let Some(end) = self.end_at(event) {
            return PacerStep::Stop(end);
        }
        match event {
            ReplyEvent::Head { is_last } => self.has_last_piece = is_last,
            ReplyEvent::Piece { bytes, progress, is_last } => {
                self.queued_bytes += bytes;
                self.has_last_piece = is_last;
                self.note_progress(progress, now);
            }
            _ => (),
        }
        let release = self.release(now);
        self.has_released_head |= release != Release::Nothing;
        if release == Release::Everything {
            self.queued_bytes = 0;
        }
        let gathering_ends = self.is_gathering().then_some(self.gathers_until);
        let until = self.lingers_until.or(gathering_ends).unwrap_or(now + self.idle);
        PacerStep::Continue { release, until }
    }

    fn end_at(&self, event: ReplyEvent) -> Option<ReadingEnd> {
        match event {
            ReplyEvent::Head { .. } => None,
            ReplyEvent::Piece { .. } => {
                let is_too_long =
                    self.pacing == Pacing::Withheld && self.queued_bytes > QUEUED_BYTES_MAX;
                is_too_long.then_some(ReadingEnd::Broken(Break::Cut))
            }
            ReplyEvent::Deadline if self.lingers_until.is_some() => Some(ReadingEnd::Lingering),
            ReplyEvent::Deadline if self.is_gathering() => None,
            ReplyEvent::Deadline => Some(ReadingEnd::Broken(Break::TimedOut)),
            ReplyEvent::Closed => Some(ReadingEnd::Whole),
            ReplyEvent::Cut if self.progress == ReplyProgress::Terminated => {
                Some(ReadingEnd::CutAfterEnd)
            }
            ReplyEvent::Cut => Some(ReadingEnd::Broken(Break::Cut)),
            ReplyEvent::Abandoned => Some(ReadingEnd::Broken(Break::Abandoned)),
        }
    }

    /// The reader learns of a document only when all of it has come, so only a stream makes progress here.
    fn note_progress(&mut self, progress: ReplyProgress, now: Instant) {
        self.progress = progress;
        match progress {
            ReplyProgress::Generating => (),
            ReplyProgress::Stopped => self.stopped_at = self.stopped_at.or(Some(now)),
            ReplyProgress::Failed | ReplyProgress::Terminated => {
                self.lingers_until = self.lingers_until.or(Some(now + LINGER));
            }
        }
    }

    fn is_gathering(&self) -> bool {
        self.pacing == Pacing::Document && !self.has_released_head && !self.has_last_piece
    }

    fn release(&self, now: Instant) -> Release {
        if self.pacing == Pacing::Withheld || self.has_last_piece || now < self.gathers_until {
            return Release::Nothing;
        }
        let may_be_the_end = match self.progress {
            ReplyProgress::Generating => false,
            ReplyProgress::Stopped => {
                self.stopped_at.is_some_and(|stopped_at| now < stopped_at + LINGER)
            }
            ReplyProgress::Failed | ReplyProgress::Terminated => true,
        };
        if may_be_the_end && self.queued_bytes <= QUEUED_BYTES_MAX {
            Release::Head
        } else {
            Release::Everything
        }
    }
}

#[cfg(test)]
mod tests {
    use ReadingEnd::{Broken, CutAfterEnd, Lingering, Whole};
    use Release::{Everything, Head, Nothing};
    use ReplyEvent::{Abandoned, Closed, Cut, Deadline};
    use ReplyProgress::{Failed, Generating, Stopped, Terminated};

    use super::*;

    const IDLE: u64 = 9000;
    const HEAD: ReplyEvent = ReplyEvent::Head { is_last: false };
    const LAST: ReplyEvent = ReplyEvent::Piece { bytes: 1, progress: Generating, is_last: true };

    fn piece(progress: ReplyProgress) -> ReplyEvent {
        ReplyEvent::Piece { bytes: 1, progress, is_last: false }
    }

    fn huge(progress: ReplyProgress) -> ReplyEvent {
        ReplyEvent::Piece { bytes: QUEUED_BYTES_MAX + 1, progress, is_last: false }
    }

    /// Each row is when an event comes, what is then passed on, and the next deadline, in milliseconds. Returns
    /// how the `last` event ends the reading.
    #[track_caller]
    fn play(
        pacing: Pacing,
        rows: &[(u64, ReplyEvent, Release, u64)],
        last: ReplyEvent,
    ) -> ReadingEnd {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut pacer = Pacer::new(pacing, start, Duration::from_millis(IDLE));
        for &(now, event, release, until) in rows {
            let expected = PacerStep::Continue { release, until: at(until) };
            assert_eq!(pacer.step(event, at(now)), expected, "{event:?} at {now}");
        }
        match pacer.step(last, at(2 * IDLE)) {
            PacerStep::Stop(end) => end,
            step => panic!("{last:?} gave {step:?}"),
        }
    }

    #[test]
    fn a_quick_document_waits_whole_for_its_booking() {
        let rows =
            [(0, HEAD, Nothing, 20), (5, piece(Generating), Nothing, 20), (9, LAST, Nothing, 9009)];
        assert_eq!(play(Pacing::Document, &rows, Closed), Whole);
    }

    #[test]
    fn a_slow_document_goes_on_as_it_comes_but_for_its_last_piece() {
        let rows = [
            (0, HEAD, Nothing, 20),
            (20, Deadline, Everything, 9020),
            (50, piece(Generating), Everything, 9050),
            (60, LAST, Nothing, 9060),
        ];
        assert_eq!(play(Pacing::Document, &rows, Closed), Whole);
    }

    #[test]
    fn a_stream_is_held_from_its_stop_and_lingers_after_its_last_event() {
        for ending in [Terminated, Failed] {
            let rows = [
                (0, HEAD, Everything, 9000),
                (10, piece(Generating), Everything, 9010),
                (20, piece(Stopped), Head, 9020),
                (30, piece(ending), Head, 530),
                (400, piece(ending), Head, 530),
            ];
            assert_eq!(play(Pacing::Stream, &rows, Deadline), Lingering);
            assert_eq!(play(Pacing::Stream, &rows, Closed), Whole);
        }
    }

    #[test]
    fn keep_alives_reach_a_client_that_waits_long_for_its_usage() {
        let rows = [
            (0, piece(Stopped), Head, 9000),
            (499, piece(Stopped), Head, 9499),
            (500, piece(Stopped), Everything, 9500),
            (700, piece(Terminated), Head, 1200),
        ];
        assert_eq!(play(Pacing::Stream, &rows, Closed), Whole);
    }

    #[test]
    fn only_a_cut_after_the_last_event_leaves_the_reply_whole() {
        let cut_after = |progress, release, until| {
            play(Pacing::Stream, &[(0, piece(progress), release, until)], Cut)
        };
        assert_eq!(cut_after(Generating, Everything, IDLE), Broken(Break::Cut));
        assert_eq!(cut_after(Stopped, Head, IDLE), Broken(Break::Cut));
        assert_eq!(cut_after(Failed, Head, 500), Broken(Break::Cut));
        assert_eq!(cut_after(Terminated, Head, 500), CutAfterEnd);
    }

    #[test]
    fn silence_and_abandonment_break_any_reply() {
        for (pacing, release) in [
            (Pacing::Stream, Everything),
            (Pacing::Document, Everything),
            (Pacing::Withheld, Nothing),
        ] {
            let rows = [(30, piece(Generating), release, 9030)];
            assert_eq!(play(pacing, &rows, Deadline), Broken(Break::TimedOut));
            assert_eq!(play(pacing, &rows, Abandoned), Broken(Break::Abandoned));
        }
    }

    #[test]
    fn the_queue_is_bounded() {
        assert_eq!(play(Pacing::Stream, &[(0, huge(Stopped), Everything, IDLE)], Closed), Whole);
        let rows = [(0, huge(Generating), Nothing, IDLE)];
        assert_eq!(play(Pacing::Withheld, &rows, piece(Generating)), Broken(Break::Cut));
    }
}
