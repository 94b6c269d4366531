//! Finds parent ledgers and banks by digest. The store keeps no path to them.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use foldhash::HashSet;
use rayon::prelude::*;
use walkdir::WalkDir;

use super::evidence::Evidence;
use super::records::{Parents, Resaved, SetAside, Stored};
use super::{folder, ledger};
use crate::base::{Digest, Digests, codes, unable};
use crate::format::{Bank, FILE_BYTES_MAX};

pub fn find(
    folders: &[Utf8PathBuf],
    evidence: &Evidence,
    digests: Digests,
    set_aside: &mut SetAside,
) -> Result<Parents> {
    let anchored = evidence.budget.anchor.as_ref().map_or(&[][..], |anchor| &anchor.record.parents);
    let banks: HashSet<Digest> = evidence.rows.iter().filter_map(|row| row.record.bank).collect();
    let is_ledger = |digest: Digest| anchored.iter().any(|parent| parent.sha256 == digest);

    let found = candidates(folders)?.into_par_iter().map(|path| {
        let bytes = folder::read_supplied(&path, FILE_BYTES_MAX)?;
        let file = folder::hashed(path.into_string(), &bytes, digests);
        let bank = banks.contains(&file.sha256).then(|| Bank::decode_finished(&bytes));
        Ok((Resaved::of(&bytes), bank, is_ledger(file.sha256).then_some(bytes), file))
    });
    let mut parents =
        Parents { ledgers: anchored.iter().map(|_| None).collect(), ..Parents::default() };
    for (resaved, bank, ledger, file) in found.collect::<Result<Vec<_>>>()? {
        match (bank, ledger) {
            (_, Some(bytes)) => {
                for (parent, slot) in anchored.iter().zip(&mut parents.ledgers) {
                    if parent.sha256 == file.sha256 && slot.is_none() {
                        let (name, maximum) = (parent.name.clone(), Some(parent.maximum.clone()));
                        *slot = Some(ledger::read(
                            name,
                            (bytes.as_slice(), bytes.len() as u64),
                            maximum,
                            digests,
                            set_aside,
                        )?);
                    }
                }
            }
            (Some(Ok(record)), _) => {
                _ = parents.banks.entry(file.sha256).or_insert(Stored { file, record })
            }
            (Some(Err(reason)), _) => {
                set_aside.findings.push(codes::FILE_MALFORMED.at(file.path, reason.to_string()))
            }
            (None, None) => parents.rest.push(Stored { file, record: resaved }),
        }
    }
    Ok(parents)
}

/// The regular files that are small enough to be a ledger or a bank.
fn candidates(folders: &[Utf8PathBuf]) -> Result<Vec<Utf8PathBuf>> {
    let mut paths = Vec::new();
    for folder in folders {
        for entry in WalkDir::new(folder).sort_by_file_name() {
            let entry = entry.map_err(|error| {
                unable(
                    format!("cannot search for parent ledgers: {error}"),
                    "--parents names a folder that can be read",
                )
            })?;
            // Parents are often gathered as links to files. Links to folders could lead anywhere.
            let fits =
                entry.path().metadata().is_ok_and(|it| it.is_file() && it.len() <= FILE_BYTES_MAX);
            paths
                .extend(Utf8Path::from_path(entry.path()).filter(|_| fits).map(Utf8Path::to_owned));
        }
    }
    Ok(paths)
}
