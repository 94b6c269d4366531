//! Keeps a child's calls from going round the gateway.
//!
//! The child gets the gateway as its proxy, and trusts the run's authority (`network`). A client that ignores the
//! proxy is brought to the gateway all the same (`carrier`). What the child will find around it shows which hosts
//! are likely to sell model calls (`addresses`), and `sockets` shows which local servers are the child's own.

mod addresses;
#[cfg_attr(not(target_os = "linux"), path = "no_carrier.rs")]
mod carrier;
mod network;
mod sockets;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
pub use carrier::Carrier;
pub use network::{proxy_variables, write_trust_files};

use self::sockets::LocalServers;
use super::codes;
use super::surroundings::Surroundings;
use super::upstreams::Upstreams;
use crate::audit::Audit;
use crate::base::outfile::folder_of;
use crate::base::{Finding, unable};
use crate::format::{DirectAccess, FenceTerms, HostPattern, HostTreatment, ReachedHost};
use crate::gateway::{HostRule, HostRules, Network, PortOwners, TrafficLog};
use crate::pricing::Seller;
use crate::report::{BlindSpot, unseen_hosts};

/// What the user has said, in options and in the config.
#[derive(Clone, Default)]
pub struct FenceOptions {
    pub meter: Vec<String>,
    pub free: Vec<String>,
    pub pass: Vec<String>,
    pub unmetered: Vec<String>,
    pub no_fence: bool,
    pub log: Option<Utf8PathBuf>,
}

impl FenceOptions {
    /// As they would be typed again.
    pub fn as_options(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let lists = [
            ("--meter", &self.meter),
            ("--free", &self.free),
            ("--pass", &self.pass),
            ("--unmetered", &self.unmetered),
        ];
        let hosts = lists.into_iter().flat_map(|(option, hosts)| {
            let tidied = hosts.iter().map(|host| HostPattern::parse(host).map(|it| it.to_string()));
            tidied.map(move |host| (option, host))
        });
        let log = self.log.as_ref().map(|path| ("--log", Some(path.to_string())));
        hosts.chain(self.no_fence.then_some(("--no-fence", None))).chain(log)
    }
}

pub struct Fence {
    pub terms: FenceTerms,
    hosts: HostRules,
    pub network: Network,
    pub log: TrafficLog,
    pub surroundings: Surroundings,
    /// A child cannot gain privileges, as `sudo` would.
    pub stops_setuid: bool,
    /// Why this system cannot carry connections.
    obstacle: Option<String>,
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

fn open_log(path: &Utf8Path, store: &Utf8Path) -> Result<TrafficLog> {
    let cannot = || format!("cannot write {path}, which --log names");
    let place = path.canonicalize_utf8().or_else(|_| folder_of(path)).with_context(cannot)?;
    if store.canonicalize_utf8().is_ok_and(|store| place.starts_with(store)) {
        return Err(unable(
            format!("--log would write {path} into the store"),
            "name a file outside it",
        ));
    }
    Ok(TrafficLog::to(File::options().append(true).create(true).open(path).with_context(cannot)?))
}

impl Fence {
    pub fn new(
        options: &FenceOptions,
        upstreams: &Upstreams,
        surroundings: Surroundings,
        store: &Utf8Path,
    ) -> Result<Self> {
        let (mut hosts, mut named) = (HostRules::default(), BTreeMap::new());
        let mut choose = |option, rule, texts| {
            let patterns = patterns(option, texts)?;
            for host in &patterns {
                if let Some(other) = named.insert(host.clone(), option).filter(|it| *it != option) {
                    let message = format!("{host} is named with both --{other} and --{option}");
                    return Err(unable(message, "leave one out, on the line or in the config"));
                }
            }
            hosts.add_chosen(rule, patterns.clone());
            anyhow::Ok(patterns.iter().map(ToString::to_string).collect())
        };
        // Of two options that fit a host, the one that is added first counts.
        let unmetered = choose("unmetered", HostRule::Unmetered, &options.unmetered)?;
        let pass = Some(choose("pass", HostRule::Cleared, &options.pass)?);
        let free = choose("free", HostRule::Free, &options.free)?;
        let meter = choose("meter", HostRule::Metered, &options.meter)?;
        let found = addresses::find(&surroundings);
        let local_servers = found.local_servers.into_iter().chain(HostRules::usual_local_servers());
        hosts.add_known(HostRule::Free, "it is a local model server", local_servers);
        let providers = found.providers.into_iter().chain(upstreams.hosts());
        hosts.add_known(
            HostRule::Metered,
            "a provider's variable or the config names it",
            providers,
        );
        hosts.add_likely(found.likely);

        let carrying = (!options.no_fence).then(Carrier::try_out);
        let direct = match carrying {
            None => DirectAccess::Allowed,
            Some(Ok(_)) => DirectAccess::Carried,
            Some(Err(_)) => DirectAccess::Undeniable,
        };
        Ok(Self {
            terms: FenceTerms { meter, free, unmetered, pass, direct },
            hosts,
            network: network::of_user(&surroundings)?,
            log: options
                .log
                .as_ref()
                .map_or(Ok(TrafficLog::default()), |it| open_log(it, store))?,
            surroundings,
            stops_setuid: carrying == Some(Ok(true)),
            obstacle: carrying.and_then(Result::err),
        })
    }

