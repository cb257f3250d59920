//! Operators' own queries, which run beside the books. Nothing here does I/O.

mod field;
mod namesakes;
mod template;

pub use field::{Field, Figure};
pub use namesakes::{Confinement, LAST_SAMPLE, Life, Namesake};
pub use template::{Intervals, Template, Values};
