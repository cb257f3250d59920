//! Keeps a cloud's users and projects apart from deleted ones of the same name.
//!
//! Rights, totals and statements go by name. So a name stays with the id that was first booked
//! under it, and a later id is booked as `NAME~ID`.

use std::collections::HashMap;

use anyhow::Result;

use super::{Known, Run};

/// What stands between a name and the id of a later holder.
pub const MARK: char = '~';
const SHORT_ID_LETTERS: usize = 8;
/// Stands for the id of one that was deleted before it could be asked for.
const UNKNOWN_ID: &str = "gone";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    User,
    Project,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub kind: Kind,
    /// In the books.
    pub name: String,
    pub id: String,
}

/// Gives out names during one read.
pub struct Holders<'a> {
    known: &'a dyn Known,
    /// The names that pass to their next holder, with their past.
    inherited: &'a [String],
    /// By the manager's name, oldest first.
    by_name: HashMap<(Kind, String), Vec<Holder>>,
    unstored: Vec<Holder>,
}

impl<'a> Holders<'a> {
    pub fn new(known: &'a dyn Known, inherited: &'a [String]) -> Self {
        Self { known, inherited, by_name: HashMap::new(), unstored: Vec::new() }
    }

    /// The name in the books of `id`, whom its manager calls `name`.
    pub fn name(&mut self, kind: Kind, name: &str, id: &str) -> Result<String> {
        if self.is_inherited(name) {
            return Ok(name.to_owned());
        }
        let all = self.all(kind, name)?;
        if let Some(own) = all.iter().find(|holder| holder.id == id) {
            return Ok(own.name.clone());
        }
        let is_free = |name: &String| all.iter().all(|holder| holder.name != *name);
        let short = [name.to_owned(), format!("{name}{MARK}{id:.SHORT_ID_LETTERS$}")];
        let name = short.into_iter().find(is_free).unwrap_or_else(|| format!("{name}{MARK}{id}"));
        let holder = Holder { kind, name: name.clone(), id: id.to_owned() };
        all.push(holder.clone());
        self.unstored.push(holder);
        Ok(name)
    }

    /// Likewise for the last that was called `name` and has been deleted. `present` has it now.
    pub fn former_name(&mut self, kind: Kind, name: &str, present: Option<&str>) -> Result<String> {
        let last = self.all(kind, name)?.iter().rfind(|holder| Some(&*holder.id) != present);
        let id = last.map_or(UNKNOWN_ID, |holder| &holder.id).to_owned();
        self.name(kind, name, &id)
    }

    /// Where ids cannot be asked for: the name of its last known holder.
    pub fn last_name(&mut self, kind: Kind, name: &str) -> Result<String> {
        let is_inherited = self.is_inherited(name);
        let last = self.all(kind, name)?.last().filter(|_| !is_inherited);
        Ok(last.map_or(name, |holder| &holder.name).to_owned())
    }

    /// All that are stored.
    pub fn stored(&self, kind: Kind) -> Result<Vec<Holder>> {
        self.known.all_holders(kind)
    }

    pub fn has_unstored(&self) -> bool {
        !self.unstored.is_empty()
    }

    /// Every run goes through this, so that no name is stored before its holder.
    pub fn attach_to(&mut self, run: Run) -> Run {
        Run { holders: std::mem::take(&mut self.unstored), ..run }
    }

    fn is_inherited(&self, name: &str) -> bool {
        self.inherited.iter().any(|inherited| inherited == name)
    }

    fn all(&mut self, kind: Kind, name: &str) -> Result<&mut Vec<Holder>> {
        let key = (kind, name.to_owned());
        if !self.by_name.contains_key(&key) {
            self.by_name.insert(key.clone(), self.known.holders(kind, name)?);
        }
        Ok(self.by_name.entry(key).or_default())
    }
}
