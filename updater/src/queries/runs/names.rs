//! The texts behind ids in the table `names`.

use std::rc::Rc;

use anyhow::{Context, Result};
use rusqlite::Connection;

use crate::rollups::Map;
use crate::store::Select;

const AT_ONCE: u32 = 16;

pub struct Names<'a> {
    db: &'a Connection,
    known: Map<u32, Rc<str>>,
}

impl<'a> Names<'a> {
    pub fn new(db: &'a Connection) -> Self {
        Self { db, known: <_>::default() }
    }

    pub fn get(&mut self, id: u32) -> Result<Rc<str>> {
        if let Some(known) = self.known.get(&id) {
            return Ok(known.clone());
        }
        // Who has asked for many will ask for more, and a neighbour costs a tenth of a query.
        let count = if self.known.len() < AT_ONCE as usize { 1 } else { AT_ONCE };
        let sql = "SELECT id, text FROM names WHERE id >= ?1 AND id < ?1 + ?2";
        self.db.each(sql, [id - id % count, count], |row| {
            self.known.insert(row.get(0)?, row.get_ref(1)?.as_str()?.into());
            Ok(())
        })?;
        self.known.get(&id).cloned().context("a name is gone")
    }
}
