//! Applies the two metadata changes that begin and end the restore of a backup.
//!
//! A restored cluster must not reuse a term or a fencing token that a client has already seen. But
//! the original cluster kept issuing both after the backup, and so did any cluster restored from it
//! earlier. How far they got is unknown, but neither counter rises as fast as a clock. So a
//! restored cluster continues from the Unix time: in milliseconds for terms, and in microseconds
//! for tokens, which keeps tokens below 2^53 for two centuries.

use pawl_proto::rejection::Reason;
use pawl_proto::{
    Accounts, BackupMetadata, BeginRestore, Configuration, Conflict, EndRestore, FencingToken, Term,
};

use super::{Catalog, Leases, accounts, admin, cluster_settings, templates};

/// How far to advance past the backup's last token if the clock is not ahead of it.
const COUNTER_JUMP: u64 = 1 << 32;

/// Builds the change that begins a restore into the cluster with this catalog, at the Unix time
/// `now_ms`.
pub fn begin_restore(backup: &BackupMetadata, catalog: &Catalog, now_ms: u64) -> BeginRestore {
    let advance_past =
        |last: u64, clock: u64, jump| if clock > last { clock } else { last.saturating_add(jump) };
    // A salvage can put terms weeks ahead of the clock. The jump for terms then depends on the
    // time, so that two restores of one backup still get different terms.
    let last_term = backup.last_term.max(catalog.last_term());
    BeginRestore {
        first_term: Term(advance_past(last_term.0, now_ms, now_ms.max(COUNTER_JUMP))),
        last_token: FencingToken(advance_past(
            backup.last_token.0,
            now_ms.saturating_mul(1000),
            COUNTER_JUMP,
        )),
        lock_types: backup.lock_types.clone(),
    }
}

/// Begins a restore. Indices left by an unfinished earlier attempt are deleted, so that its delayed
/// writes cannot reach the new ones.
pub(super) fn begin(
    catalog: &mut Catalog,
    leases: &mut Leases,
    begin: BeginRestore,
    raft_index: u64,
) -> Result<(), Reason> {
    let reject = |reason: &str| Err(Reason::Malformed(reason.into()));
    if let Some(index) = catalog.indices().next().filter(|_| !catalog.is_restoring) {
        let name = &index.name;
        return reject(&format!(
            "a backup is restored only into a cluster without indices, and this one has [{name}]"
        ));
    }
    // An existing lease's token would be lower than the fences that are about to be restored.
    if leases.stats().leases > 0 {
        return reject("a backup is restored only while no lock is held; stop the clients first");
    }
    if begin.first_term <= catalog.last_term() {
        return reject("another restore has just begun");
    }
    if begin.first_term.0.max(begin.last_token.0) > FencingToken::MAX.0 - COUNTER_JUMP {
        return reject("the backup's terms or fencing tokens are too close to their maximum");
    }

    for leftover in catalog.indices().map(|index| index.id).collect::<Vec<_>>() {
        admin::delete_index(catalog, leftover, raft_index)?;
    }
    leases.skip_tokens(begin.last_token.0.saturating_sub(leases.stats().last_token.0));
    catalog.first_term = Some(begin.first_term);
    catalog.lock_types = begin.lock_types;
    catalog.is_restoring = true;
    Ok(())
}

/// Ends a restore, and adds the backup's accounts, templates and settings. Existing ones override
/// those of the same name in the backup, so that the operator who is restoring is not locked out.
pub(crate) fn end(catalog: &mut Catalog, end: EndRestore) -> Result<(), Reason> {
    if !catalog.is_restoring || catalog.first_term != Some(end.first_term) {
        return Err(Reason::Malformed(
            "this restore is not under way; another may have begun".into(),
        ));
    }
    if end.configuration_version.is_some_and(|it| it != catalog.configuration.version) {
        return Err(Reason::Conflict(Conflict::default()));
    }

    let configuration = end.configuration.map(|it| merge_configuration(it, catalog)).transpose()?;
    let mut all = end.accounts;
    let Accounts { users, roles, keys } = Accounts::clone(&catalog.accounts);
    all.users.extend(users);
    all.roles.extend(roles);
    all.keys.extend(keys);
    accounts::replace(catalog, all)?;
    if let Some(configuration) = configuration {
        catalog.configuration = configuration.into();
    }
    catalog.is_restoring = false;
    Ok(())
}

