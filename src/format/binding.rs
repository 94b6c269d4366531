//! What the manifests of all kinds of recovery have in common.

use std::collections::BTreeMap;

use crate::base::Digest;

/// Original files by path.
pub type Artifacts = BTreeMap<String, Digest>;

/// What every manifest binds.
pub struct Binding<'a> {
    pub plan: Digest,
    pub history_events: u32,
    pub history: Digest,
    pub artifacts: &'a Artifacts,
}

/// Adds the members that all manifests share. `flatten` cannot refuse unknown fields.
macro_rules! manifest {
    ($name:ident, $version:ident = $text:literal, { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $crate::base::version!($version = $text);

        #[derive(Clone, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            pub version: $version,
            pub plan_sha256: Digest,
            pub history_events: u32,
            pub history_sha256: Digest,
            pub assessment_sha256: Digest,
            pub artifacts: $crate::format::Artifacts,
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $name {
            pub fn binding(&self) -> $crate::format::Binding<'_> {
                $crate::format::Binding {
                    plan: self.plan_sha256,
                    history_events: self.history_events,
                    history: self.history_sha256,
                    artifacts: &self.artifacts,
                }
            }
        }
    };
}
pub(crate) use manifest;
