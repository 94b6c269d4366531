//! What a segment records about the hosts that its command could reach, and did.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::{Label, named};

/// A ledger's `upstream` for a call that was proxied or carried to the gateway, and did not come by a base URL.
pub const PROXY_VARIABLE: &str = "HTTPS_PROXY";

named! {
    /// From the most watched to the least.
    HostTreatment {
        Metered = "metered",
        /// Its calls are kept, and booked at no cost.
        Free = "free",
        /// It is known to sell no model calls, or the user said so, or the command started it.
        Cleared = "cleared",
        /// Nothing showed whether it sells model calls, and its traffic was passed on.
        Passed = "passed",
        /// The user had its calls passed on with no cap.
        Unmetered = "unmetered",
    }
}

/// A line of a segment's list of hosts. It is on disk before anything is sent there.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct ReachedHost {
    /// With its port, unless that is the usual one.
    #[schemars(with = "String")]
    pub name: Label,
    pub treatment: HostTreatment,
    /// The gateway read the requests that it passed on, and none was a model call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub opened: bool,
}

impl ReachedHost {
    pub fn new(name: Label, treatment: HostTreatment) -> Self {
        Self { name, treatment, opened: false }
    }

    /// Whether its model calls go through the desk.
    pub fn is_watched(&self) -> bool {
        self.treatment <= HostTreatment::Free
    }

    /// What one run's lines come to. A host that got model calls is understood, so the other requests that the
    /// gateway read on their way to it do not make it `passed`.
    pub fn of_run(lines: &[Self]) -> impl Iterator<Item = Self> {
        let watched: BTreeSet<_> =
            lines.iter().filter(|it| it.is_watched()).map(|it| it.name).collect();
        let counted = lines.iter().filter(move |it| !(it.opened && watched.contains(&it.name)));
        counted.map(|it| Self::new(it.name, it.treatment))
    }
}

named! {
    /// What became of the connections that the command made without its proxy.
    #[derive(Default)]
    DirectAccess {
        #[default]
        Carried = "carried",
        /// Release 0.3.0 let none be made to port 443.
        Denied = "denied",
        /// By `--no-fence`.
        Allowed = "allowed",
        /// The system had no way to carry or deny them.
        Undeniable = "undeniable",
    }
}

impl DirectAccess {
    pub fn is_fenced(self) -> bool {
        matches!(self, Self::Carried | Self::Denied)
    }
}

/// The hosts that the user named, each with or without a port.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FenceTerms {
    pub meter: Vec<String>,
    pub free: Vec<String>,
    pub unmetered: Vec<String>,
    /// Release 0.3.0 had no such list, and so no money gate asks about the hosts or the fence of its runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<Vec<String>>,
    pub direct: DirectAccess,
}
