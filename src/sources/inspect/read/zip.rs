//! A ZIP file, read from its front.
//!
//! Libraries start from the directory at the end. That loses everything when the end is cut off,
//! and hides the members that a retry superseded, whose calls were paid for all the same.

use std::io::{self, Read};

use anyhow::Result;
use foldhash::HashSet;

use crate::base::unable;

/// A member must expand to less than this.
pub const MEMBER_BYTES_MAX: u64 = 1 << 30;

const MEMBER: [u8; 4] = *b"PK\x03\x04";
const DIRECTORY_ENTRY: [u8; 4] = *b"PK\x01\x02";
const END: [u8; 4] = *b"PK\x05\x06";
const END_BYTES: usize = 22;
const ENCRYPTED_OR_STREAMED: u64 = 0b1001;

/// How the file ends.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    Whole,
    Cut,
    /// It has its directory, which lists members that were not found.
    Inconsistent,
}

struct MemberHeader {
    name: String,
    flags: u64,
    method: u64,
    crc: u64,
    packed: u64,
    size: u64,
}

/// Calls `member` with each name, and the bytes unless they fail their checksum.
pub fn read(
    mut input: impl Read,
    mut member: impl FnMut(&str, Option<&mut Vec<u8>>),
) -> Result<End> {
    let (mut seen, mut bytes) = (HashSet::default(), Vec::new());
    let mut zstd = zstd::zstd_safe::DCtx::create();
    loop {
        let Some(signature) = array(&mut input)? else { return Ok(End::Cut) };
        if signature != MEMBER {
            return Ok(directory(signature, input, &seen)?);
        }
        let Some(header) = header(&mut input)? else { return Ok(End::Cut) };
        header.admit()?;
        let mut packed = input.by_ref().take(header.packed);
        let intact = header.expand(&mut packed, &mut zstd, &mut bytes).unwrap_or(false);
        io::copy(&mut packed, &mut io::sink())?;
        if packed.limit() > 0 {
            return Ok(End::Cut);
        }
        member(&header.name, intact.then_some(&mut bytes));
        seen.insert((header.name, header.crc));
    }
}

impl MemberHeader {
    fn admit(&self) -> Result<()> {
        if self.size >= MEMBER_BYTES_MAX {
            return Err(unable(
                format!("{} expands to {} MiB", self.name, self.size >> 20),
                format!("a member of a log must be under {} MiB", MEMBER_BYTES_MAX >> 20),
            ));
        }
        if self.flags & ENCRYPTED_OR_STREAMED != 0 || !matches!(self.method, 0 | 8 | 93) {
            return Err(unable(
                format!("{} is not packed as Inspect packs it", self.name),
                "use the log that Inspect wrote: Zstandard or deflate, with no encryption and no \
                 data descriptors",
            ));
        }
        Ok(())
    }

    /// Whether the bytes are those that the header promises.
    fn expand(
        &self,
        packed: impl Read,
        zstd: &mut zstd::zstd_safe::DCtx<'static>,
        bytes: &mut Vec<u8>,
    ) -> io::Result<bool> {
        let expanded: Box<dyn Read> = match self.method {
            0 => Box::new(packed),
            8 => Box::new(flate2::read::DeflateDecoder::new(packed)),
            _ => {
                // A damaged member leaves the context in the middle of a frame.
                let reset = zstd.reset(zstd::zstd_safe::ResetDirective::SessionOnly);
                reset.map_err(|_| io::ErrorKind::InvalidData)?;
                Box::new(zstd::Decoder::with_context(io::BufReader::new(packed), zstd))
            }
        };
        bytes.clear();
        expanded.take(self.size + 1).read_to_end(bytes)?;
        Ok(bytes.len() as u64 == self.size && u64::from(crc32fast::hash(bytes)) == self.crc)
    }
}

fn header(input: &mut impl Read) -> io::Result<Option<MemberHeader>> {
    let Some(fixed) = array::<26>(input)? else { return Ok(None) };
    let Some(name) = vector(input, number(&fixed[22..24]))? else { return Ok(None) };
    let Some(extra) = vector(input, number(&fixed[24..26]))? else { return Ok(None) };
    let mut wide = zip64(&extra).chunks_exact(8).map(number);
    let mut widened = |narrow: u64| match narrow {
        0xffff_ffff => wide.next().unwrap_or(narrow),
        _ => narrow,
    };
    let size = widened(number(&fixed[18..22]));
    Ok(Some(MemberHeader {
        name: String::from_utf8_lossy(&name).into_owned(),
        flags: number(&fixed[2..4]),
        method: number(&fixed[4..6]),
        crc: number(&fixed[10..14]),
        packed: widened(number(&fixed[14..18])),
        size,
    }))
}

/// The extra field that holds the 64-bit sizes.
fn zip64(mut extra: &[u8]) -> &[u8] {
    while let Some((head, rest)) = extra.split_at_checked(4)
        && let Some((field, later)) = rest.split_at_checked(number(&head[2..]) as usize)
    {
        if number(&head[..2]) == 1 {
            return field;
        }
        extra = later;
    }
    &[]
}

