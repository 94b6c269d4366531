//! What an operator brings to a recovery.

use anyhow::Result;
use camino::Utf8Path;
use serde::de::DeserializeOwned;

use crate::audit::recoveries::{Addition, Content};
use crate::base::{Digest, Money, json, quoted, unable};
use crate::format::{Assessment, Disposition, FILE_BYTES_MAX, Manifest, Owner, SlotKey};
use crate::store;

/// A file as it was supplied, and what it says.
#[derive(Clone)]
pub struct Supplied<T> {
    pub bytes: Vec<u8>,
    pub record: T,
    /// The options that gave it.
    pub options: String,
}

impl<T: DeserializeOwned> Supplied<T> {
    fn read(option: &str, path: &Utf8Path, hint: &str) -> Result<Self> {
        let bytes = store::read_supplied(path, FILE_BYTES_MAX)?;
        let record = json::decode_saved(&bytes)
            .map_err(|reason| unable(format!("cannot use {path}: {reason}"), hint))?;
        Ok(Self { bytes, record, options: format!("{option} {}", quoted(path.as_str())) })
    }
}

impl Supplied<Owner> {
    pub fn owner(path: &Utf8Path) -> Result<Self> {
        let hint =
            r#"an owner file is {"exact_owner_instruction": "...", "new_allocation_usd": "0"}"#;
        Self::read("--owner", path, hint)
    }

    /// The same words and slots always give the same bytes, so that a repeat is recognised.
    pub fn instruction(
        text: &str,
        mut resend: Vec<SlotKey>,
        mut resend_all: Vec<Disposition>,
    ) -> Self {
        resend.sort();
        resend.dedup();
        resend_all.sort();
        resend_all.dedup();
        let mut options = vec![format!("--instruction {}", quoted(text))];
        options.extend(resend.iter().map(|key| format!("--resend {}", quoted(&key.to_string()))));
        options.extend(resend_all.iter().map(|disposition| format!("--resend-all {disposition}")));
        let record = Owner {
            exact_owner_instruction: text.into(),
            new_allocation_usd: Money::ZERO,
            resend,
            resend_all,
        };
        Self { bytes: json::pretty(&record), record, options: options.join(" ") }
    }
}

impl Supplied<Assessment> {
    pub fn assessment(path: &Utf8Path) -> Result<Self> {
        Self::read(
            "--assessment",
            path,
            "`attestor assess STORE` prints a draft with the right keys and types",
        )
    }
}

#[derive(Clone, Default)]
pub struct RecoveryRequest {
    /// The store and its `--parents` as the user gave them.
    pub arguments: String,
    pub owner: Option<Supplied<Owner>>,
    /// The decision was given as `--instruction`, which only the general format takes.
    pub spoken: bool,
    pub assessment: Option<Supplied<Assessment>>,
    pub successor: Option<Digest>,
    pub general: bool,
}

impl RecoveryRequest {
    /// The command line that makes this request.
    pub fn command(&self) -> String {
        let options = [
            self.general.then(|| "--general".to_owned()),
            self.owner.as_ref().map(|owner| owner.options.clone()),
            self.assessment.as_ref().map(|assessment| assessment.options.clone()),
            self.successor.map(|successor| format!("--successor {successor}")),
        ];
        options
            .into_iter()
            .flatten()
            .fold(format!("attestor recover {}", self.arguments), |line, option| {
                line + " " + &option
            })
    }

    fn files(&self) -> [Option<&Vec<u8>>; 2] {
        [self.owner.as_ref().map(|it| &it.bytes), self.assessment.as_ref().map(|it| &it.bytes)]
    }

    /// Whether each file that was supplied is the one that the manifest binds.
    pub fn agrees_with(&self, manifest: &Manifest) -> bool {
        self.files()
            .into_iter()
            .zip(manifest.supplied())
            .all(|(bytes, bound)| bytes.is_none_or(|it| Digest::of(it) == bound))
    }

    /// Gives each addition its bytes. `Err` is the path of one that was not supplied.
    pub fn fill(
        &self,
        additions: Vec<Addition>,
        others: &[&Vec<u8>],
    ) -> Result<Vec<Addition>, String> {
        let fill = |Addition { path, content }| {
            let bytes = match &content {
                Content::Bytes(_) | Content::Event(..) | Content::Receipt(_) => {
                    return Ok(Addition { path, content });
                }
                Content::Supplied(digest) => {
                    let mut files =
                        self.files().into_iter().flatten().chain(others.iter().copied());
                    files.find(|bytes| Digest::of(bytes) == *digest).cloned()
                }
                Content::Transition(template) => self
                    .successor
                    .filter(|it| *it != template.predecessor_protocol_sha256)
                    .map(|it| template.to(it)),
            };
            match bytes {
                Some(bytes) => Ok(Addition { path, content: Content::Bytes(bytes) }),
                None => Err(path),
            }
        };
        additions.into_iter().map(fill).collect()
    }
}
