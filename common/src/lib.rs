//! What joulebook's exporter and updater share.

pub mod energy;
pub mod hostlist;
pub mod logging;
pub mod manager;
pub mod page;
pub mod series;
pub mod source;
pub mod testing;
