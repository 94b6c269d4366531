//! Keeps a child's calls from going round the gateway.
//!
//! The child gets the gateway as its proxy, and trusts the run's authority (`network`). What the child will
//! find around it shows which hosts sell model calls (`addresses`). And a client that ignores
//! the proxy cannot connect to port 443, or to another that is known to lead to a paid model (`spawner`).

mod addresses;
mod network;
mod spawner;

use anyhow::Result;
pub use network::{TrustFiles, proxy_variables};
pub use spawner::Spawner;

use super::codes;
use super::surroundings::Surroundings;
use super::upstreams::Upstreams;
use crate::base::{Finding, unable};
use crate::format::{DirectAccess, FenceTerms, ReachedHost};
use crate::gateway::{HostPattern, HostRule, HostRules, Network};
use crate::report::unseen_hosts;

/// What the user has said, in options and in the config.
#[derive(Clone, Default)]
pub struct FenceOptions {
    pub meter: Vec<String>,
    pub free: Vec<String>,
    pub unmetered: Vec<String>,
    pub no_fence: bool,
}

impl FenceOptions {
    /// As they would be typed again.
    pub fn as_options(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let lists =
            [("--meter", &self.meter), ("--free", &self.free), ("--unmetered", &self.unmetered)];
        let hosts = lists.into_iter().flat_map(|(option, hosts)| {
            hosts
                .iter()
                .map(move |host| (option, HostPattern::parse(host).map(|it| it.to_string())))
        });
        hosts.chain(self.no_fence.then_some(("--no-fence", None)))
    }
}

pub struct Fence {
    pub terms: FenceTerms,
    pub hosts: HostRules,
    pub network: Network,
    pub spawner: Spawner,
    pub surroundings: Surroundings,
}

fn patterns(option: &str, texts: &[String]) -> Result<Vec<HostPattern>> {
    let parse = |text: &String| {
        HostPattern::parse(text).ok_or_else(|| {
            unable(
                format!("--{option}, or `{option}` in the config, has something that is no host"),
                "give each host's whole name, as in llm.example.com or localhost:8000",
            )
        })
    };
    texts.iter().map(parse).collect()
}

impl Fence {
    pub fn new(
        options: &FenceOptions,
        upstreams: &Upstreams,
        surroundings: Surroundings,
    ) -> Result<Self> {
        let (mut hosts, found) = (HostRules::default(), addresses::find(&surroundings));
        let mut named = |option, rule, texts| {
            let patterns = patterns(option, texts)?;
            hosts.add(rule, patterns.clone());
            anyhow::Ok(patterns.iter().map(ToString::to_string).collect())
        };
        // Of two rules that fit a host, the one that is added first counts.
        let unmetered = named("unmetered", HostRule::Unmetered, &options.unmetered)?;
        let free = named("free", HostRule::Free, &options.free)?;
        let meter = named("meter", HostRule::Metered, &options.meter)?;
        hosts.add(
            HostRule::Free,
            found.local_servers.into_iter().chain(HostRules::usual_local_servers()),
        );
        hosts.add(HostRule::Metered, found.providers.into_iter().chain(upstreams.hosts()));
        hosts.add(HostRule::Guessed, found.guessed);
        let ports = [
            hosts.paid_ports(&found.endpoints),
            network::proxy_ports(&surroundings).collect(),
            vec![443],
        ]
        .concat();
        let network = network::of_user(&surroundings)?;
        let (spawner, direct) = match options.no_fence {
            true => (Spawner::default(), DirectAccess::Allowed),
            false => match Spawner::denying(ports) {
                Some(spawner) => (spawner, DirectAccess::Denied),
                None => (Spawner::default(), DirectAccess::Undeniable),
            },
        };
        Ok(Self {
            terms: FenceTerms { meter, free, unmetered, direct },
            hosts,
            network,
            spawner,
            surroundings,
        })
    }

    /// What to say before any child starts.
    pub fn warning(&self) -> Option<Finding> {
        let message = "this system has no Landlock for TCP, which takes Linux 6.7, so a client that ignores HTTPS_PROXY is not capped";
        (self.terms.direct == DirectAccess::Undeniable)
            .then(|| codes::FENCE_UNAVAILABLE.says(message))
    }
}

/// What a summary says of the hosts that were not watched.
pub fn unseen(reached: impl Iterator<Item = ReachedHost>) -> Vec<Finding> {
    let finding = |spot: crate::report::BlindSpot| match spot.makes_lower_bound() {
        true => codes::HOSTS_UNMETERED.says(spot.words(10)),
        false => codes::HOSTS_PASSED.says(spot.words(10)),
    };
    unseen_hosts(&reached.collect::<Vec<_>>()).map(finding).collect()
}
