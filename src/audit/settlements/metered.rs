//! A store's calls as a usage report would have counted them: when each ran, where it went, and
//! with how many tokens. It is part of the frozen rule in `by_usage_v1.rs`.

use crate::audit::segments::Segment;
use crate::audit::timeline::Timeline;
use crate::base::{Label, Time, label};
use crate::format::{CallTokens, Outcome, PROXY_VARIABLE};
use crate::rules::Call;

/// How long a writer may have lived on after its ledger's last line, with a call still running.
const SILENT_LIFE_SECONDS: u32 = 50 * 60;

pub struct MeteredCall<'a> {
    pub segment: &'a Segment<'a>,
    pub call: &'a Call,
    /// It was sent, and it ended for us, within this span.
    pub from: Time,
    pub until: Time,
    /// Only an answered call can have them.
    pub tokens: Option<CallTokens>,
    /// As its segment recorded it. Older stores recorded none.
    pub upstream: Option<&'a str>,
}

impl MeteredCall<'_> {
    /// The name under which a report lists it, as far as is known.
    pub fn listed_model(&self) -> Label {
        self.call.names.served_model.unwrap_or(self.call.names.model)
    }
}

/// The calls to this provider in the first `segments` ledgers that were, or may have been, billed.
/// No span ends after `now`, so that later records change none.
pub fn calls<'a>(
    timeline: &'a Timeline<'a>,
    provider: &str,
    segments: u32,
    now: Time,
) -> Vec<MeteredCall<'a>> {
    let mut calls = Vec::new();
    for segment in timeline.segments.iter().take(segments as usize) {
        let death = writers_death(timeline, segment, segments);
        // Nothing shows when a line of a batch ran, so a report cannot lower its hold, and its tokens stay in.
        let timed = segment.calls().iter().filter(|it| !it.is_batch_line);
        for call in timed.filter(|it| !it.unbilled && *it.names.provider == provider) {
            let (from, until) = match call.reserved_at {
                Some(from) if call.outcome == Outcome::Reserved => (from, death),
                Some(from) => (from, from.plus_seconds(call.seconds)),
                None => attempts_span(timeline, segment.number, call),
            };
            let terminal = timeline.evidence.terminal(segment.number, call.index);
            let tokens =
                terminal.map_or(call.tokens, |it| it.record.tokens).filter(|_| call.cost.is_some());
            let upstream = upstream(segment, call);
            calls.push(MeteredCall {
                segment,
                call,
                from,
                until: until.min(now),
                tokens,
                upstream,
            });
        }
    }
    calls
}

/// A time by which the segment's writer had stopped.
fn writers_death(timeline: &Timeline, segment: &Segment, segments: u32) -> Time {
    let ends = segment
        .calls()
        .iter()
        .filter_map(|call| Some(call.reserved_at?.plus_seconds(call.seconds)));
    let silent_until = ends.max().map_or(Time::END, |last| last.plus_seconds(SILENT_LIFE_SECONDS));
    let next = timeline.segment(segment.number + 1).filter(|next| next.number <= segments);
    silent_until.min(next.and_then(Segment::native_operator).map_or(Time::END, |it| it.started_at))
}

/// A reference ledger has no times, so its call is known only to lie within its attempt.
fn attempts_span(timeline: &Timeline, segment: u32, call: &Call) -> (Time, Time) {
    let attempts = call
        .slot
        .and_then(|key| timeline.plan.id(key))
        .map_or(&[][..], |slot| timeline.attempts.of(slot));
    let attempt = attempts.iter().find(|attempt| attempt.ledgers.contains(&segment));
    let time = |event: Option<u32>| Some(timeline.evidence.event(event?)?.record.recorded_at);
    let from = time(attempt.map(|it| it.started)).unwrap_or(Time::START);
    (from, time(attempt.and_then(|it| Some(it.end?.event))).unwrap_or(Time::END))
}

fn upstream<'a>(segment: &Segment<'a>, call: &Call) -> Option<&'a str> {
    if let Some(host) =
        call.names.host.filter(|_| call.names.upstream.is_some_and(|it| *it == PROXY_VARIABLE))
    {
        // As the provider's usual variable would have named it.
        let version = if *call.names.provider == "openai" { "/v1" } else { "" };
        return Some(crate::base::text_of(label(&format!("https://{host}{version}"))));
    }
    let usual =
        if *call.names.provider == "anthropic" { "ANTHROPIC_BASE_URL" } else { "OPENAI_BASE_URL" };
    let variable = call.names.upstream.map_or(usual, crate::base::text_of);
    segment.native_operator()?.protocol.upstreams.get(variable).map(String::as_str)
}
