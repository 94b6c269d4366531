//! Who belongs to a project, and in what role.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::values::{Id, Role};
use crate::base::named;

named! {
    #[derive(clap::ValueEnum)]
    Membership {
        /// Project rows only
        Legacy = "legacy",
        /// Project rows, and workspace rows for users without one
        Effective = "effective",
    }
}

named! {
    /// The table that a member's role comes from.
    RoleSource {
        Project = "project",
        Workspace = "workspace",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Member {
    pub user_id: Id,
    pub role: Role,
    pub source: RoleSource,
}

impl Membership {
    /// One entry per user, by id, from the rows of a project and of its workspace.
    pub fn members(self, rows: &[Member]) -> Vec<Member> {
        let mut members = BTreeMap::new();
        for row in rows {
            match (row.source, self) {
                // The project's row wins even when it grants less.
                (RoleSource::Project, _) => _ = members.insert(&row.user_id, row),
                (RoleSource::Workspace, Self::Effective) => {
                    members.entry(&row.user_id).or_insert(row);
                }
                (RoleSource::Workspace, Self::Legacy) => {}
            }
        }
        members.into_values().cloned().collect()
    }
}

#[cfg(test)]
pub fn member(name: &str, role: Role, source: RoleSource) -> Member {
    Member { user_id: Id::or_name(name), role, source }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_row_overrides_the_workspace_both_ways_in_any_order() {
        let lowered = member("a", Role::Viewer, RoleSource::Project);
        let raised = member("b", Role::Owner, RoleSource::Project);
        let inherited = member("c", Role::Developer, RoleSource::Workspace);
        let rows = [
            inherited.clone(),
            member("a", Role::Owner, RoleSource::Workspace),
            lowered.clone(),
            raised.clone(),
            member("b", Role::Viewer, RoleSource::Workspace),
        ];
        let effective = [lowered, raised, inherited];
        assert_eq!(Membership::Effective.members(&rows), effective);
        assert_eq!(Membership::Legacy.members(&rows), effective[..2]);
    }
}
