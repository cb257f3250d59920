//! Operators' own queries, which run beside the books.

mod field;
pub mod template;

pub use field::{Field, Figure};
pub use template::{Intervals, Template};
