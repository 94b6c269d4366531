//! How each host is treated. It is pure.

use http::Uri;
use url::Url;

use crate::base::label;
use crate::format::{HostTreatment, ReachedHost, is_loopback};
use crate::pricing::{SELLERS, Seller, domain_of};

/// Ollama's and LM Studio's.
const LOCAL_MODEL_PORTS: [u16; 2] = [11434, 1234];

/// A host, in lower case, and one of its ports or all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPattern {
    pub name: String,
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostRule {
    Metered,
    /// Its address looks like a model's. Its model calls are metered, and the rest is passed on.
    Guessed,
    Free,
    Passed,
    Unmetered,
}

#[derive(Clone, Default)]
pub struct HostRules {
    /// The first that fits counts. The sellers come after these, and before those that are guessed.
    patterns: Vec<(HostPattern, HostRule)>,
    guessed: Vec<HostPattern>,
}

pub fn port_of(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 })
}

impl HostPattern {
    /// `HOST`, `HOST:PORT`, or a URL, as people paste one.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        // Under a scheme that has no port of its own, none is dropped.
        let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
        let url = Url::parse(&format!("any://{rest}")).ok()?;
        let name = url.host_str()?.trim_end_matches('.').to_ascii_lowercase();
        let is_name = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._[]:".contains(&it));
        (is_name && !name.is_empty()).then(|| Self { name, port: url.port() })
    }

    pub fn of(url: &Url) -> Option<Self> {
        Some(Self { port: url.port_or_known_default(), ..Self::parse(url.host_str()?)? })
    }

    /// On this machine or its own network, as far as the name shows.
    pub fn is_local(&self) -> bool {
        let is_private = self.name.parse::<std::net::Ipv4Addr>().is_ok_and(|it| it.is_private());
        let is_internal =
            [".local", ".internal", ".lan"].iter().any(|end| self.name.ends_with(end));
        is_loopback(&self.name) || is_private || is_internal || !self.name.contains(['.', ':'])
    }

    fn fits(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
            && (self.name == host || (is_loopback(&self.name) && is_loopback(host)))
    }
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl HostRule {
    /// Whether the gateway ends the host's TLS itself, to see the requests.
    pub fn is_opened(self) -> bool {
        matches!(self, Self::Metered | Self::Guessed | Self::Free)
    }
}

impl HostRules {
    /// A rule counts only where no earlier one fits.
    pub fn add(&mut self, rule: HostRule, hosts: impl IntoIterator<Item = HostPattern>) {
        match rule {
            HostRule::Guessed => self.guessed.extend(hosts),
            _ => self.patterns.extend(hosts.into_iter().map(|host| (host, rule))),
        }
    }

    /// The servers that are free by their port alone.
    pub fn usual_local_servers() -> [HostPattern; 2] {
        LOCAL_MODEL_PORTS.map(|port| HostPattern { name: "localhost".into(), port: Some(port) })
    }

    pub fn of(&self, to: &Uri) -> HostRule {
        self.at(to.host().unwrap_or_default(), port_of(to))
    }

    /// The ports of the hosts that are known to be metered, and of those among `others` that are opened for that.
    pub fn paid_ports(&self, others: &[HostPattern]) -> Vec<u16> {
        let hosts = self.patterns.iter().map(|(host, _)| host).chain(others);
        let is_paid = |host: &HostPattern, port| {
            matches!(self.at(&host.name, port), HostRule::Metered | HostRule::Guessed)
        };
        hosts.filter_map(|host| host.port.filter(|port| is_paid(host, *port))).collect()
    }

    fn at(&self, host: &str, port: u16) -> HostRule {
        match self.patterns.iter().find(|(pattern, _)| pattern.fits(host, port)) {
            Some((_, rule)) => *rule,
            None if Seller::at(host).is_some() => HostRule::Metered,
            None if self.guessed.iter().any(|it| it.fits(host, port)) => HostRule::Guessed,
            None => HostRule::Passed,
        }
    }

    /// The names and addresses under which every host that is opened lies.
    pub fn opened_domains(&self) -> Vec<&str> {
        let named = self.patterns.iter().filter(|(_, rule)| rule.is_opened()).map(|(it, _)| it);
        let mut names: Vec<_> = named.chain(&self.guessed).map(|it| &*it.name).collect();
        if names.iter().any(|name| is_loopback(name)) {
            names.extend(["localhost", "127.0.0.1", "[::1]"]);
        }
        names.extend(SELLERS.iter().flat_map(|seller| seller.hosts).map(|it| domain_of(it)));
        names.sort_unstable();
        names.dedup();
        names
    }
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
    ReachedHost { name: label(&host_name(to)), treatment }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_host_wins_then_a_seller_then_a_guess() {
        let mut rules = HostRules::default();
        for (rule, host) in [
            (HostRule::Unmetered, "HTTPS://API.Groq.com/openai/v1"),
            (HostRule::Free, "localhost:8000"),
            (HostRule::Guessed, "api.x.ai"),
            (HostRule::Guessed, "corp.test:443"),
        ] {
            rules.add(rule, HostPattern::parse(host));
        }
        for (url, rule) in [
            ("https://api.groq.com", HostRule::Unmetered),
            ("http://127.0.0.1:8000", HostRule::Free),
            ("http://127.0.0.1:8001", HostRule::Passed),
            ("https://api.x.ai", HostRule::Metered),
            ("https://us-east5-aiplatform.googleapis.com", HostRule::Metered),
            ("https://storage.googleapis.com", HostRule::Passed),
            ("https://api.openai.com.corp.test", HostRule::Passed),
            ("https://corp.test", HostRule::Guessed),
            ("https://corp.test:8443", HostRule::Passed),
        ] {
            assert_eq!(rules.of(&url.parse().unwrap()), rule, "{url}");
        }
        assert_eq!(HostPattern::parse("*.corp.test"), None);
    }
}
