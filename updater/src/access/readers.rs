//! Connections that read the database, away from the event loop and from the writer.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::{Connection, InterruptHandle};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::store::open_for_reading;

/// More reads wait for their turn, in order.
const AT_ONCE: usize = 8;
/// Enough for the upper levels of the tables. A long read meets most other pages once.
const CACHE_KIB: i32 = 2048;

/// Clones share their connections, which are opened as they are needed.
#[derive(Clone)]
pub struct Readers {
    folder: PathBuf,
    turns: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<Connection>>>,
}

/// Ends the statement of a read whose caller has gone.
struct Interrupter(InterruptHandle);

impl Drop for Interrupter {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

impl Readers {
    pub fn new(folder: &Path) -> Self {
        let turns = Arc::new(Semaphore::new(AT_ONCE));
        Self { folder: folder.to_owned(), turns, idle: Arc::default() }
    }

    /// Runs `work` on another thread. It must not wait for a client, since others wait for it.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.turns.clone().acquire_owned().await?;
        let (idle, folder) = (self.idle.lock().pop(), self.folder.clone());
        let db = match idle {
            Some(db) => db,
            None => spawn_blocking(move || open(&folder)).await??,
        };
        let interrupter = Interrupter(db.get_interrupt_handle());
        let read = move || {
            let outcome = work(&db);
            // The next write would make its pages useless anyway.
            _ = db.release_memory();
            (outcome, db, turn)
        };
        let (outcome, db, _turn) = spawn_blocking(read).await?;
        // With no statement running, this does nothing.
        drop(interrupter);
        self.idle.lock().push(db);
        outcome
    }
}

fn open(folder: &Path) -> Result<Connection> {
    let db = open_for_reading(folder)?;
    db.pragma_update(None, "cache_size", -CACHE_KIB)?;
    Ok(db)
}
