//! How each host is treated, and why. `HostRules::ruling` reads like the table in `docs/fence.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{PoisonError, RwLock};

use http::Uri;

use super::known_hosts;
use crate::base::label;
use crate::format::{HostPattern, HostTreatment, ReachedHost, is_loopback};
use crate::pricing::Seller;

/// Ollama's and LM Studio's.
const LOCAL_MODEL_PORTS: [u16; 2] = [11434, 1234];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostRule {
    Metered,
    Free,
    /// The command may know it as a model's address. Its model calls are metered, and the rest is passed on.
    LikelyAddress,
    /// The same, but only its name suggests it. So it is not opened for a client that might not allow that.
    LikelyName,
    Cleared,
    Passed,
    Unmetered,
}

impl HostRule {
    /// Whether the gateway may end the host's TLS itself, to see the requests.
    pub fn may_be_opened(self) -> bool {
        matches!(self, Self::Metered | Self::Free | Self::LikelyAddress | Self::LikelyName)
    }

    /// Whether the host's requests are passed on whatever they are.
    pub fn is_left_alone(self) -> bool {
        matches!(self, Self::Cleared | Self::Unmetered)
    }

    /// What goes on record for traffic that the gateway does not read.
    pub fn treatment_unread(self) -> HostTreatment {
        match self {
            Self::Cleared => HostTreatment::Cleared,
            Self::Unmetered => HostTreatment::Unmetered,
            _ => HostTreatment::Passed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostRuling {
    pub rule: HostRule,
    /// A clause about the host, for the log.
    pub why: &'static str,
}

/// Who listens at a port of this machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortOwner {
    Nobody,
    /// A process that the command started. What that sends on comes to the gateway too.
    Command,
    /// Anyone else, and any host that is not this machine.
    Other,
}

/// In each list, the first that fits counts.
#[derive(Clone, Default)]
pub struct HostRules {
    /// By the user's options.
    chosen: Vec<(HostPattern, HostRule)>,
    /// By a variable, the config or an earlier run.
    known: Vec<(HostPattern, HostRuling)>,
    /// The ports of each likely address. A file of data may name any number of them.
    likely: BTreeMap<String, BTreeSet<Option<u16>>>,
}

impl HostRules {
    pub fn add_chosen(&mut self, rule: HostRule, hosts: impl IntoIterator<Item = HostPattern>) {
        self.chosen.extend(hosts.into_iter().map(|host| (host, rule)));
    }

    pub fn add_known(
        &mut self,
        rule: HostRule,
        why: &'static str,
        hosts: impl IntoIterator<Item = HostPattern>,
    ) {
        self.known.extend(hosts.into_iter().map(|host| (host, HostRuling { rule, why })));
    }

    pub fn add_likely(&mut self, hosts: impl IntoIterator<Item = HostPattern>) {
        for host in hosts {
            self.likely
                .entry(one_name_for_loopback(&host.name).into())
                .or_default()
                .insert(host.port);
        }
    }

    /// The servers that are free by their port alone.
    pub fn usual_local_servers() -> [HostPattern; 2] {
        LOCAL_MODEL_PORTS.map(|port| HostPattern { name: "localhost".into(), port: Some(port) })
    }

    pub fn ruling(&self, to: &Uri, owner: PortOwner) -> HostRuling {
        let (host, port) = (to.host().unwrap_or_default(), port_of(to));
        let ruling = |rule, why| HostRuling { rule, why };
        if let Some((_, rule)) = self.chosen.iter().find(|(it, _)| it.fits(host, port)) {
            return ruling(*rule, "an option names it");
        }
        if owner == PortOwner::Command {
            return ruling(HostRule::Cleared, "the command started it");
        }
        if let Some((_, known)) = self.known.iter().find(|(it, _)| it.fits(host, port)) {
            return *known;
        }
        if Seller::at(host).is_some() {
            return ruling(HostRule::Metered, "it is a known provider");
        }
        if known_hosts::sells_no_model(host) {
            return ruling(HostRule::Cleared, "it is known to sell no model");
        }
        let likely_ports = self.likely.get(one_name_for_loopback(host));
        if likely_ports.is_some_and(|ports| ports.contains(&None) || ports.contains(&Some(port))) {
            return ruling(HostRule::LikelyAddress, "it may be a model's address");
        }
        if known_hosts::suggests_an_api(host) {
            return ruling(HostRule::LikelyName, "its name suggests an API");
        }
        ruling(HostRule::Passed, "nothing shows whether it sells models")
    }

    /// Whether an option says that models are called there. It may name an address with all of its ports.
    pub fn is_chosen_for_models(&self, to: &Uri) -> bool {
        let chosen =
            self.chosen.iter().find(|(it, _)| it.fits(to.host().unwrap_or_default(), port_of(to)));
        chosen.is_some_and(|(_, rule)| rule.may_be_opened())
    }

    /// The ports at which a model is known or likely to be called.
    pub fn model_ports(&self) -> BTreeSet<u16> {
        let chosen = self.chosen.iter().map(|(host, rule)| (host, *rule));
        let known = self.known.iter().map(|(host, ruling)| (host, ruling.rule));
        let named = chosen.chain(known).filter(|(_, rule)| rule.may_be_opened());
        let ports = named.map(|(host, _)| host.port).chain(self.likely.values().flatten().copied());
        // A host that is named with no port may be called in plain HTTP.
        ports.map(|port| port.unwrap_or(80)).chain([443]).collect()
    }
}

/// The ports whose direct connections are carried. One is added when a model call to it is seen, since another
/// client in the same command may ignore the proxy.
pub struct CarriedPorts(RwLock<BTreeSet<u16>>);

impl CarriedPorts {
    pub fn new(ports: impl IntoIterator<Item = u16>) -> Self {
        Self(RwLock::new(ports.into_iter().collect()))
    }

    pub fn has(&self, port: u16) -> bool {
        self.0.read().unwrap_or_else(PoisonError::into_inner).contains(&port)
    }

    pub fn add(&self, port: u16) {
        if !self.has(port) {
            self.0.write().unwrap_or_else(PoisonError::into_inner).insert(port);
        }
    }
}

fn one_name_for_loopback(host: &str) -> &str {
    if is_loopback(host) { "localhost" } else { host }
}

pub fn port_of(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 })
}

