//! Writes the ledger and the latest readings as metric families.

pub mod books;
