//! What a kilowatt-hour emits and costs in each slot, by each kind of provider. No I/O.
//! `config::Site` puts a site's together.

mod country;
mod dated;
mod embodied;
mod factor;
mod provider;
mod schedule;
mod series;
mod supply;

pub use country::Country;
pub use dated::Dated;
pub use embodied::{NodeType, NodeTypes};
pub use factor::{Factor, Kind, Status};
pub use provider::{Fixed, Provider, Published, Quote, Rate};
pub use schedule::{Period, Schedule};
pub use series::{BRIDGE, FOREVER, Grid, STAND_IN_FOR, Series, Standing, Value};
pub use supply::Supply;
