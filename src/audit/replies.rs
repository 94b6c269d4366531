//! Kept replies and lists of hosts: all that a ledger names is there unchanged, and each file is some segment's.

use super::findings::Findings;
use super::timeline::Timeline;
use crate::base::codes;
use crate::format::layout;

pub fn check(timeline: &Timeline, found: &mut Findings) {
    let evidence = timeline.evidence;
    for file in &evidence.replies {
        if let Some(call) = file.record.changed_call {
            let ledger = layout::ledger(file.record.segment);
            found.changed(
                file.path(),
                format!("its reply to call {call} is not the one in {ledger}"),
            );
        }
    }
    for (number, path) in evidence.side_files() {
        let is_accounted_for = timeline.segment(number).is_some_and(|segment| {
            segment.report.is_none_or(|report| report.record.reply_files.contains_key(path))
        });
        found.require(is_accounted_for, &codes::FILE_UNEXPECTED, path, "no segment wrote it");
    }
    for segment in &timeline.segments {
        let hosts = evidence.reached_by(segment.number);
        if let Some(host) = segment
            .account()
            .into_iter()
            .flat_map(|it| it.rates.keys())
            .find_map(|(_, host)| host.filter(|name| hosts.iter().all(|it| it.name != *name)))
        {
            found.missing(
                &layout::hosts(segment.number),
                format!("{} has calls to {host}", segment.path()),
            );
        }
        let path = layout::replies(segment.number);
        let has_replies = segment.account().is_some_and(|account| !account.replies.is_empty());
        if has_replies && timeline.file(&path).is_none() {
            found.missing(&path, format!("{} names replies in it", segment.path()));
        }
        for (path, digest) in segment.report.iter().flat_map(|report| &report.record.reply_files) {
            match timeline.file(path) {
                None => found.missing(path, "its segment report lists it"),
                Some(file) if file.sha256 != *digest => {
                    found.changed(path, "its segment report gives it another digest")
                }
                Some(_) => (),
            }
        }
    }
}
