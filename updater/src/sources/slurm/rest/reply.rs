//! Reads a reply of slurmrestd as a stream, so that memory holds one entry of its list at a time.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::sources::remote;

/// Slurm's database keeps at most 64 KiB of each text, and an account lists all its users.
const MAX_ENTRY_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;
/// `ESLURM_REST_EMPTY_RESULT`, which before v0.0.39 comes with every empty list.
const NOTHING_FOUND: i64 = 9003;

type Each<'a> = &'a mut dyn FnMut(Value) -> Result<()>;

#[derive(Deserialize)]
struct Fault {
    error_number: Option<i64>,
    error: Option<String>,
    description: Option<String>,
}

/// Calls `each` for every entry under `key`. Fails, perhaps after the last call, unless the reply is
/// whole: Slurm 22.05 reports even a bad token with the status 200 and an empty list.
pub fn read(body: impl Read, status: StatusCode, key: &str, each: Each) -> Result<()> {
    let entry_bytes = Cell::new(0);
    let text = Text {
        bytes: BufReader::with_capacity(BUFFER_BYTES, body),
        decoder: encoding_rs::UTF_8.new_decoder_with_bom_removal(),
        entry_bytes: &entry_bytes,
    };
    let (mut others, mut outcome) = (Map::new(), Ok(()));
    let text = BufReader::with_capacity(BUFFER_BYTES, text);
    let has_list = remote::stream_list(text, key, &mut others, |entry| {
        entry_bytes.set(0);
        outcome = serde_json::from_str(entry).map_err(Into::into).and_then(&mut *each);
        outcome.is_ok()
    });
    outcome?;
    let faults: Option<Vec<Fault>> =
        serde_json::from_value(others.remove("errors").unwrap_or_default())
            .context("its list of errors is not Slurm's")?;
    let (empty, faults): (Vec<_>, Vec<_>) =
        faults.into_iter().flatten().partition(|fault| fault.error_number == Some(NOTHING_FOUND));
    if let Some(Fault { error, description, .. }) = faults.into_iter().next() {
        let words: Vec<_> = [error, description].into_iter().flatten().collect();
        let hint =
            if words.concat().contains("authentication") { "; has the token expired?" } else { "" };
        bail!("it says {:?}{hint}", words.join(": "));
    }
    ensure!(status.is_success() || !empty.is_empty(), "it answers {status}");
    let has_list = has_list.context("its reply is cut short or is not Slurm's")?;
    ensure!(has_list || !empty.is_empty(), "its reply has no list of {key}");
    Ok(())
}

pub fn is_free_of_errors(body: impl Read) -> bool {
    let reply = serde_json::from_reader(BufReader::new(body.take(MAX_ENTRY_BYTES as u64)));
    reply.is_ok_and(|reply: Value| reply["errors"].as_array().is_some_and(Vec::is_empty))
}

/// The body as valid UTF-8, since Slurm passes on whatever bytes a user put in a comment.
struct Text<'a, R> {
    bytes: R,
    decoder: encoding_rs::Decoder,
    /// Since the last entry ended.
    entry_bytes: &'a Cell<usize>,
}

impl<R: BufRead> Read for Text<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.entry_bytes.get() > MAX_ENTRY_BYTES {
            return Err(io::Error::other(format!("an entry is over {MAX_ENTRY_BYTES} bytes long")));
        }
        loop {
            let bytes = self.bytes.fill_buf()?;
            let (_, taken, written, _) = self.decoder.decode_to_utf8(bytes, buffer, false);
            self.bytes.consume(taken);
            self.entry_bytes.update(|so_far| so_far + taken);
            if written > 0 || taken == 0 {
                return Ok(written);
            }
        }
    }
}
