//! Opens the database: its file mode, its lock and its version.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::private;

pub const FILE_NAME: &str = "joulebook.db";
const LOCK_NAME: &str = "joulebook.lock";

/// "Joul", which tells our files from other SQLite databases.
const APPLICATION_ID: i32 = 0x4a6f_756c;

/// Each takes the database one version on. A released one never changes.
#[rustfmt::skip]
const MIGRATIONS: [&str; 3] = [
    concat!(
        include_str!("migrations/1/books.sql"),
        include_str!("migrations/1/chores.sql"),
        include_str!("migrations/1/grid.sql"),
        include_str!("migrations/1/enhancers.sql"),
        include_str!("migrations/1/billing.sql"),
    ),
    concat!(
        include_str!("migrations/2/logs.sql"),
        include_str!("migrations/2/custom.sql"),
        include_str!("migrations/2/display_ids.sql"),
        include_str!("migrations/2/clouds.sql"),
        include_str!("migrations/2/imports.sql"),
        include_str!("migrations/2/rollups.sql"),
        include_str!("migrations/2/sampled_slots.sql"),
        include_str!("migrations/2/projects.sql"),
        include_str!("migrations/2/series.sql"),
    ),
    concat!(include_str!("migrations/3/holders.sql"), include_str!("migrations/3/surcharges.sql")),
];

/// Keeps a second updater out.
#[derive(Debug)]
pub(super) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started still shares the file.
        _ = self.0.unlock();
    }
}

pub(super) fn open_for_writing(folder: &Path) -> Result<(Connection, Lock)> {
    private::folder(folder, None)
        .with_context(|| format!("cannot create the data folder {}", folder.display()))?;
    let path = folder.join(FILE_NAME);
    let lock = private::open_or_create(&folder.join(LOCK_NAME), folder)?;
    let lock = match lock.try_lock() {
        Ok(()) => Lock(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("another joulebook is updating {}: only one can at a time", path.display())
        }
        Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
    };
    // SQLite would create it readable by all. Its side files take this one's mode.
    private::open_or_create(&path, folder)?;
    Ok((connect_for_writing(&path)?, lock))
}

/// For a command that writes a little while an updater may hold the lock.
pub(super) fn open_beside_updater(folder: &Path) -> Result<Connection> {
    // Only an updater brings the layout up to date.
    open_for_reading(folder)?;
    connect_for_writing(&folder.join(FILE_NAME))
}

fn connect_for_writing(path: &Path) -> Result<Connection> {
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE).and_then(migrate);
    connection.map_err(failure("open", path))
}

/// Says what could not be done to the database, and the cure if it is damaged.
pub(super) fn failure<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(Error) -> Error + 'a {
    move |cause| {
        let code = cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        let cause = match code {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                anyhow!("{cause}: restore a backup")
            }
            _ => cause,
        };
        cause.context(format!("cannot {verb} {}", path.display()))
    }
}

/// A connection that can read while an updater writes.
pub fn open_for_reading(folder: &Path) -> Result<Connection> {
    let path = folder.join(FILE_NAME);
    let open = || {
        ensure!(
            path.try_exists()?,
            "there is none yet: run `joulebook update` or `joulebook serve`"
        );
        let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        ensure!(
            version(&connection)? == MIGRATIONS.len(),
            "it has yet to be brought up to this version: run `joulebook update` or `joulebook serve`"
        );
        Ok(connection)
    };
    open().map_err(failure("open the job database", &path))
}

/// Whether there is a database. Fails on one that this release cannot take over.
pub fn exists(folder: &Path) -> Result<bool> {
    let path = folder.join(FILE_NAME);
    let check = || {
        let exists = path.try_exists()?;
        if exists {
            version(&connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?)?;
        }
        anyhow::Ok(exists)
    };
    check().map_err(failure("open", &path))
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(60))?;
    connection.set_prepared_statement_cache_capacity(128);
    // Or SQLite plans some statements again for each value that is bound to them.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.pragma_update(None, "cache_size", -8192)?;
    Ok(connection)
}

/// Fails on a file that is not ours or is from a later release.
fn version(connection: &Connection) -> Result<usize> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let is_empty = pragma("schema_version")? == 0;
    ensure!(
        is_empty || pragma("application_id")? == APPLICATION_ID,
        "it is another program's database"
    );
    let version = usize::try_from(pragma("user_version")?)?;
    ensure!(
        version <= MIGRATIONS.len(),
        "a later release wrote it (version {version}; this one reads up to {})",
        MIGRATIONS.len()
    );
    Ok(version)
}

fn migrate(mut connection: Connection) -> Result<Connection> {
    let version = version(&connection)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    // A power cut can then lose the last transactions, but only with the cursors that they moved.
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.pragma_update(None, "journal_size_limit", 64 << 20)?;
    // Without the side files, a user who may read but not write the folder cannot open it.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    for (next, sql) in (1..).zip(MIGRATIONS).skip(version) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(sql)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", next)?;
        transaction.commit()?;
    }
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn refusal(folder: &Path) -> String {
        format!("{:#}", open_for_writing(folder).unwrap_err())
    }

    #[test]
    fn no_file_is_open_to_others() {
        let folder = tempfile::tempdir().unwrap();
        let _open = open_for_writing(folder.path()).unwrap();
        let files: Vec<_> = folder.path().read_dir().unwrap().map(Result::unwrap).collect();
        assert_eq!(files.len(), 4);
        for file in files {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
        }
    }

    #[test]
    fn no_statement_is_planned_again_for_its_values() {
        let folder = tempfile::tempdir().unwrap();
        let (db, _lock) = open_for_writing(folder.path()).unwrap();
        let mut statement = db.prepare("SELECT id FROM runs WHERE started < ?1 LIMIT ?1").unwrap();
        (1..4).for_each(|value| assert!(!statement.exists([value]).unwrap()));
        assert_eq!(statement.get_status(rusqlite::StatementStatus::RePrepare), 0);
    }

    #[test]
    fn a_damaged_database_names_the_cure() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE_NAME), [7; 4096]).unwrap();
        assert!(refusal(folder.path()).ends_with("restore a backup"));
    }

    #[test]
    fn a_second_updater_is_refused_and_a_reader_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let _first = open_for_writing(folder.path()).unwrap();
        assert!(refusal(folder.path()).contains("another joulebook is updating"));
        open_for_reading(folder.path()).unwrap();
    }

    #[test]
    fn foreign_and_later_databases_are_left_as_they_are() {
        let later = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 99");
        for (pragmas, cause) in [("", "another program's"), (&later, "a later release")] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join(FILE_NAME);
            let sql = format!("CREATE TABLE units (id); {pragmas}");
            Connection::open(&path).unwrap().execute_batch(&sql).unwrap();
            let before = std::fs::read(&path).unwrap();
            assert!(refusal(folder.path()).contains(cause));
            assert_eq!(std::fs::read(&path).unwrap(), before);
        }
    }
}
