//! How figures, names and rows are shown, in commands, pages, statements and advice alike.
//!
//! It knows nothing of runs or of the books, so every module may use it.

pub mod cell;
pub mod csv;
pub mod escape;
pub mod format;
pub mod paint;
pub mod table;
