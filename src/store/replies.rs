//! Reads kept replies: every frame against its ledger when a store is loaded, and one frame again
//! when it is to be served.

use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::folder::{self, Folder};
use super::loader::Loader;
use super::records::{Budget, ReplyFile, Stored};
use crate::base::{Digest, Digests, Hasher};
use crate::format::{KeptReply, layout};
use crate::rules::ReplyEntry;

pub fn check_all(loader: &mut Loader, budget: &Budget) -> Result<Vec<Stored<ReplyFile>>> {
    let Some((folder, names)) = loader.open(layout::REPLIES)? else { return Ok(Vec::new()) };
    let mut files = Vec::new();
    for name in names {
        let Some(segment) = layout::numbered(&name, ".zst") else {
            loader.unexpected(&folder, &[name])?;
            continue;
        };
        let Some((source, _)) = folder.open(&name, u64::MAX)? else { continue };
        let ledger = budget.segments.get(segment as usize - 1).and_then(|it| it.ledger.as_ref());
        let expected = ledger.map_or(&[][..], |ledger| &ledger.record.account.replies);
        let (path, mut whole) = (folder.path(&name), Hasher::new(loader.digests));
        let mut source = BufReader::with_capacity(1 << 18, source);
        let changed_call = first_changed(&mut source, expected, &mut whole)
            .with_context(|| format!("cannot read {path}"))?;
        let record = ReplyFile { segment, changed_call };
        files.push(Stored { file: folder::finished(path, whole), record });
    }
    Ok(files)
}

/// Reads to the end, and returns the first call whose frame is not the expected one. What follows
/// the last frame was being written when the writer stopped.
fn first_changed(
    source: &mut impl BufRead,
    expected: &[ReplyEntry],
    whole: &mut Hasher,
) -> io::Result<Option<u32>> {
    let mut changed = None;
    for ReplyEntry { call, reply, .. } in expected {
        let mut frame = Hasher::new(Digests::Sha256);
        feed(source, reply.bytes as usize, &mut [whole, &mut frame])?;
        if frame.finish().0 != reply.sha256 {
            changed.get_or_insert(*call);
        }
    }
    feed(source, usize::MAX, &mut [whole]).map(|()| changed)
}

/// Hashes the next `bytes` bytes, or as many as there are.
fn feed(
    source: &mut impl BufRead,
    mut bytes: usize,
    hashers: &mut [&mut Hasher],
) -> io::Result<()> {
    loop {
        let buffer = source.fill_buf()?;
        let length = buffer.len().min(bytes);
        if length == 0 {
            return Ok(());
        }
        hashers.iter_mut().for_each(|hasher| hasher.update(&buffer[..length]));
        source.consume(length);
        bytes -= length;
    }
}

/// The frame at `offset` in a segment's file. It is checked again, since the store may have been
/// changed after it was loaded.
pub fn read_frame(root: &Folder, segment: u32, offset: u64, reply: &KeptReply) -> Result<Vec<u8>> {
    let path = layout::replies(segment);
    let (file, _) = root.open(&path, u64::MAX)?.with_context(|| format!("{path} is gone"))?;
    let mut frame = vec![0; reply.bytes as usize];
    file.read_exact_at(&mut frame, offset).with_context(|| format!("cannot read {path}"))?;
    ensure!(Digest::of(&frame) == reply.sha256, "{path} changed after it was checked");
    Ok(frame)
}
