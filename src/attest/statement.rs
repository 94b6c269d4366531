//! The attestation file: an in-toto Statement.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{Digest, Time, version};
use crate::report::{Claims, Dossier};
use crate::store::File;

version!(StatementType = "https://in-toto.io/Statement/v1");

version!(PredicateType = "urn:attestor:evidence:v1");

/// An in-toto Statement.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Statement<Subjects = Vec<Subject>> {
    #[serde(rename = "_type")]
    kind: StatementType,
    /// Names are relative to the store.
    pub subject: Subjects,
    #[serde(rename = "predicateType")]
    predicate_type: PredicateType,
    pub predicate: Predicate,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    pub name: Box<str>,
    pub digest: DigestSet,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DigestSet {
    pub sha256: Digest,
    blake3: Digest,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Predicate {
    attestor_version: String,
    attested_at: Time,
    #[serde(flatten)]
    pub claims: Claims,
    /// The subjects that lie outside the evidence, and were bound with `--include`.
    pub included: Vec<String>,
}

impl DigestSet {
    pub fn of(file: &File) -> Self {
        Self { sha256: file.sha256, blake3: file.blake3.as_deref().copied().unwrap_or_default() }
    }
}

impl Statement {
    pub fn included(&self) -> &[String] {
        &self.predicate.included
    }
}

/// Written as subjects one by one, since a copy of a million names would take much memory.
pub struct ListedFiles<'a>(&'a [&'a File], Vec<&'a File>);

impl Serialize for ListedFiles<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let files = self.0.iter().chain(&self.1);
        serializer.collect_seq(
            files.map(|it| Subject { name: it.path.clone(), digest: DigestSet::of(it) }),
        )
    }
}

impl<'a> Statement<ListedFiles<'a>> {
    /// The evidence must have been read with both digests.
    pub fn of(dossier: &Dossier<'a>, included: &'a [File]) -> Self {
        let outside = included.iter().filter(|file| dossier.file(&file.path).is_none());
        Self {
            kind: StatementType::V1,
            subject: ListedFiles(dossier.files, outside.clone().collect()),
            predicate_type: PredicateType::V1,
            predicate: Predicate {
                attestor_version: env!("CARGO_PKG_VERSION").into(),
                attested_at: Time::now(),
                claims: dossier.claims(),
                included: outside.map(|file| file.path.to_string()).collect(),
            },
        }
    }
}
