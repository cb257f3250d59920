//! Writes the ledger and the latest readings as metric families.

pub mod books;
pub mod compute_unit;
pub mod system;
