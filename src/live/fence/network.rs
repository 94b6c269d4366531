//! The user's own proxy and certificate authorities, which the gateway takes over, and the variables that lead
//! a child to the gateway's instead.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::base::unable;
use crate::format::HostPattern;
use crate::gateway::Network;
use crate::live::surroundings::{FileVariable, Surroundings};

const PROXY_VARIABLES: [&str; 5] =
    ["https_proxy", "http_proxy", "all_proxy", "grpc_proxy", "no_proxy"];
/// Each of these replaces a client's authorities, and Node's adds to them.
const TRUST_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    NODE_TRUST,
];
const NODE_TRUST: &str = "NODE_EXTRA_CA_CERTS";

type Certificates = Vec<CertificateDer<'static>>;

fn proxies_in_files(surroundings: &Surroundings) -> impl Iterator<Item = &FileVariable> {
    let is_proxy =
        |it: &&FileVariable| PROXY_VARIABLES.iter().any(|name| it.name.eq_ignore_ascii_case(name));
    surroundings.in_files.iter().filter(is_proxy)
}

/// `None` if the variable is not set. A file that cannot be read gives none, as it does for most clients.
fn named_by(surroundings: &Surroundings, variable: &str) -> Option<Certificates> {
    let certificates = CertificateDer::pem_file_iter(surroundings.variable(variable)?);
    Some(certificates.into_iter().flatten().map_while(Result::ok).collect())
}

/// Python and Node bring these along, so a machine need not have them.
fn public_roots() -> Certificates {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec()
}

pub fn of_user(surroundings: &Surroundings) -> Result<Network> {
    if let Some(variable) =
        proxies_in_files(surroundings).next().filter(|_| surroundings.lets_files_override())
    {
        return Err(unable(
            format!(
                "{} sets {}, which would replace attestor's proxy and lead calls round the cap",
                variable.file.display(),
                variable.name
            ),
            "take it out of that file, and set it in attestor's own environment",
        ));
    }
    let value = |name: &str| {
        surroundings
            .variable(name)
            .or(surroundings.variable(&name.to_uppercase()))
            .unwrap_or_default()
    };
    let proxies = Matcher::builder()
        .all(value("all_proxy"))
        .http(value("http_proxy"))
        .https(value("https_proxy"))
        .no(value("no_proxy"));
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.extend(TRUST_VARIABLES.iter().filter_map(|it| named_by(surroundings, it)).flatten());
    if surroundings.variable("SSL_CERT_FILE").is_none() {
        roots.extend(public_roots());
    }
    let proxy_addresses = proxy_addresses(surroundings).collect();
    Ok(Network { proxies: proxies.build().into(), proxy_addresses, roots: roots.into() })
}

/// Other programs have variables of their own, such as `npm_config_proxy`.
fn proxy_addresses(surroundings: &Surroundings) -> impl Iterator<Item = HostPattern> {
    let is_proxy = |name: &str| {
        name.to_lowercase().strip_suffix("_proxy").is_some_and(|it| !it.ends_with("no"))
    };
    let proxies = surroundings.variables().filter(move |(name, _)| is_proxy(name));
    proxies.filter_map(|(_, value)| {
        let proxy = HostPattern::parse(value)?;
        Some(HostPattern {
            port: proxy.port.or(value.starts_with("http://").then_some(80)),
            ..proxy
        })
    })
}

/// `None` unsets a variable. Even loopback goes through the proxy, so that a local server's calls are seen.
pub fn proxy_variables(url: &str) -> impl Iterator<Item = (String, Option<OsString>)> {
    let values = PROXY_VARIABLES.into_iter().zip([Some(url), Some(url), None, None, Some("")]);
    let both_cases =
        values.flat_map(|(name, value)| [(name.to_owned(), value), (name.to_uppercase(), value)]);
    let node = ("NODE_USE_ENV_PROXY".to_owned(), Some("1"));
    both_cases.chain([node]).map(|(name, value)| (name, value.map(Into::into)))
}

/// Writes, for each client, the authorities that it trusted and the run's. Returns the variables that name those files.
pub fn write_trust_files(
    folder: &Path,
    surroundings: &Surroundings,
    network: &Network,
    own: &CertificateDer<'static>,
) -> Result<Vec<(&'static str, OsString)>> {
    let write = |name: &str, mut certificates: Certificates| {
        certificates.sort_by(|a, b| a[..].cmp(b));
        certificates.dedup();
        let blocks =
            certificates.iter().chain([own]).map(|it| pem::Pem::new("CERTIFICATE", &it[..]));
        let path = folder.join(format!("{name}.pem"));
        std::fs::write(&path, pem::encode_many(&blocks.collect::<Vec<_>>()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        anyhow::Ok(path.into_os_string())
    };
    let usual = write("usual", [&network.roots[..], &public_roots()].concat())?;
    let file_for = |variable: &str| match named_by(surroundings, variable) {
        None if variable != NODE_TRUST => Ok(usual.clone()),
        named => write(variable, named.unwrap_or_default()),
    };
    TRUST_VARIABLES.iter().map(|it| Ok((*it, file_for(it)?))).collect()
}
