//! Follows a file of lines from where the last read stopped.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::record::MAX_LINE_BYTES;

const FINGERPRINT_BYTES: u64 = 1024;
/// About half a million runs. No user's file, however large, holds up the others for long.
const MAX_BYTES_A_READ: u64 = 256 << 20;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Position {
    offset: u64,
    lines: u64,
    /// Of the bytes before `offset`. It tells a file that was cut or replaced, and has grown again.
    fingerprint: u64,
}

/// Gives each new whole line with its number, and an error in place of one that is too long.
pub fn read(
    mut file: &File,
    last: Position,
    mut each: impl FnMut(u64, Result<&[u8]>) -> Result<()>,
) -> Result<Position> {
    let is_same_file = fingerprint(file, last.offset) == Some(last.fingerprint);
    let Position { mut offset, mut lines, .. } =
        if is_same_file { last } else { Position::default() };
    file.seek(SeekFrom::Start(offset))?;
    // What is written from now on is left for the next read, so that this one ends.
    let unread = file.metadata()?.len().saturating_sub(offset).min(MAX_BYTES_A_READ);
    let mut reader = BufReader::new(file.take(unread));
    let mut line = Vec::new();
    loop {
        line.clear();
        let mut length = (&mut reader).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            each(lines + 1, Ok(&line))?;
        } else if length == MAX_LINE_BYTES {
            length += reader.skip_until(b'\n')?;
            each(lines + 1, Err(anyhow!("the line is over {MAX_LINE_BYTES} bytes long")))?;
        } else {
            let fingerprint = fingerprint(file, offset).unwrap_or_default();
            return Ok(Position { offset, lines, fingerprint });
        }
        offset += length as u64;
        lines += 1;
    }
}

/// FNV-1a, since cursors outlive any one version of the standard library's hash.
fn fingerprint(file: &File, end: u64) -> Option<u64> {
    let start = end.saturating_sub(FINGERPRINT_BYTES);
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start).ok()?;
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Some(bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix))
}
