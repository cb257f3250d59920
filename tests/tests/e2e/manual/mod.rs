//! The manual is true: its references, examples and links. `docs/testing.md` has the rules.

mod examples;
mod keys;
mod layers;
mod links;
mod pages;
mod pbs;
mod proxy;
mod readers;
mod references;
mod shell;
mod site;

/// Fails with all of `faults` at once.
#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}
