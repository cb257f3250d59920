//! Tests through the real programs. They share one binary, since each takes seconds to link.

mod harness;
mod sacct;
