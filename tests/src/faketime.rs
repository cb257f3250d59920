//! Gives a program a wall clock of our choosing, through libfaketime.

use std::path::PathBuf;
use std::process::Command;

use joulebook::accounting::timestamp;

use crate::cannot_run;
use crate::cluster::Millis;

/// `None`, after [`cannot_run`], where it is not installed.
pub fn library() -> Option<PathBuf> {
    let path = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let library = Some(PathBuf::from(path)).filter(|library| library.exists());
    if library.is_none() {
        cannot_run("libfaketime is not installed");
    }
    library
}

/// Lets libfaketime's variables set the program's wall clock, and no other.
pub fn preload(command: &mut Command) -> &mut Command {
    command.env("LD_PRELOAD", library().expect("the test has checked for libfaketime"));
    command.envs(["FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_DISABLE_SHM"].map(|name| (name, "1")))
}

/// The program's wall clock stands still, at the whole second that holds `time`.
pub fn stop_at(command: &mut Command, time: Millis) -> &mut Command {
    let time = timestamp(time).strftime("%F %T").to_string();
    preload(command).env("TZ", "UTC").env("FAKETIME", time)
}
