//! The job database: one SQLite file, with one updater.

pub mod backup;
pub mod cursors;
pub mod custom;
pub mod enhanced;
pub mod enhancer_queue;
pub mod enhancer_versions;
pub mod expired;
pub mod factors;
pub mod grid;
pub mod held;
pub mod imported;
mod joins;
pub mod known_runs;
pub mod ledgers;
pub mod members;
pub mod node_slots;
pub mod node_types;
mod open;
mod private;
pub mod recomputes;
pub mod rollups;
pub mod running_sums;
pub mod runs;
pub mod sampled;
pub mod sampled_nodes;
pub mod series;
pub mod spans;
pub mod statements;
pub mod tariffs;
pub mod tasks;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row, Transaction, TransactionBehavior};

pub use open::{FILE_NAME, exists, open_for_reading};

/// The database, open for writing. Threads take turns; no other updater can open it.
pub struct Store {
    /// This lock is fair, so a chore that writes batch after batch keeps no update out.
    connection: Mutex<Connection>,
    path: PathBuf,
    _lock: Option<open::Lock>,
}

impl Store {
    /// Creates the folder and the database where they are missing.
    pub fn open(folder: &Path) -> Result<Self> {
        let (connection, lock) = open::open_for_writing(folder)?;
        Ok(Self {
            connection: Mutex::new(connection),
            path: folder.join(FILE_NAME),
            _lock: Some(lock),
        })
    }

    /// Takes turns with the updater, if one runs. Keep transactions short.
    pub fn open_beside_updater(folder: &Path) -> Result<Self> {
        let connection = Mutex::new(open::open_beside_updater(folder)?);
        Ok(Self { connection, path: folder.join(FILE_NAME), _lock: None })
    }

    /// Makes each later transaction outlast a power cut, as what cannot be read again must.
    pub fn make_durable(&self) -> Result<()> {
        Ok(self.connection.lock().pragma_update(None, "synchronous", "FULL")?)
    }

    /// Frees the cached pages, which the system has too.
    pub fn rest(&self) -> Result<()> {
        Ok(self.connection.lock().release_memory()?)
    }

    /// Stores all that `work` writes, or none of it. Keep slow calls out of it.
    pub fn write<T>(&self, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        self.transact(work, |db| db.commit())
    }

    /// Like [`Self::write`], but stores nothing.
    pub fn rehearse<T>(&self, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        self.transact(work, |db| db.rollback())
    }

    fn transact<T>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T>,
        end: fn(Transaction) -> rusqlite::Result<()>,
    ) -> Result<T> {
        let mut connection = self.connection.lock();
        let attempt = || {
            let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut writer = Writer { db, names: HashMap::default() };
            let outcome = work(&mut writer)?;
            end(writer.db)?;
            anyhow::Ok(outcome)
        };
        attempt().map_err(open::failure("write", &self.path))
    }

    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        work(&self.connection.lock()).map_err(open::failure("read", &self.path))
    }
}

impl Drop for Store {
    /// Leaves all in the main file, unless a reader is in the way. The log is as safe a place.
    fn drop(&mut self) {
        let connection = self.connection.lock();
        _ = connection.busy_timeout(Duration::from_secs(1));
        _ = connection.pragma_update(None, "wal_checkpoint", "TRUNCATE");
    }
}

/// One transaction.
pub struct Writer<'a> {
    db: Transaction<'a>,
    /// It ends with the transaction, so it never holds an id that was rolled back.
    names: HashMap<String, i64, foldhash::fast::RandomState>,
}

impl Writer<'_> {
    /// For reading what is about to be changed.
    pub fn connection(&self) -> &Connection {
        &self.db
    }

    /// The id of `text` in the table `names`.
    fn name(&mut self, text: &str) -> Result<i64> {
        if text.is_empty() {
            return Ok(0);
        }
        if let Some(&id) = self.names.get(text) {
            return Ok(id);
        }
        let id = self.stored_name(text)?;
        self.names.insert(text.to_owned(), id);
        Ok(id)
    }

    pub(crate) fn stored_name(&self, text: &str) -> Result<i64> {
        match self.db.first("SELECT id FROM names WHERE text = ?", [text], |row| row.get(0))? {
            Some(id) => Ok(id),
            None => self.insert("INSERT INTO names (text) VALUES (?)", [text]),
        }
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.db.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// Returns the new row's id.
    fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        Ok(self.db.prepare_cached(sql)?.insert(params)?)
    }
}

/// Queries through the connection's cache of statements.
pub(crate) trait Select {
    fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>>;

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>>;

    fn each(
        &self,
        sql: &str,
        params: impl Params,
        take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()>;
}

impl Select for Connection {
    fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }
}

/// A value that is stored as a blob, in postcard's format.
pub(crate) struct Packed<T>(pub T);

impl<T: serde::Serialize> ToSql for Packed<T> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let bytes = postcard::to_stdvec(&self.0);
        bytes.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(assign)
    }
}

impl<T: serde::de::DeserializeOwned> FromSql for Packed<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let value = postcard::from_bytes(value.as_blob()?);
        value.map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}
