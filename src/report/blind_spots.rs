//! What keeps a total from being the whole bill, although every call on record has its figure.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::{Label, named};
use crate::format::HostTreatment::{Passed, Unmetered};
use crate::format::ReachedHost;

named! {
    BlindSpotKind {
        /// The user had calls to these hosts passed on with no cap.
        UnmeteredHosts = "unmetered-hosts",
        /// These models were served at a tier, in a region, with a cache or with a tool that has no price.
        MissingRates = "missing-rates",
        /// Traffic to these hosts was not looked at.
        PassedHosts = "passed-hosts",
        /// The same, and the user said that they sell no model calls.
        ClearedHosts = "cleared-hosts",
        /// In these runs, a client could connect directly.
        NoFence = "no-fence",
        /// These models were priced as in their dearest data zone.
        UnknownZone = "unknown-zone",
        /// The owner priced these models below the price list.
        BelowList = "below-list",
        /// These models were priced by a list that was over 30 days old.
        OldList = "old-list",
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct BlindSpot {
    pub kind: BlindSpotKind,
    pub names: Vec<String>,
}

impl BlindSpot {
    /// `None` if there is nothing to name.
    pub fn of(kind: BlindSpotKind, names: impl IntoIterator<Item = impl ToString>) -> Option<Self> {
        let mut names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        names.dedup();
        (!names.is_empty()).then_some(Self { kind, names })
    }

    /// Whether something is known to be missing from the total, and not merely unseen.
    pub fn makes_lower_bound(&self) -> bool {
        matches!(self.kind, BlindSpotKind::UnmeteredHosts | BlindSpotKind::MissingRates)
    }

    /// As a clause, with at most so many names.
    pub fn words(&self, names_max: usize) -> String {
        let mut names = self.names[..self.names.len().min(names_max)].join(", ");
        if self.names.len() > names_max {
            names += &format!(" and {} more", self.names.len() - names_max);
        }
        match self.kind {
            BlindSpotKind::UnmeteredHosts => format!("calls to {names} were not metered"),
            BlindSpotKind::MissingRates => {
                format!("calls to {names} needed a rate or a fee that is not known")
            }
            BlindSpotKind::PassedHosts => format!("traffic to {names} was passed on unseen"),
            BlindSpotKind::ClearedHosts => {
                format!("it is the owner's word that no model is called at {names}")
            }
            BlindSpotKind::NoFence => {
                format!("a client could connect round attestor in run {names}")
            }
            BlindSpotKind::BelowList => format!("the owner priced {names} below the price list"),
            BlindSpotKind::OldList => {
                format!("calls to {names} were priced by a list over 30 days old")
            }
            BlindSpotKind::UnknownZone => {
                format!("calls to {names} are priced as in the dearest data zone")
            }
        }
    }
}

/// The ways by which money could have left unseen, and for which nobody has vouched.
#[derive(Default)]
pub struct Unvouched {
    /// Those that were passed, and that no run named with `--pass`.
    pub hosts: BTreeSet<Label>,
    pub unfenced_runs: Vec<u32>,
}

/// The spots that these hosts leave.
pub fn unseen_hosts(hosts: &[ReachedHost]) -> impl Iterator<Item = BlindSpot> {
    let kinds = [(Unmetered, BlindSpotKind::UnmeteredHosts), (Passed, BlindSpotKind::PassedHosts)];
    kinds.into_iter().filter_map(|(treatment, kind)| {
        BlindSpot::of(kind, hosts.iter().filter(|it| it.treatment == treatment).map(|it| it.name))
    })
}
