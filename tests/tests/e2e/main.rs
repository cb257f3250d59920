//! Tests through the real programs. They share one binary, since each takes seconds to link.

mod exporter;
mod gpu;
mod harness;
mod meters;
mod run;
mod sacct;
mod updater_books;
mod updater_cli;
mod updater_engines;
mod updater_faults;
