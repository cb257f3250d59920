//! Colour, at a terminal and nowhere else.

use std::borrow::Cow;
use std::env;
use std::io::{self, IsTerminal};

/// Each is its code in ECMA-48.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tint {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Doubtful = 33,
    Accent = 36,
}

/// The default paints nothing.
#[derive(Clone, Copy, Default)]
pub struct Palette {
    is_on: bool,
}

impl Palette {
    pub fn of_stdout() -> Self {
        let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_none_or(|terminal| terminal == "dumb");
        Self { is_on: io::stdout().is_terminal() && !is_refused }
    }

    pub fn paint(self, tint: Tint, text: &str) -> Cow<'_, str> {
        if self.is_on && tint != Tint::Plain && !text.is_empty() {
            format!("\u{1b}[{}m{text}\u{1b}[0m", tint as u8).into()
        } else {
            text.into()
        }
    }
}

impl Tint {
    /// For the first word of any scheduler's state.
    pub fn of_state(state: &str) -> Self {
        match state.to_ascii_lowercase().as_str() {
            "completed" | "done" | "succeeded" => Self::Good,
            "running" | "active" => Self::Accent,
            "failed" | "node_fail" | "out_of_memory" | "exit" | "error" | "runaway" => Self::Bad,
            "timeout" | "deadline" | "preempted" | "requeued" | "suspended" => Self::Doubtful,
            _ => Self::Plain,
        }
    }
}
