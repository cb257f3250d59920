//! A queue for each user, so that one who calls often or says nothing holds up nobody else.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Semaphore;

/// How many of a user's connections are served at once.
const TURNS: usize = 16;
/// A user has at most one in this many of the connections.
const SHARE_OF_A_USER: usize = 4;

pub(super) struct Queues {
    most: usize,
    /// By uid. Each connection holds its user's, and so is counted.
    turns: BTreeMap<u32, Arc<Semaphore>>,
}

impl Queues {
    /// For `most` connections in all.
    pub fn new(most: usize) -> Self {
        Self { most, turns: BTreeMap::new() }
    }

    /// The turns to wait for, which keep a place while they are held. `None` if there is no place.
    pub fn join(&mut self, uid: u32) -> Option<Arc<Semaphore>> {
        let connections = |turns: &Arc<Semaphore>| Arc::strong_count(turns) - 1;
        self.turns.retain(|_, turns| connections(turns) > 0);
        let all: usize = self.turns.values().map(connections).sum();
        let own = self.turns.entry(uid).or_insert_with(|| Arc::new(Semaphore::new(TURNS)));
        (all < self.most && connections(own) * SHARE_OF_A_USER < self.most).then(|| own.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_has_a_share_of_the_places_and_a_closed_connection_frees_its_own() {
        let mut queues = Queues::new(8);
        let mut held =
            [1, 2, 3, 4, 5].map(|uid| Vec::from_iter((0..9).map_while(|_| queues.join(uid))));
        assert_eq!(held.each_ref().map(Vec::len), [2, 2, 2, 2, 0]);
        held[0].clear();
        assert!(queues.join(2).is_none() && queues.join(5).is_some());
    }
}
