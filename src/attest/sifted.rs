//! Decodes an attestation, and compares each subject with the evidence as it comes. Only those that differ are kept.

use std::fmt;
use std::io::{BufReader, Read};

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::statement::{DigestSet, Statement, Subject};
use crate::base::json;
use crate::store::File;

pub struct SiftedStatement {
    /// Its subjects are only those that are not among the files, or have other digests.
    pub rest: Statement,
    /// For each of the files, whether a subject has its name.
    pub is_named: Vec<bool>,
}

impl SiftedStatement {
    /// `files` are sorted by name.
    pub fn decode(source: impl Read, files: &[&File]) -> serde_json::Result<Self> {
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(source);
        let mut reader =
            serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, text));
        let mut sieve = Sieve { files, is_named: vec![false; files.len()], others: Vec::new() };
        let members = reader.deserialize_map(Members(&mut sieve))?;
        reader.end()?;
        let mut rest: Statement = Statement::deserialize(members)?;
        rest.subject = sieve.others;
        Ok(Self { rest, is_named: sieve.is_named })
    }
}

struct Sieve<'a> {
    files: &'a [&'a File],
    is_named: Vec<bool>,
    others: Vec<Subject>,
}

/// Gives the statement's members, with an empty list of subjects.
struct Members<'s, 'a>(&'s mut Sieve<'a>);

impl<'de> Visitor<'de> for Members<'_, '_> {
    type Value = Map<String, Value>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an in-toto Statement")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            let value = match &*key {
                "subject" => {
                    map.next_value_seed(&mut *self.0).map(|()| Value::Array(Vec::new()))?
                }
                // This also refuses a claim that is made twice.
                "predicate" => {
                    let text = map.next_value::<Box<serde_json::value::RawValue>>()?;
                    json::decode_saved(text.get().as_bytes()).map_err(A::Error::custom)?
                }
                _ => map.next_value()?,
            };
            if members.insert(key, value).is_some() {
                return Err(A::Error::custom("a key appears twice"));
            }
        }
        Ok(members)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Sieve<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, subjects: D) -> Result<(), D::Error> {
        subjects.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Sieve<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of subjects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut subjects: A) -> Result<(), A::Error> {
        let mut next = 0;
        while let Some(subject) = subjects.next_element::<Subject>()? {
            // They are written in order, so a search is seldom needed.
            let found = match self.files.get(next) {
                Some(file) if file.path == subject.name => Some(next),
                _ => self.files.binary_search_by(|file| file.path.cmp(&subject.name)).ok(),
            };
            if let Some(at) = found {
                (self.is_named[at], next) = (true, at + 1);
            }
            if found.is_none_or(|at| DigestSet::of(self.files[at]) != subject.digest) {
                self.others.push(subject);
            }
        }
        Ok(())
    }
}
