//! The file of `--log`: a line for each connection and request, which says what became of it.
//!
//! A line has the time, the host and attestor's own words. It never has a path, a query, a header or a body,
//! since any of those may hold a credential or a prompt.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use http::Uri;

use super::hosts::host_name;
use crate::base::Time;

/// By default it writes nothing.
#[derive(Clone, Default)]
pub struct TrafficLog(Option<Arc<File>>);

impl TrafficLog {
    /// The file must be open for appending, so that the lines of several runs do not overwrite each other.
    pub fn to(file: File) -> Self {
        Self(Some(file.into()))
    }

    pub fn note(&self, to: &Uri, event: impl FnOnce() -> String) {
        let Some(mut file) = self.0.as_deref() else { return };
        let host = if to.host().is_some() { host_name(to) } else { "-".into() };
        // A model's name is the client's text, and must not start a line of its own.
        let event = event().replace(char::is_control, " ");
        // The log is no evidence, so a line that cannot be written stops nothing.
        let _ = file.write_all(format!("{} {host} {event}\n", Time::now()).as_bytes());
    }
}
