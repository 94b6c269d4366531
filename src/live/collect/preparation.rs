//! One attempt's preparation: it records the scenario's bank, or replays it, or has none.
//! Every `Err` here is the reason why the slot has failed.

use serde_json::Value;

use crate::base::{Digest, json};
use crate::format::{BankCall, RequestKey, Usage, bank};
use crate::record::FinishedBank;
use crate::wire::preparation::Usability;

/// Room in a bank for all but its calls.
const FRAME_BYTES: u64 = 1024;

const FOR_GOOD: &str = "; a finished bank is never replaced, so restore the preparation that recorded it, or use a new store";

pub enum Preparation {
    /// With the scenario's finished bank, if it has one.
    Untouched(Option<FinishedBank>),
    Recording(Recording),
    Replaying(FinishedBank, usize),
    /// With the bank that was replayed.
    Over(Option<FinishedBank>),
}

#[derive(Default)]
pub struct Recording {
    calls: usize,
    bytes: u64,
    /// Requests that have had no reply yet. The bank skips a try that was turned away, so unless
    /// it is made again, a replay would meet a request that the bank lacks.
    owed: Vec<Digest>,
    /// Tries that the provider turned away for free. They do not count as retries.
    turned_away: Vec<Digest>,
}

impl Preparation {
    pub fn is_under_way(&self) -> bool {
        matches!(self, Self::Recording(_) | Self::Replaying(..))
    }

    pub fn is_over(&self) -> bool {
        matches!(self, Self::Over(_))
    }

    fn begin(&mut self) -> Result<(), String> {
        match self {
            Self::Untouched(finished) => {
                *self = finished.take().map_or_else(
                    || Self::Recording(Recording::default()),
                    |it| Self::Replaying(it, 0),
                )
            }
            Self::Over(_) => {
                return Err("a preparation came after /finish, or after an answer".into());
            }
            _ => (),
        }
        Ok(())
    }

    /// The banked reply to a preparation's request, or `None` if it is to be sent and recorded.
    pub fn request(&mut self, key: Digest) -> Result<Option<BankCall<Value>>, String> {
        self.begin()?;
        if let Self::Recording(recording) = self {
            recording.owed.push(key);
        }
        let Self::Replaying(finished, position) = self else { return Ok(None) };
        *position += 1;
        match finished.bank.calls.get(*position - 1) {
            Some(call) if call.request_blake3 == Some(key) => Ok(Some(call.clone())),
            Some(_) => Err(format!(
                "request {position} of the preparation is not the one in the scenario's bank{FOR_GOOD}"
            )),
            None => Err(format!(
                "the preparation makes a request {position}, and the scenario's bank has none{FOR_GOOD}"
            )),
        }
    }

    pub fn has_room(&self) -> bool {
        matches!(self, Self::Recording(recording) if recording.calls < bank::CALLS_MAX)
    }

    pub fn turned_away(&mut self, key: Digest) {
        if let Self::Recording(recording) = self {
            recording.turned_away.push(key);
        }
    }

    /// What the bank keeps of a call that was answered, if anything.
    pub fn answered(
        &mut self,
        key: Digest,
        usage: Usage,
        usability: Usability,
    ) -> Result<Option<BankCall<Value>>, String> {
        let Self::Recording(recording) = self else {
            return Err("a reply came after the preparation had ended".into());
        };
        let reply = match usability {
            Usability::Text { text, .. } => {
                Some(serde_json::to_value(text).map_err(|error| error.to_string())?)
            }
            Usability::TokenLimit { retries }
                if retries as usize
                    <= recording.turned_away.iter().filter(|it| **it == key).count() =>
            {
                None
            }
            Usability::TokenLimit { .. } => {
                return Err(
                    "a reply in the preparation was cut at its token limit on a retry".into()
                );
            }
            Usability::Undelivered => return Ok(None),
            Usability::Unusable(reason) => return Err(reason),
        };
        let call = BankCall::new(RequestKey::Blake3(key), usage, reply);
        recording.owed.retain(|owed| *owed != key);
        recording.turned_away.retain(|tried| *tried != key);
        recording.calls += 1;
        recording.bytes += json::ordered(&call).len() as u64;
        if recording.bytes + FRAME_BYTES > bank::BYTES_MAX {
            Err("the preparation's replies are above a bank's limit of 8 MiB".into())
        } else {
            Ok(Some(call))
        }
    }

    /// Says whether there is a recording to be written as the finished bank.
    pub fn finish(&mut self, state: Digest) -> Result<bool, String> {
        self.begin()?;
        match self {
            Self::Recording(recording) if !recording.owed.is_empty() => {
                return Err(
                    "the preparation went on without the reply to one of its requests".into()
                );
            }
            Self::Replaying(finished, position) if *position < finished.bank.calls.len() => {
                return Err(format!(
                    "the preparation ended after {position} of the bank's {} requests{FOR_GOOD}",
                    finished.bank.calls.len()
                ));
            }
            Self::Replaying(finished, _) if finished.bank.state_sha256 != state => {
                return Err(format!(
                    "the state_sha256 given to /finish differs from the one in the scenario's bank{FOR_GOOD}"
                ));
            }
            _ => (),
        }
        let Self::Replaying(finished, _) = std::mem::replace(self, Self::Over(None)) else {
            return Ok(true);
        };
        *self = Self::Over(Some(finished));
        Ok(false)
    }

    /// An answer is about to be sent.
    pub fn answer(&mut self) -> Result<(), String> {
        match self {
            Self::Untouched(_) => *self = Self::Over(None),
            Self::Over(_) => (),
            _ => return Err("an answer was asked for before the preparation's /finish".into()),
        }
        Ok(())
    }

    pub fn replayed(&self) -> Option<&FinishedBank> {
        if let Self::Over(finished) = self { finished.as_ref() } else { None }
    }
}
