//! What joulebook's exporter and updater share.

pub mod energy;
pub mod logging;
pub mod manager;
pub mod page;
pub mod series;
pub mod source;
pub mod testing;
