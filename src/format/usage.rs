//! What one call used and cost.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::base::{Label, Money};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tokens {
    /// All input, the cached and the cache-written part included.
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub cache_write_input_tokens: u64,
    /// Written to a cache for an hour; not part of `cache_write_input_tokens`.
    pub cache_write_1h_input_tokens: u64,
    /// Written to a cache for twelve hours; part of neither count above.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_12h_input_tokens: u64,
    /// The part of the input that is sound.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub audio_input_tokens: u64,
    /// All output, reasoning included.
    pub output_tokens: u64,
    pub reasoning_tokens: Option<u64>,
    /// The web searches that the provider ran, and charges a fee for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub searches: u64,
}

/// A call's tokens, in the small form in which the audit keeps them for every call.
#[derive(Clone, Copy, Debug, Hash)]
pub struct CallTokens {
    pub input: u32,
    pub cache_reads: u32,
    pub cache_writes: u32,
    pub output: u32,
    pub searches: u16,
}

/// Equal for equal calls in any order, and almost surely different otherwise.
pub fn tokens_checksum(calls: impl IntoIterator<Item = Option<CallTokens>>) -> u32 {
    let hash = |tokens| BuildHasherDefault::<DefaultHasher>::default().hash_one(tokens) as u32;
    calls.into_iter().map(hash).fold(0, u32::wrapping_add)
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Tokens {
    /// `None` for counts that no real call has.
    pub fn totals(&self) -> Option<CallTokens> {
        let writes = self.input_tokens.checked_sub(self.fresh_input()?)? - self.cached_input_tokens;
        Some(CallTokens {
            input: self.input_tokens.try_into().ok()?,
            cache_reads: self.cached_input_tokens.try_into().ok()?,
            cache_writes: writes.try_into().ok()?,
            output: self.output_tokens.try_into().ok()?,
            searches: self.searches.try_into().unwrap_or(u16::MAX),
        })
    }

    /// The input that no cache was involved in. `None` if the counts contradict each other.
    pub fn fresh_input(&self) -> Option<u64> {
        let cached = [
            self.cached_input_tokens,
            self.cache_write_input_tokens,
            self.cache_write_1h_input_tokens,
            self.cache_write_12h_input_tokens,
        ];
        cached.into_iter().try_fold(self.input_tokens, u64::checked_sub)
    }
}

/// A model's rates in dollars for a million tokens, under their names in the config.
pub type RecordedRates = std::collections::BTreeMap<String, Money>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "UsageFile")]
pub struct Usage {
    #[serde(flatten)]
    pub tokens: Tokens,
    pub cost: Money,
    pub cost_source: Option<Label>,
    /// Terminal records leave out these two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Label>,
}

/// Decoding through `flatten` would buffer every field, and rows hold many usages.
#[derive(Deserialize)]
struct UsageFile {
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_input_tokens: u64,
    cache_write_1h_input_tokens: u64,
    #[serde(default)]
    cache_write_12h_input_tokens: u64,
    #[serde(default)]
    audio_input_tokens: u64,
    output_tokens: u64,
    reasoning_tokens: Option<u64>,
    #[serde(default)]
    searches: u64,
    cost: Money,
    cost_source: Option<Label>,
    provider: Option<Label>,
    model: Option<Label>,
}

impl From<UsageFile> for Usage {
    fn from(file: UsageFile) -> Self {
        let tokens = Tokens {
            input_tokens: file.input_tokens,
            cached_input_tokens: file.cached_input_tokens,
            cache_write_input_tokens: file.cache_write_input_tokens,
            cache_write_1h_input_tokens: file.cache_write_1h_input_tokens,
            cache_write_12h_input_tokens: file.cache_write_12h_input_tokens,
            audio_input_tokens: file.audio_input_tokens,
            output_tokens: file.output_tokens,
            reasoning_tokens: file.reasoning_tokens,
            searches: file.searches,
        };
        let UsageFile { cost, cost_source, provider, model, .. } = file;
        Self { tokens, cost, cost_source, provider, model }
    }
}

/// Lets a row's replayed usages be compared with its bank's without keeping either in memory.
pub fn fingerprint<'a>(usages: impl IntoIterator<Item = &'a Usage>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for usage in usages {
        (usage.tokens, usage.cost.stored(), usage.provider, usage.model).hash(&mut hasher);
    }
    hasher.finish()
}
