//! What a segment records about the hosts that its command could reach, and did.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::{Label, named};

/// A ledger's `upstream` for a call that came through the gateway as a proxy, and not by a base URL.
pub const PROXY_VARIABLE: &str = "HTTPS_PROXY";

named! {
    /// From the most watched to the least.
    HostTreatment {
        Metered = "metered",
        /// Its calls are kept, and booked at no cost.
        Free = "free",
        /// Nothing showed that it sells model calls, so its traffic was not looked at.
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
}

impl ReachedHost {
    pub fn is_unseen(&self) -> bool {
        self.treatment >= HostTreatment::Passed
    }
}

named! {
    /// Whether the command could connect to port 443 without its proxy.
    #[derive(Default)]
    DirectAccess {
        #[default]
        Denied = "denied",
        /// By `--no-fence`.
        Allowed = "allowed",
        /// The system has no way to deny it.
        Undeniable = "undeniable",
    }
}

/// The hosts that the user named, each with or without a port.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FenceTerms {
    pub meter: Vec<String>,
    pub free: Vec<String>,
    pub unmetered: Vec<String>,
    pub direct: DirectAccess,
}

/// Whether a host's name or address means this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|it| it.is_loopback() || it.is_unspecified())
}
