//! The replies to free requests that an offline run can give again, such as an upload's id. It is pure.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::base::Digest;
use crate::format::RunNote;
use crate::rules::Jobs;

#[derive(Default)]
pub struct FreeReplies(HashMap<Digest, VecDeque<String>>);

impl FreeReplies {
    /// Those of the run that is retraced come first, and then those of the newest runs.
    pub fn of(jobs: &Jobs, retraced: Option<u32>) -> Self {
        let mut runs: Vec<_> = jobs.runs.iter().rev().map(|run| run.record).collect();
        runs.sort_by_key(|run| Some(run.number) != retraced);
        let mut replies = HashMap::<_, VecDeque<_>>::default();
        for note in runs.iter().flat_map(|run| run.notes) {
            if let RunNote::FreeReply { key, json } = note {
                replies.entry(*key).or_default().push_back(json.clone());
            }
        }
        Self(replies)
    }

    pub fn take(&mut self, key: Digest) -> Option<String> {
        self.0.get_mut(&key)?.pop_front()
    }
}
