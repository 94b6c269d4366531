//! OpenAI's and Anthropic's usage reports, in one form. A stored settlement is derived again from
//! its pages, so what a page comes to here must never change.

use serde::Deserialize;

use crate::base::{Time, json};

/// Token counts that add up across calls. The cached ones are part of `input`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReportedTokens {
    pub input: u64,
    pub cache_reads: u64,
    /// `None` if the report does not say.
    pub cache_writes: Option<u64>,
    pub output: u64,
}

impl ReportedTokens {
    pub const NONE: Self = Self { input: 0, cache_reads: 0, cache_writes: Some(0), output: 0 };

    pub fn plus(self, more: Self) -> Self {
        Self {
            input: self.input.saturating_add(more.input),
            cache_reads: self.cache_reads.saturating_add(more.cache_reads),
            cache_writes: self
                .cache_writes
                .zip(more.cache_writes)
                .map(|(a, b)| a.saturating_add(b)),
            output: self.output.saturating_add(more.output),
        }
    }
}

pub struct UsageBucket {
    pub from: Time,
    /// It is no part of the bucket.
    pub until: Time,
    /// By model.
    pub rows: Vec<(String, ReportedTokens)>,
}

pub struct UsageReport {
    /// As ledgers name it.
    pub provider: &'static str,
    /// In order, with no gap between them. There is at least one.
    pub buckets: Vec<UsageBucket>,
}

#[derive(Deserialize)]
struct Page {
    data: Vec<Bucket>,
    has_more: bool,
}

#[derive(Deserialize)]
struct Bucket {
    // OpenAI's, in seconds.
    start_time: Option<i64>,
    end_time: Option<i64>,
    // Anthropic's.
    starting_at: Option<Time>,
    ending_at: Option<Time>,
    results: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    model: Option<String>,
    output_tokens: u64,
    // OpenAI's.
    input_tokens: Option<u64>,
    input_cached_tokens: Option<u64>,
    input_cache_write_tokens: Option<u64>,
    // Anthropic's.
    uncached_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    /// By lifetime.
    cache_creation: Option<std::collections::BTreeMap<String, u64>>,
}

impl Row {
    fn read(self) -> Result<(String, ReportedTokens), String> {
        let model =
            self.model.ok_or("a row names no model; fetch the usage report grouped by model")?;
        let output = self.output_tokens;
        let tokens = match (
            self.input_tokens,
            self.uncached_input_tokens,
            self.cache_read_input_tokens,
            self.cache_creation,
        ) {
            (Some(input), None, ..) => ReportedTokens {
                input,
                cache_reads: self.input_cached_tokens.unwrap_or(0),
                cache_writes: self.input_cache_write_tokens,
                output,
            },
            (None, Some(uncached), Some(cache_reads), Some(by_lifetime)) => {
                let writes = by_lifetime.into_values().fold(0, u64::saturating_add);
                let input = uncached.saturating_add(cache_reads).saturating_add(writes);
                ReportedTokens { input, cache_reads, cache_writes: Some(writes), output }
            }
            _ => return Err("a row lacks some of its counts of input tokens".into()),
        };
        Ok((model, tokens))
    }
}

impl Bucket {
    /// With the provider whose form it has.
    fn read(self) -> Result<(&'static str, UsageBucket), String> {
        let time = |seconds: Option<i64>| Time::from_microseconds(seconds?.checked_mul(1_000_000)?);
        let (provider, span) = match self.start_time {
            Some(_) => ("openai", time(self.start_time).zip(time(self.end_time))),
            None => ("anthropic", self.starting_at.zip(self.ending_at)),
        };
        let (from, until) = span
            .filter(|(from, until)| from < until)
            .ok_or("a bucket lacks its start or its end")?;
        let rows = self.results.into_iter().map(Row::read).collect::<Result<_, _>>()?;
        Ok((provider, UsageBucket { from, until, rows }))
    }
}

impl UsageReport {
    /// The pages may come in any order. `Err` says why they are not one whole report.
    pub fn decode<'a>(pages: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, String> {
        let mut buckets = Vec::new();
        for (number, bytes) in (1..).zip(pages) {
            let page: Page = json::decode_saved(bytes).map_err(|reason| {
                format!("file {number} is not a page of OpenAI's completions usage or of Anthropic's messages usage: {reason}")
            })?;
            for bucket in page.data {
                let (provider, bucket) =
                    bucket.read().map_err(|reason| format!("in file {number}, {reason}"))?;
                buckets.push((provider, page.has_more, bucket));
            }
        }
        buckets.sort_by_key(|(.., bucket)| bucket.from);
        let &(provider, has_more, _) =
            buckets.last().ok_or("the usage report covers no time at all")?;
        if has_more {
            return Err("the usage report has further pages; fetch each, and name them all".into());
        }
        if buckets.iter().any(|(other, ..)| *other != provider) {
            return Err(
                "the files are from two providers; settle each provider's calls by themselves"
                    .into(),
            );
        }
        let buckets: Vec<_> = buckets.into_iter().map(|(.., bucket)| bucket).collect();
        match buckets.iter().zip(&buckets[1..]).find(|(before, after)| before.until != after.from) {
            Some((before, after)) if before.until < after.from => Err(format!(
                "the usage report has nothing from {} to {}, so a page is missing",
                before.until, after.from
            )),
            Some((_, after)) => {
                Err(format!("two buckets cover {}, so a page is there twice", after.from))
            }
            None => Ok(Self { provider, buckets }),
        }
    }
}
