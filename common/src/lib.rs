//! What joulebook's exporter and updater share.

pub mod duration;
pub mod energy;
pub mod hostlist;
pub mod logging;
pub mod manager;
pub mod page;
pub mod secret;
pub mod series;
pub mod source;
pub mod testing;
pub mod web_client;
pub mod yaml;
