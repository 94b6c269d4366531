//! The files that a recovery adds.

use crate::base::Digest;
use crate::format::reference::Transition;
use crate::format::{Change, DerivedReport, Moment, Receipt, layout};

/// One file that a recovery adds.
#[derive(Clone)]
pub struct Addition {
    pub path: String,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Bytes(Vec<u8>),
    /// Its bytes can be many, and a check needs only their digest.
    Report(DerivedReport),
    /// A file that a person supplied, or a manifest that is already there: only its digest is known.
    Supplied(Digest),
    /// All but the successor is known.
    Transition(Transition),
    /// All but the time and the link is known.
    Event(u32, Change),
    /// All but the digest of the last event is known.
    Receipt(Receipt),
}

impl Addition {
    pub fn new(path: String, content: Content) -> Self {
        Self { path, content }
    }

    /// Fills in what people supply. `Err` is the path of an addition that is not among it.
    pub fn fill(
        mut additions: Vec<Self>,
        files: &[&Vec<u8>],
        successor: Option<Digest>,
    ) -> Result<Vec<Self>, String> {
        for Self { path, content } in &mut additions {
            let bytes = match &*content {
                Content::Bytes(_)
                | Content::Report(_)
                | Content::Event(..)
                | Content::Receipt(_) => continue,
                Content::Supplied(digest) => {
                    files.iter().find(|bytes| Digest::of(bytes) == *digest).map(|it| it.to_vec())
                }
                Content::Transition(template) => successor
                    .filter(|successor| *successor != template.predecessor_protocol_sha256)
                    .map(|successor| template.to(successor)),
            };
            *content = Content::Bytes(bytes.ok_or_else(|| path.clone())?);
        }
        Ok(additions)
    }

    /// The events that follow a moment.
    pub fn events(
        moment: Moment,
        changes: impl IntoIterator<Item = Change>,
    ) -> impl Iterator<Item = Self> {
        let numbered = changes.into_iter().zip(u64::from(moment.events) + 1..);
        numbered.map(|(change, index)| {
            Self::new(layout::event(index as u32), Content::Event(index as u32, change))
        })
    }
}

pub fn event_count(additions: &[Addition]) -> u32 {
    additions.iter().filter(|addition| matches!(addition.content, Content::Event(..))).count()
        as u32
}
