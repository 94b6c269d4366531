//! Where a request carries its credentials. None of them may reach a store, a message or a key.

use http::{HeaderMap, header};
use serde_json::Value;

/// A shorter one is a placeholder, such as `EMPTY`, and would be found in any text.
const SECRET_BYTES_MIN: usize = 8;

/// Whether a header, a parameter of a query or a member of a body has a credential's name.
pub fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let endings = ["key", "token", "secret", "authorization", "password", "signature", "cookie"];
    endings.iter().any(|ending| name.ends_with(ending))
        || name.starts_with("x-amz-")
        || matches!(&*name, "sig" | "code")
}

pub fn parameters(query: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

/// What a batch's record keeps of the key that made it. See `BatchPurchase::account_mark`.
pub fn account_mark(headers: &HeaderMap, batch_id: &str) -> u16 {
    let key = ["x-api-key", "api-key", "authorization"].iter().find_map(|name| headers.get(*name));
    // The same key may come with `Bearer` before it, or without.
    let key =
        key.and_then(|it| it.as_bytes().rsplit(|byte| *byte == b' ').next()).unwrap_or_default();
    let digest = blake3::Hasher::new().update(batch_id.as_bytes()).update(key).finalize();
    u16::from_le_bytes([digest.as_bytes()[0], digest.as_bytes()[1]])
}

#[derive(Clone)]
pub struct Credentials {
    secrets: Vec<String>,
    /// The signature covers the body and some headers, so nothing may be added or changed.
    pub is_signed: bool,
}

impl Credentials {
    pub fn of(headers: &HeaderMap, query: &str, body: &Value) -> Self {
        let members = body.as_object().into_iter().flatten();
        let in_body = members.filter_map(|(name, it)| Some((&**name, it.as_str()?)));
        let in_headers =
            headers.iter().filter_map(|(name, it)| Some((name.as_str(), it.to_str().ok()?)));
        let values = in_headers
            .chain(parameters(query))
            .chain(in_body)
            .filter(|(name, _)| is_credential(name));
        let words = values.flat_map(|(_, value)| value.split([' ', ',', '=', '/']));
        let authorization = headers.get(header::AUTHORIZATION);
        Self {
            secrets: words.filter(|it| it.len() >= SECRET_BYTES_MIN).map(String::from).collect(),
            is_signed: authorization.is_some_and(|it| it.as_bytes().starts_with(b"AWS4-"))
                || query.contains("X-Amz-Signature="),
        }
    }

    pub fn are_in(&self, text: &[u8]) -> bool {
        self.secrets.iter().any(|secret| memchr::memmem::find(text, secret.as_bytes()).is_some())
    }
}