impl Catalog {
    /// Checks that a backup's templates and settings can be added to this cluster's. This is too slow
    /// for the state machine, which only compares the version of the configuration.
    pub fn check_restored_configuration(&self, backup: Configuration) -> Result<(), Reason> {
        let configuration = merge_configuration(backup, self)?.into();
        Self { configuration, ..self.clone() }.check_restored_templates(self)
    }
}

fn merge_configuration(
    mut backup: Configuration,
    catalog: &Catalog,
) -> Result<Configuration, Reason> {
    let existing = Configuration::clone(&catalog.configuration);
    backup.version = existing.version + 1;
    backup.legacy_templates.extend(existing.legacy_templates);
    backup.composable_templates.extend(existing.composable_templates);
    backup.component_templates.extend(existing.component_templates);
    backup.persistent_settings.extend(existing.persistent_settings);
    backup.transient_settings = existing.transient_settings;
    templates::check_limits(&backup)?;
    cluster_settings::check_limits(&backup)?;
    Ok(backup)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restored_template_may_replace_none_and_tie_with_none() {
        let configuration = |name: &str, pattern: &str| Configuration {
            composable_templates: [(
                name.into(),
                pawl_proto::Template { patterns: vec![pattern.into()], ..Default::default() },
            )]
            .into(),
            ..Default::default()
        };
        let catalog =
            Catalog { configuration: configuration("own", "logs-*").into(), ..Catalog::default() };
        let merge = |name, pattern| merge_configuration(configuration(name, pattern), &catalog);
        assert_eq!(
            merge("own", "other-*").unwrap().composable_templates["own"].patterns,
            ["logs-*"]
        );
        assert_eq!(merge("restored", "other-*").unwrap().composable_templates.len(), 2);
        let check =
            |name, pattern| catalog.check_restored_configuration(configuration(name, pattern));
        assert!(check("own", "logs-a*").is_ok() && check("restored", "other-*").is_ok());
        assert!(check("restored", "logs-a*").is_err());
    }

    #[test]
    fn templates_that_were_checked_against_an_older_configuration_are_rejected() {
        let first_term = Term(7);
        let mut catalog =
            Catalog { is_restoring: true, first_term: Some(first_term), ..Catalog::default() };
        catalog.configuration = Configuration { version: 3, ..Default::default() }.into();
        let request = |version| EndRestore {
            first_term,
            configuration: Some(Configuration::default()),
            configuration_version: Some(version),
            ..EndRestore::default()
        };
        assert_eq!(end(&mut catalog, request(2)), Err(Reason::Conflict(Conflict::default())));
        assert_eq!(end(&mut catalog, request(3)), Ok(()));
    }

    #[test]
    fn terms_and_tokens_exceed_those_of_the_backup_whatever_the_clock_says() {
        let backup = BackupMetadata {
            last_term: Term(70),
            last_token: FencingToken(9000),
            ..Default::default()
        };
        let numbers = |now_ms| {
            let BeginRestore { first_term, last_token, .. } =
                begin_restore(&backup, &Catalog::default(), now_ms);
            (first_term.0, last_token.0)
        };
        assert_eq!(numbers(1_800_000_000_000), (1_800_000_000_000, 1_800_000_000_000_000));
        assert_eq!(numbers(0), (70 + COUNTER_JUMP, 9000 + COUNTER_JUMP));
        let salvaged = BackupMetadata { last_term: Term(1 << 42), ..Default::default() };
        let [one, other] = [1 << 41, (1 << 41) + 1]
            .map(|now_ms| begin_restore(&salvaged, &Catalog::default(), now_ms).first_term);
        assert!(salvaged.last_term < one && one < other);
    }
}
