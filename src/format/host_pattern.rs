//! A host as users name one, in an option or a config, and as a store records one.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// A host, in lower case, and one of its ports or all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPattern {
    /// An IPv6 address has its brackets.
    pub name: String,
    pub port: Option<u16>,
}

impl HostPattern {
    /// `HOST`, `HOST:PORT`, or a URL, as people paste one.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
        let authority = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
        if let Ok(address) = authority.parse::<Ipv6Addr>() {
            return Some(Self { name: format!("[{address}]"), port: None });
        }
        let (name, port) = match authority.rsplit_once(':') {
            Some((name, port)) if !port.ends_with(']') => (name, Some(port.parse().ok()?)),
            _ => (authority, None),
        };
        if let Some(bracketed) = name.strip_prefix('[') {
            let address: Ipv6Addr = bracketed.strip_suffix(']')?.parse().ok()?;
            return Some(Self { name: format!("[{address}]"), port });
        }
        let name = name.trim_end_matches('.').to_ascii_lowercase();
        let is_name = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
        (is_name && !name.is_empty()).then_some(Self { name, port })
    }

    /// On this machine or its own network, as far as the name shows.
    pub fn is_local(&self) -> bool {
        let is_private = self.name.parse::<Ipv4Addr>().is_ok_and(|it| it.is_private());
        let is_internal =
            [".local", ".internal", ".lan"].iter().any(|end| self.name.ends_with(end));
        is_loopback(&self.name) || is_private || is_internal || !self.name.contains(['.', ':'])
    }

    pub fn fits(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
            && (self.name == host || (is_loopback(&self.name) && is_loopback(host)))
    }

    /// Whether it fits a host as a store names it, which leaves out the ports 80 and 443.
    pub fn fits_recorded(&self, recorded: &str) -> bool {
        Self::parse(recorded).is_some_and(|host| match host.port {
            Some(port) => self.fits(&host.name, port),
            None => self.fits(&host.name, 443) || self.fits(&host.name, 80),
        })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// Whether a host's name or address means this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>().map(|it| it.to_canonical());
    host == "localhost" || address.is_ok_and(|it| it.is_loopback() || it.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_read_however_it_is_typed() {
        for (typed, host) in [
            (" HTTPS://me:pw@API.Groq.com./openai/v1?a=b:c", Some("api.groq.com")),
            ("localhost:8000/", Some("localhost:8000")),
            ("::1", Some("[::1]")),
            ("http://[2001:DB8:0::1]:81", Some("[2001:db8::1]:81")),
            ("[::1]", Some("[::1]")),
            ("*.corp.test", None),
            ("a.test,b.test", None),
            ("a.test:http", None),
            ("", None),
        ] {
            assert_eq!(HostPattern::parse(typed).map(|it| it.to_string()).as_deref(), host);
        }
    }

    #[test]
    fn a_pattern_with_no_port_fits_every_port() {
        let fits = |typed, recorded| HostPattern::parse(typed).unwrap().fits_recorded(recorded);
        assert!(fits("a.test", "a.test:81") && fits("a.test:443", "a.test"));
        assert!(fits("localhost:81", "127.0.0.1:81"));
        assert!(!fits("a.test:81", "a.test") && !fits("a.test", "b.a.test"));
    }
}