/// Compares the directory with the members that were found.
fn directory(
    mut signature: [u8; 4],
    mut input: impl Read,
    seen: &HashSet<(String, u64)>,
) -> io::Result<End> {
    let mut consistent = signature == DIRECTORY_ENTRY;
    while signature == DIRECTORY_ENTRY {
        let Some(fixed) = array::<42>(&mut input)? else { return Ok(End::Cut) };
        let Some(name) = vector(&mut input, number(&fixed[24..26]))? else {
            return Ok(End::Cut);
        };
        vector(&mut input, number(&fixed[26..28]) + number(&fixed[28..30]))?;
        let name = String::from_utf8_lossy(&name).into_owned();
        consistent &= seen.contains(&(name, number(&fixed[12..16])));
        let Some(next) = array(&mut input)? else { return Ok(End::Cut) };
        signature = next;
    }
    // The end record may be followed by a comment of up to 64 KiB.
    let (mut tail, window) = (signature.to_vec(), END_BYTES + (1 << 16));
    while input.by_ref().take(window as u64).read_to_end(&mut tail)? > 0 {
        tail.drain(..tail.len().saturating_sub(window));
    }
    let ended = memchr::memmem::find(&tail, &END).is_some_and(|at| tail.len() - at >= END_BYTES);
    Ok(match (ended, consistent) {
        (false, _) => End::Cut,
        (true, false) => End::Inconsistent,
        (true, true) => End::Whole,
    })
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// `None` if the file ends first.
fn vector(input: &mut impl Read, length: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(length as usize);
    let filled = input.take(length).read_to_end(&mut bytes)?;
    Ok((filled as u64 == length).then_some(bytes))
}

fn array<const N: usize>(input: &mut impl Read) -> io::Result<Option<[u8; N]>> {
    Ok(vector(input, N as u64)?.and_then(|bytes| bytes.try_into().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8] = b"first half, second half";

    /// A member whose sizes are in a ZIP64 field, as Inspect writes those that it streams.
    fn member(method: u8, packed: &[u8], size: u64) -> Vec<u8> {
        let (crc, length) = (crc32fast::hash(TEXT).to_le_bytes(), packed.len() as u64);
        let sizes = [size.to_le_bytes(), length.to_le_bytes()].concat();
        let start = [45, 0, 0, 0, method, 0, 0, 0, 0, 0];
        [&MEMBER, &start[..], &crc, &[0xff; 8], b"\x01\0\x14\0a\x01\0\x10\0", &sizes, packed]
            .concat()
    }

    fn stored() -> Vec<u8> {
        member(0, TEXT, TEXT.len() as u64)
    }

    fn closed(members: &[Vec<u8>]) -> Vec<u8> {
        let mut entry = [0; 42];
        entry[12..16].copy_from_slice(&crc32fast::hash(TEXT).to_le_bytes());
        entry[24] = 1;
        [&members.concat(), &DIRECTORY_ENTRY[..], &entry, b"a", &END, &[0; 18]].concat()
    }

    /// Whether each member was intact, and the end.
    fn walk(file: &[u8]) -> (Vec<bool>, End) {
        let mut intact = Vec::new();
        let end = read(file, |_, bytes| intact.push(bytes.is_some_and(|bytes| bytes == TEXT)));
        (intact, end.unwrap())
    }

    #[test]
    fn every_method_is_read_and_a_repeated_name_hides_nothing() {
        let frames: Vec<_> = TEXT.chunks(12).map(|it| zstd::encode_all(it, 3).unwrap()).collect();
        let mut deflated = Vec::new();
        let mut deflate = flate2::read::DeflateEncoder::new(TEXT, flate2::Compression::fast());
        deflate.read_to_end(&mut deflated).unwrap();
        let size = TEXT.len() as u64;
        let members = [stored(), member(8, &deflated, size), member(93, &frames.concat(), size)];
        assert_eq!(walk(&closed(&members)), (vec![true; 3], End::Whole));
    }

    #[test]
    fn a_cut_at_any_byte_gives_the_members_before_it() {
        let file = closed(&[stored(), stored()]);
        for length in 0..file.len() {
            let whole = (length / stored().len()).min(2);
            assert_eq!(walk(&file[..length]), (vec![true; whole], End::Cut), "{length}");
        }
    }

    #[test]
    fn a_damaged_member_costs_only_itself() {
        let (frame, size) = (zstd::encode_all(TEXT, 3).unwrap(), TEXT.len() as u64);
        let members =
            [member(93, &frame[..12], size), member(93, &frame, 3), member(93, &frame, size)];
        assert_eq!(walk(&closed(&members)), (vec![false, false, true], End::Whole));
    }

    #[test]
    fn a_damaged_header_is_not_taken_for_a_cut() {
        let mut file = closed(&[stored(), stored()]);
        file[stored().len()] = b'X';
        assert_eq!(walk(&file), (vec![true], End::Inconsistent));
    }

    #[test]
    fn a_member_past_the_limit_is_refused_before_it_is_expanded() {
        let error = read(&member(93, b"", MEMBER_BYTES_MAX)[..], |_, _| ()).unwrap_err();
        assert_eq!(error.to_string(), "a expands to 1024 MiB");
    }
}
