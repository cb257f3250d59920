//! Flags that several commands take, and the API's parameters that they become.

pub mod choice;
pub mod job;
pub mod period;
