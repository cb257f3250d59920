//! A new installation's files, and a look at how well a running one is guarded.

mod answers;
mod certificates;
pub mod exposure;
mod files;
mod machine;

pub use answers::{Answers, Given, Prompt};
pub use files::{EXPORTER_PORT, Installation, USUAL_FOLDER};
pub use machine::Machine;
