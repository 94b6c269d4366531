//! The name of a rate: which tokens it is for, and when it applies.

use std::fmt;

use crate::base::{Label, label, named, text_of};

named! {
    RateKind {
        Input = "input",
        AudioInput = "audio_input",
        CacheRead = "cache_read",
        CacheWrite = "cache_write",
        CacheWrite1h = "cache_write_1h",
        CacheWrite12h = "cache_write_12h",
        Output = "output",
        Reasoning = "reasoning",
    }
}

impl RateKind {
    /// The kind whose rate applies if this one has none.
    pub fn parent(self) -> Option<Self> {
        match self {
            Self::Input | Self::Output => None,
            Self::AudioInput | Self::CacheRead | Self::CacheWrite => Some(Self::Input),
            Self::CacheWrite1h | Self::CacheWrite12h => Some(Self::CacheWrite),
            Self::Reasoning => Some(Self::Output),
        }
    }
}

/// In the config it is spelled like `input_per_mtok_above_200k_priority`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RateName {
    pub kind: RateKind,
    /// It applies to the whole of a call whose input has more tokens than this.
    pub above: u64,
    /// A level of service other than the standard one.
    pub tier: Option<Label>,
}

impl RateName {
    pub fn plain(kind: RateKind) -> Self {
        Self { kind, above: 0, tier: None }
    }

    /// If it is a rate for the lines of a batch, the one that it stands in for.
    pub fn outside_batches(self) -> Option<Self> {
        let tier = text_of(self.tier?).strip_suffix("batches")?;
        Some(Self { tier: (!tier.is_empty()).then(|| label(tier)), ..self })
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (kind, suffixes) = name.split_once("_per_mtok")?;
        Self::with_suffixes(serde_json::from_value(kind.into()).ok()?, suffixes, "k")
    }

    /// Reads an optional `_above_NNN` followed by `unit`, and then an optional `_TIER`.
    pub fn with_suffixes(kind: RateKind, suffixes: &str, unit: &str) -> Option<Self> {
        let (thousands, rest) = match suffixes.strip_prefix("_above_") {
            Some(rest) => rest.split_once(unit)?,
            None => ("0", suffixes),
        };
        let is_word =
            |tier: &&str| !tier.is_empty() && tier.bytes().all(|it| it.is_ascii_lowercase());
        let tier = match rest {
            "" => None,
            _ => Some(label(rest.strip_prefix('_').filter(is_word)?)),
        };
        Some(Self { kind, above: thousands.parse::<u64>().ok()?.checked_mul(1000)?, tier })
    }
}

impl fmt::Display for RateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_per_mtok", self.kind)?;
        if self.above > 0 {
            write!(f, "_above_{}k", self.above / 1000)?;
        }
        self.tier.map_or(Ok(()), |tier| write!(f, "_{tier}"))
    }
}
