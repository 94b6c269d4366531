use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::options::{Output, one_of};
use super::target::StoreArgs;
use crate::base::{Digest, Exit, json};
use crate::format::{Disposition, FILE_BYTES_MAX, SlotKey};
use crate::recovery::{self, RecoveryRefusal, RecoveryRequest};
use crate::report::{RecoverOptions, RecoveryOutcome, RecoveryReport};
use crate::store;

/// Record what a stopped run left, so that safe slots can run again
///
/// It only adds files, and never changes an original. You can run it again at any time: a repeat adds
/// nothing, and an interrupted recovery is finished.
///
/// A store that attestor made needs only --instruction. A store from the reference collector (the
/// Python program whose format attestor also reads) needs --owner, --assessment and --successor, or
/// else --general. A store that continues earlier runs needs --parents too.
#[derive(Args)]
pub struct Recover {
    #[command(flatten)]
    store: StoreArgs,
    /// The owner's decision: {"exact_owner_instruction": TEXT, "new_allocation_usd": "0"}
    #[arg(long, value_name = "FILE")]
    owner: Option<Utf8PathBuf>,
    /// The decision in your own words, which go on record; use it in place of --owner
    #[arg(long, value_name = "TEXT", conflicts_with = "owner")]
    instruction: Option<String>,
    /// Let this slot run again although it is not proved safe; you may pay twice (repeatable)
    #[arg(long, value_name = "SLOT", requires = "instruction", conflicts_with = "owner")]
    resend: Vec<String>,
    /// The same for every slot of this kind, as `slots` names it (repeatable)
    #[arg(long, value_name = "DISPOSITION", requires = "instruction", conflicts_with = "owner")]
    #[arg(value_parser = one_of(&[Disposition::Failed, Disposition::SentUnknown, Disposition::AnswerLost]))]
    resend_all: Vec<Disposition>,
    /// Your claims about the stopped process; `attestor assess` drafts the file
    #[arg(long, value_name = "FILE")]
    assessment: Option<Utf8PathBuf>,
    /// The protocol file that the next segment will run under, its SHA-256, or a file with only that in it
    ///
    /// This is for the reference collector, whose protocol file pins its code and settings. It must differ
    /// from the file of the run that stopped. For other stores it is optional, and is only recorded.
    #[arg(long, value_name = "FILE", value_parser = file_or_digest)]
    successor: Option<Digest>,
    /// Use attestor's own recovery format on a reference collector's store; that collector then cannot reopen it
    #[arg(long)]
    general: bool,
    /// Check everything and list what would be added, but write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

fn file_or_digest(text: &str) -> Result<Digest, String> {
    if let Ok(digest) = text.trim().to_ascii_lowercase().parse() {
        return Ok(digest);
    }
    let bytes = store::read_supplied(text.as_ref(), FILE_BYTES_MAX)
        .map_err(|error| format!("it is no SHA-256, and {error:#}"))?;
    let Ok(content) = json::saved_text(&bytes) else { return Ok(Digest::of(bytes)) };
    let lines = content.lines().map(str::trim);
    match lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect::<Vec<_>>()[..] {
        [] => Err("the file is empty".into()),
        // A protocol in JSON may well pin other files by their digests.
        [line] if !line.starts_with(['{', '[']) => {
            digest_in(line).unwrap_or(Ok(Digest::of(&bytes)))
        }
        _ => Ok(Digest::of(&bytes)),
    }
}

/// The digest in a line such as `sha256sum` or `openssl` prints. `None` if nothing in it looks like one.
fn digest_in(line: &str) -> Option<Result<Digest, String>> {
    let looks_like_one = |word: &&str| word.bytes().filter(u8::is_ascii_hexdigit).count() >= 32;
    let mut words = line.split(|it: char| !it.is_ascii_alphanumeric()).filter(looks_like_one);
    let digest = words.next()?.to_ascii_lowercase().parse().ok().filter(|_| words.next().is_none());
    Some(digest.ok_or("the file holds a digest, but not just one of 64 hexadecimal digits".into()))
}

impl Recover {
    pub fn run(self) -> Result<Exit> {
        let (report, exit) = self.recover()?;
        match report.outcome {
            RecoveryOutcome::Refused => {
                Output { json: self.output.json && exit != Exit::Unable, ..self.output }
                    .refuse(&report)?
            }
            _ => self.output.print(&report)?,
        }
        Ok(exit)
    }

    fn recover(&self) -> Result<(RecoveryReport, Exit)> {
        if let Some((refusal, next)) = self.store.inspect_refusal() {
            return Ok((
                RecoveryRefusal::from(refusal).then([next]).report(self.dry_run),
                Exit::Failed,
            ));
        }
        self.store.refuse_if_no_store()?;
        let options = RecoverOptions {
            general: self.general,
            owner: self.owner.clone(),
            instruction: self.instruction.clone(),
            resend: self.named_slots()?,
            resend_all: self.resend_all.clone(),
            assessment: self.assessment.clone(),
            successor: self.successor,
            dry_run: self.dry_run,
        };
        recovery::recover(&RecoveryRequest::read(self.store.paths(), options)?)
    }

    fn named_slots(&self) -> Result<Vec<SlotKey>> {
        if self.resend.is_empty() {
            return Ok(Vec::new());
        }
        let plan = store::load_plan(&self.store.store)?;
        self.resend.iter().map(|typed| SlotKey::find(typed, &plan.slots)).collect()
    }
}
