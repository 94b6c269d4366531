//! OpenSSH's `allowed_signers` file, read as `ssh-keygen -Y verify` reads it.

use anyhow::{Context, Result};
use camino::Utf8Path;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ssh_key::certificate::CertType;
use ssh_key::public::KeyData;
use ssh_key::{HashAlg, PublicKey};
use wildmatch::WildMatch;

use crate::base::{json, unable};
use crate::format::FILE_BYTES_MAX;
use crate::store;

pub fn read_text(path: &Utf8Path) -> Result<String> {
    let bytes = store::read_supplied(path, FILE_BYTES_MAX)?;
    Ok(json::saved_text(&bytes).with_context(|| format!("cannot read {path}"))?.into_owned())
}

struct AllowedLine {
    /// Patterns, with commas between them.
    principals: String,
    key: KeyData,
    /// The key vouches for certificates, and does not sign by itself.
    is_authority: bool,
    namespaces: Option<String>,
    valid: std::ops::RangeInclusive<Timestamp>,
}

pub struct AllowedSigners {
    lines: Vec<AllowedLine>,
    /// Such a line allows nobody, and does not stand in anyone else's way.
    pub first_bad_line: Option<usize>,
}

impl AllowedSigners {
    pub fn read(path: &Utf8Path) -> Result<Self> {
        let signers = Self::parse(&read_text(path)?);
        match signers.first_bad_line.filter(|_| signers.lines.is_empty()) {
            None => Ok(signers),
            Some(number) => {
                let hint = "each line is a name, then the contents of that person's .pub file: NAME ssh-ed25519 AAAA...";
                Err(unable(format!("{path}:{number} is not an allowed signer"), hint))
            }
        }
    }

    fn parse(text: &str) -> Self {
        let mut signers = Self { lines: Vec::new(), first_bad_line: None };
        let lines = (1..).zip(text.lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            match parse_line(line) {
                Some(line) => signers.lines.push(line),
                None => _ = signers.first_bad_line.get_or_insert(number),
            }
        }
        signers
    }

    /// Who may sign with this key or certificate, in this namespace, now.
    pub fn name_of(&self, key: &KeyData, namespace: &str, now: Timestamp) -> Option<String> {
        let applies = |line: &&AllowedLine| {
            line.valid.contains(&now)
                && line.namespaces.as_ref().is_none_or(|patterns| fits(patterns, namespace))
        };
        self.lines.iter().filter(applies).find_map(|line| line.name_of(key, now))
    }
}

impl AllowedLine {
    fn name_of(&self, key: &KeyData, now: Timestamp) -> Option<String> {
        if !self.is_authority {
            // Patterns that only exclude fit no name at all.
            let names_someone = self
                .principals
                .split(',')
                .any(|it| !it.starts_with('!') && fits(&self.principals, it));
            return (self.key == *key && names_someone).then(|| self.principals.clone());
        }
        let certificate = key.certificate().filter(|it| it.cert_type() == CertType::User)?;
        certificate
            .validate_at(now.as_second().try_into().ok()?, [&self.key.fingerprint(HashAlg::Sha256)])
            .ok()?;
        certificate.valid_principals().iter().find(|name| fits(&self.principals, name)).cloned()
    }
}

fn parse_line(line: &str) -> Option<AllowedLine> {
    let (principals, rest) = match line.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => line.split_once(char::is_whitespace)?,
    };
    // The rest is `[OPTIONS] TYPE BASE64 [COMMENT]`, and every key's Base64 starts with AAAA.
    let words: Vec<_> = rest.split_whitespace().collect();
    let type_at = words.iter().position(|word| word.starts_with("AAAA"))?.checked_sub(1)?;
    let key = PublicKey::from_openssh(&words[type_at..=type_at + 1].join(" ")).ok()?;
    let (mut is_authority, mut namespaces) = (false, None);
    let (mut from, mut until) = (Timestamp::MIN, Timestamp::MAX);
    let (options, mut quoted) = (words[..type_at].join(" "), false);
    let separates = |character| {
        quoted ^= character == '"';
        character == ',' && !quoted
    };
    for option in options.split(separates).filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_ascii_lowercase().as_str() {
            "namespaces" => namespaces = Some(value.to_owned()),
            "valid-after" => from = instant(value)?,
            "valid-before" => until = instant(value)?,
            "cert-authority" => is_authority = true,
            _ => return None,
        }
    }
    let (principals, key) = (principals.to_owned(), key.key_data().clone());
    Some(AllowedLine { principals, key, is_authority, namespaces, valid: from..=until })
}

/// Whether a name fits one of the patterns, and none of those that start with `!`.
fn fits(patterns: &str, name: &str) -> bool {
    let fits = |pattern: &str| WildMatch::new(pattern).matches(name);
    patterns.split(',').any(fits)
        && !patterns.split(',').filter_map(|it| it.strip_prefix('!')).any(fits)
}

/// `YYYYMMDD[HHMM[SS]]`, local unless it ends in `Z` or `UTC`.
fn instant(text: &str) -> Option<Timestamp> {
    let text = text.to_ascii_uppercase();
    let (digits, zone) = match text.strip_suffix('Z').or(text.strip_suffix("UTC")) {
        Some(digits) => (digits, TimeZone::UTC),
        None => (&*text, TimeZone::system()),
    };
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok()?;
    zone.to_timestamp(time).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_options_decide_whether_a_line_applies() {
        let text = format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{} a comment", "A".repeat(43));
        let (key, now) =
            (PublicKey::from_openssh(&text).unwrap(), "2026-06-01T00:00:00Z".parse().unwrap());
        for (start, is_allowed) in [
            ("me", true),
            (r#"me namespaces="git,att*""#, true),
            (r#"me namespaces="git""#, false),
            (r#"me namespaces="*,!attestor""#, false),
            (r#"me valid-after="20260101Z",valid-before="202607011200UTC""#, true),
            (r#"me valid-before="20260101Z""#, false),
            ("me cert-authority", false),
            ("me no-such-option", false),
            ("someone else's bad line\nme", true),
            ("!me", false),
            ("me,!me", false),
            ("*,!me", true),
            ("", false),
        ] {
            let signers = AllowedSigners::parse(&format!("{start} {text}"));
            assert_eq!(
                signers.name_of(key.key_data(), "attestor", now).is_some(),
                is_allowed,
                "{start}"
            );
        }
    }
}
