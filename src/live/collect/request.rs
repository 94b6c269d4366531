//! What the user asked `collect` to do.

use camino::Utf8PathBuf;

use crate::live::fence::FenceOptions;
use crate::report::{Approvals, SuggestedCommand};
use crate::store::StorePaths;

pub struct CollectRequest {
    pub store: Utf8PathBuf,
    pub config: Utf8PathBuf,
    pub worker: Vec<String>,
    pub limit: Option<usize>,
    pub changed: Option<String>,
    pub raise: Option<String>,
    pub fence: FenceOptions,
}

impl CollectRequest {
    pub fn paths(&self) -> StorePaths {
        StorePaths::without_parents(&self.store)
    }

    /// The command that continues the run. The worker is spelled out only if all its arguments are
    /// files, because any other may be a credential.
    pub fn command(&self, approvals: Approvals) -> SuggestedCommand {
        let harmless = self.worker.iter().skip(1).all(|word| std::path::Path::new(word).is_file());
        let (store, config) = (self.store.clone(), self.config.clone());
        SuggestedCommand::Collect {
            store,
            config,
            approvals,
            worker: harmless.then(|| self.worker.clone()),
        }
    }
}
