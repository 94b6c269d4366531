//! Which segment ran an attempt. The reference format does not say, so this goes by what names the
//! attempt, best witness first.

use crate::audit::segments::Segment;
use crate::base::Digest;

pub struct Clues<'a> {
    /// The digest in the attempt's `failed` event.
    pub named_ledger: Option<Digest>,
    pub is_reported_by: &'a dyn Fn(u32) -> bool,
    pub has_call_in: &'a dyn Fn(u32) -> bool,
}

impl Clues<'_> {
    pub fn likeliest<'s, 'e>(
        &self,
        open: impl Iterator<Item = &'s Segment<'e>>,
    ) -> Option<&'s Segment<'e>> {
        let fitting: Vec<_> = open
            .filter(|it| self.named_ledger.is_none_or(|digest| it.sha256() == digest))
            .collect();
        let all = || fitting.iter().copied();
        let mut unreported = all().filter(|segment| segment.undoubted_report().is_none());
        (all().find(|segment| (self.is_reported_by)(segment.number)))
            .or_else(|| all().find(|segment| (self.has_call_in)(segment.number)))
            .or_else(|| match self.named_ledger {
                Some(_) => unreported.next(),
                None => unreported.rfind(|segment| segment.files.operator.is_some()),
            })
            .or_else(|| all().next_back())
    }
}
