//! OpenSSH's `allowed_signers` file.

use anyhow::{Context, Result};
use camino::Utf8Path;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ssh_key::public::{KeyData, PublicKey};
use wildmatch::WildMatch;

use crate::base::{json, unable};
use crate::format::FILE_BYTES_MAX;
use crate::store;

pub const NAMESPACE: &str = "attestor";

pub fn read_text(path: &Utf8Path) -> Result<String> {
    let bytes = store::read_supplied(path, FILE_BYTES_MAX)?;
    Ok(json::saved_text(&bytes).with_context(|| format!("cannot read {path}"))?.into_owned())
}

pub struct Allowed {
    pub principals: String,
    pub key: KeyData,
}

/// The signers who may sign an attestation now.
pub fn read(path: &Utf8Path) -> Result<Vec<Allowed>> {
    let mut signers = Vec::new();
    for (number, line) in (1..).zip(read_text(path)?.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some(signer) = parse(line, Timestamp::now()) else {
            let hint = "each line is a name, then the contents of that person's .pub file: NAME ssh-ed25519 AAAA...";
            return Err(unable(format!("{path}:{number} is not an allowed signer"), hint));
        };
        signers.extend(signer);
    }
    Ok(signers)
}

/// `None` for a line that cannot be read, and `Some(None)` for one that does not apply.
fn parse(line: &str, now: Timestamp) -> Option<Option<Allowed>> {
    let (principals, rest) = match line.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => line.split_once(char::is_whitespace)?,
    };
    // The rest is `[OPTIONS] TYPE BASE64 [COMMENT]`, and every key's Base64 starts with AAAA.
    let words: Vec<_> = rest.split_whitespace().collect();
    let type_at = words.iter().position(|word| word.starts_with("AAAA"))?.checked_sub(1)?;
    let key = PublicKey::from_openssh(&words[type_at..=type_at + 1].join(" ")).ok()?;
    let mut applies = true;
    let (options, mut quoted) = (words[..type_at].join(" "), false);
    let separates = |character| {
        quoted ^= character == '"';
        character == ',' && !quoted
    };
    for option in options.split(separates).filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        applies &= match name.to_ascii_lowercase().as_str() {
            "namespaces" => allows_namespace(value),
            "valid-after" => instant(value)? <= now,
            "valid-before" => now <= instant(value)?,
            // It vouches for certificates, and does not sign by itself.
            "cert-authority" => false,
            _ => return None,
        };
    }
    let signer = Allowed { principals: principals.to_owned(), key: key.key_data().clone() };
    Some(applies.then_some(signer))
}

fn allows_namespace(patterns: &str) -> bool {
    let fits = |pattern: &str| WildMatch::new(pattern).matches(NAMESPACE);
    patterns.split(',').any(fits)
        && !patterns.split(',').filter_map(|it| it.strip_prefix('!')).any(fits)
}

/// `YYYYMMDD[HHMM[SS]]`, local unless it ends in `Z`.
fn instant(text: &str) -> Option<Timestamp> {
    let (digits, zone) = match text.strip_suffix(['Z', 'z']) {
        Some(digits) => (digits, TimeZone::UTC),
        None => (text, TimeZone::system()),
    };
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok()?;
    zone.to_timestamp(time).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_decide_whether_a_line_applies() {
        let key = format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{} a comment", "A".repeat(43));
        let now = "2026-06-01T00:00:00Z".parse().unwrap();
        for (options, expected) in [
            ("", Some(true)),
            (r#"namespaces="git,att*""#, Some(true)),
            (r#"namespaces="git""#, Some(false)),
            (r#"namespaces="*,!attestor""#, Some(false)),
            (r#"valid-after="20260101Z",valid-before="202607011200Z""#, Some(true)),
            (r#"valid-before="20260101Z""#, Some(false)),
            ("cert-authority", Some(false)),
            ("no-such-option", None),
        ] {
            assert_eq!(
                parse(&format!("operator {options} {key}"), now).map(|it| it.is_some()),
                expected,
                "{options}"
            );
        }
        assert!(parse(&key, now).is_none(), "a bare public key names nobody");
    }
}