/// A host's origin in one spelling: in lower case, and without the scheme's usual port.
pub fn origin(scheme: &str, host: &str, port: u16) -> Option<Uri> {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    match (scheme, port) {
        ("https", 443) | ("http", 80) => format!("{scheme}://{host}").parse().ok(),
        _ => format!("{scheme}://{host}:{port}").parse().ok(),
    }
}

/// The origin of a host that is known only by its address.
pub fn origin_at(address: SocketAddr) -> Uri {
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    format!("https://{address}").parse().unwrap_or_default()
}

/// The host, with its port unless that is a usual one.
pub fn host_name(to: &Uri) -> String {
    let host = to.host().unwrap_or_default();
    match port_of(to) {
        80 | 443 => host.into(),
        port => format!("{host}:{port}"),
    }
}

pub fn reached(to: &Uri, treatment: HostTreatment) -> ReachedHost {
    ReachedHost::new(label(&host_name(to)), treatment)
}

#[cfg(test)]
mod tests {
    use HostRule::*;

    use super::*;

    fn rules() -> HostRules {
        let (mut rules, host) = (HostRules::default(), HostPattern::parse);
        rules.add_chosen(Unmetered, host("api.groq.com"));
        rules.add_chosen(Free, host("localhost:8000"));
        rules.add_chosen(Cleared, host("api.search.test:7000"));
        rules.add_known(Metered, "", host("127.0.0.1:4000"));
        rules.add_likely(
            ["api.x.ai", "corp.test:443", "github.com:443", "[::1]:9"]
                .map(host)
                .into_iter()
                .flatten(),
        );
        rules
    }

    #[test]
    fn the_first_row_that_fits_decides() {
        for (url, rule) in [
            ("https://api.groq.com", Unmetered),
            ("http://127.0.0.1:8000", Free),
            ("http://127.0.0.1:8001", Passed),
            ("https://api.search.test:7000", Cleared),
            ("http://localhost:4000", Metered),
            ("https://api.x.ai", Metered),
            ("https://us-east5-aiplatform.googleapis.com", Metered),
            ("https://router.huggingface.co", Metered),
            ("https://github.com", Cleared),
            ("https://storage.googleapis.com", Cleared),
            ("https://sets.s3.eu-west-1.amazonaws.com", Cleared),
            ("https://api.wandb.ai", Cleared),
            ("https://corp.test", LikelyAddress),
            ("http://localhost:9", LikelyAddress),
            ("https://api.inference.wandb.ai", LikelyName),
            ("https://models.github.ai", LikelyName),
            ("https://eu.groq.com", LikelyName),
            ("https://my-litellm.corp.test", LikelyName),
            ("https://x.execute-api.us-east-1.amazonaws.com", LikelyName),
            ("https://github.com.corp.test", Passed),
            ("https://rapid.corp.test", Passed),
            ("https://notgroq.com", Passed),
            ("https://corp.test:8443", Passed),
        ] {
            assert_eq!(rules().ruling(&url.parse().unwrap(), PortOwner::Other).rule, rule, "{url}");
        }
    }

    #[test]
    fn only_an_option_comes_before_a_server_of_the_commands_own() {
        let rule = |url: &str| rules().ruling(&url.parse().unwrap(), PortOwner::Command).rule;
        assert_eq!([rule("http://localhost:4000"), rule("http://localhost:8000")], [Cleared, Free]);
    }

    #[test]
    fn the_ports_of_hosts_that_are_left_alone_are_no_models() {
        assert_eq!(rules().model_ports(), [9, 80, 443, 4000, 8000].into());
    }
}
