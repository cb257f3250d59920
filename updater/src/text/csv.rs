//! CSV in which a spreadsheet finds nothing to run.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;

/// Puts an apostrophe before a text that a spreadsheet would run as a formula.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}

/// Texts are always quoted, so that a spreadsheet that splits at semicolons finds no cell within.
pub fn quoted(text: &str) -> String {
    let mut out = Vec::with_capacity(text.len() + 2);
    write_quoted(text, &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

pub fn write_quoted(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    for part in spreadsheet_text(text).as_bytes().split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(part);
        out.extend(part.ends_with(b"\"").then_some(b'"'));
    }
    out.push(b'"');
}

pub fn write_record(cells: &[impl AsRef<str>], out: &mut Vec<u8>) -> Result<()> {
    for (index, cell) in cells.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(cell.as_ref().as_bytes());
    }
    Ok(out.write_all(b"\r\n")?)
}