    /// The rules, with what the store's earlier runs add: a host that sold calls once still does, even if nothing
    /// names it now. Offline, nothing at all may be sent to a host that may have been paid.
    pub fn hosts_for(&self, audit: &Audit, is_offline: bool) -> HostRules {
        const WHY: &str = "an earlier run called a model there";
        let reached = |wanted: &[HostTreatment]| -> BTreeSet<_> {
            let lines = audit.evidence.hosts.iter().flat_map(|log| &log.record.lines);
            let lines = lines.filter(|host| wanted.contains(&host.treatment));
            lines.filter_map(|host| HostPattern::parse(&host.name)).collect()
        };
        let operators = audit.timeline.segments.iter().filter_map(|it| it.native_operator());
        let named = operators.filter_map(|it| it.protocol.fence.as_ref()).flat_map(|it| &it.meter);
        let named: BTreeSet<_> = named.filter_map(|host| HostPattern::parse(host)).collect();

        let mut hosts = self.hosts.clone();
        if is_offline {
            hosts.add_known(HostRule::Free, WHY, reached(&[HostTreatment::Free]));
            let paid = reached(&[HostTreatment::Metered, HostTreatment::Unmetered]);
            hosts.add_known(HostRule::Metered, WHY, paid);
        }
        hosts.add_known(HostRule::Metered, "an earlier run named it with --meter", named);
        hosts.add_likely(reached(&[HostTreatment::Metered]));
        hosts
    }

    /// What to say before any child starts.
    pub fn warnings(&self) -> impl Iterator<Item = Finding> {
        let unavailable = self.obstacle.iter().map(|obstacle| {
            codes::FENCE_UNAVAILABLE.says(format!(
                "a client that ignores HTTPS_PROXY will not be capped, because attestor cannot carry its connections here: {obstacle}"
            ))
        });
        let cleared = self.terms.pass.iter().flatten().filter_map(|host| HostPattern::parse(host));
        let providers = cleared.filter(|host| Seller::at(&host.name).is_some());
        unavailable.chain(providers.map(|host| {
            codes::PROVIDER_CLEARED
                .says(format!("{host} sells model calls, and with --pass they have no cap"))
        }))
    }
}

pub fn port_owners() -> PortOwners {
    let servers = LocalServers::default();
    Arc::new(move |port| servers.owner_of(port))
}

/// What a summary says of the hosts that were not watched.
pub fn unseen(lines: impl Iterator<Item = ReachedHost>) -> Vec<Finding> {
    let finding = |spot: BlindSpot| match spot.makes_lower_bound() {
        true => codes::HOSTS_UNMETERED.says(spot.words(10)),
        false => codes::HOSTS_PASSED.says(spot.words(10)),
    };
    let reached: Vec<_> = ReachedHost::of_run(&lines.collect::<Vec<_>>()).collect();
    unseen_hosts(&reached).map(finding).collect()
}
