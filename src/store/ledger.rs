//! Reads a ledger in blocks, so that its size does not matter: hash, decode on all cores, account.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result};
use camino::Utf8Path;
use rayon::prelude::*;

use super::folder;
use super::loader::too_deep;
use super::records::{Ledger, Resaved, SetAside, Stored};
use crate::base::{Digests, Hasher, Malformed, Money, codes, json, unable};
use crate::format::{LINE_BYTES_MAX, LedgerLine};
use crate::rules::Account;

const BLOCK_BYTES: u64 = 1 << 20;
/// More than a writer puts on disk with one sync.
const BATCH_BYTES_MAX: u64 = 16 << 20;
/// A call's two lines are seldom shorter.
const CALL_BYTES_MIN: u64 = 400;
/// A file that is no ledger at all would otherwise give a finding for every line.
const FAULTS_MAX: u32 = 100;

pub fn read(
    path: String,
    (source, size): (impl Read, u64),
    maximum: Option<Money>,
    digests: Digests,
    set_aside: &mut SetAside,
) -> Result<Stored<Ledger>> {
    let mut ledger = Ledger { account: Account::under(maximum), lawful: true, torn_bytes: None };
    // Growing the list by doubling would, for a moment, need its memory twice.
    ledger.account.calls.reserve((size / CALL_BYTES_MIN).min(1 << 22) as usize);
    let (mut source, mut hasher) = (BufReader::new(source), Hasher::new(digests));
    let (mut block, mut faults, mut offset) = (Vec::new(), 0, 0);
    // After a torn line, anything more is a live writer's, and belongs to a later picture.
    while ledger.torn_bytes.is_none() {
        block.clear();
        (source.by_ref().take(BLOCK_BYTES).read_to_end(&mut block))
            .and_then(|_| {
                source.by_ref().take(LINE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut block)
            })
            .with_context(|| format!("cannot read {path}"))?;
        if block.is_empty() {
            break;
        }
        // What follows zeros decides what they are.
        if memchr::memchr(0, &block).is_some() {
            source
                .by_ref()
                .take(BATCH_BYTES_MAX)
                .read_to_end(&mut block)
                .and_then(|_| {
                    source.by_ref().take(LINE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut block)
                })
                .with_context(|| format!("cannot read {path}"))?;
        }
        let is_last = source.fill_buf().is_ok_and(<[u8]>::is_empty);
        hasher.update(&block);
        if let Some(mark) = Resaved::of(&block) {
            set_aside.resaved.insert(path.clone(), mark);
        }
        let lines: Vec<_> = block.split_inclusive(|byte| *byte == b'\n').collect();
        let decoded: Vec<_> =
            lines.par_iter().with_min_len(64).map(|line| LedgerLine::decode(line)).collect();
        let mut rest = &block[..];
        for (position, (bytes, line)) in lines.iter().zip(decoded).enumerate() {
            if line.is_err()
                && is_last
                && json::has_lost_sector(rest, offset)
                && was_never_acted_on(&lines[position..], offset)
            {
                ledger.torn_bytes = Some(rest.len());
                break;
            }
            (rest, offset) = (&rest[bytes.len()..], offset + bytes.len() as u64);
            let account = &mut ledger.account;
            let place = || format!("{path}:{}", account.lines + 1);
            let fault = match line {
                _ if bytes.len() > LINE_BYTES_MAX => {
                    return Err(folder::too_large(&place(), LINE_BYTES_MAX as u64));
                }
                Ok(line) => account.apply(line).err().map(str::to_owned),
                Err(Malformed::TooDeep) => return Err(too_deep(&place())),
                Err(Malformed::Syntax(_)) if json::is_torn(bytes) => {
                    ledger.torn_bytes = Some(bytes.len());
                    None
                }
                Err(reason) => {
                    account.skip_line();
                    Some(format!("the line cannot be read: {reason}"))
                }
            };
            if let Some(fault) = fault {
                ledger.lawful = false;
                faults += 1;
                if faults <= FAULTS_MAX {
                    set_aside
                        .findings
                        .push(codes::LEDGER_INVALID.at(&path, fault).line(account.lines));
                }
            }
        }
    }
    Ok(Stored { file: folder::finished(path, hasher), record: ledger })
}

/// Nothing is sent until a whole batch of lines is synced, so the last batch can lose sectors anywhere. A
/// line of a batch that starts after the zeros shows that they lie in a part that had been synced, and that
/// is damage.
fn was_never_acted_on(lines: &[&[u8]], offset: u64) -> bool {
    let mut intact = lines.iter().filter_map(|line| LedgerLine::decode(line).ok());
    intact.all(|line| line.batch_start.is_some_and(|start| start <= offset))
}

/// Reads a ledger that lies in no store.
pub fn read_bare(
    path: &Utf8Path,
    name: String,
    digests: Digests,
    set_aside: &mut SetAside,
) -> Result<Stored<Ledger>> {
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {path}"))?;
    let mut file = BufReader::new(file);
    let start = file.fill_buf().with_context(|| format!("cannot read {path}"))?;
    // Zip, gzip, Zstandard and tar.
    let marks: [(usize, &[u8]); 4] =
        [(0, b"PK\x03\x04"), (0, b"\x1f\x8b"), (0, b"\x28\xb5\x2f\xfd"), (257, b"ustar")];
    if marks.iter().any(|(at, mark)| start.get(*at..).is_some_and(|it| it.starts_with(mark)))
        && !start.starts_with(b"{")
    {
        return Err(unable(
            format!("{path} is not a store: it is an archive"),
            "unpack it, and name the folder that holds plan.json",
        ));
    }
    read(name, (file, 0), None, digests, set_aside)
}
