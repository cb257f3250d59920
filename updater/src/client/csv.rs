//! Passes on a reply's rows of CSV as they are.

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Result, ensure};

use super::{Answer, Notes, broken};
use crate::text::csv::quoted;

/// CSV has no envelope, so its notes are headers that begin with this.
const NOTE: &str = "x-joulebook-";
const READ_AT_ONCE: usize = 1 << 16;

/// What follows the header.
pub struct CsvRows<'a> {
    body: BufReader<Box<dyn Read + 'a>>,
    notes: Notes,
}

impl<'a> CsvRows<'a> {
    pub(super) fn of(answer: Answer<'a>, columns: &[&str]) -> Result<Self> {
        let Answer { headers, body, .. } = answer.accepted()?;
        let notes = headers.iter().filter_map(|(name, value)| {
            let name = name.as_str().strip_prefix(NOTE)?.replace('-', "_");
            Some((name, value.to_str().ok()?.into()))
        });
        let expected = Vec::from_iter(columns.iter().map(|key| quoted(key))).join(",") + "\r\n";
        let (mut body, mut header) = (BufReader::with_capacity(READ_AT_ONCE, body), Vec::new());
        body.by_ref().take(expected.len() as u64).read_to_end(&mut header).map_err(broken)?;
        ensure!(
            header == expected.as_bytes(),
            "the server gives other columns than were asked for: it may be older than this command"
        );
        Ok(Self { body, notes: notes.collect() })
    }

    /// A failure to read must not pass for a closed pipe, so this is no `io::copy`.
    pub fn copy_to(mut self, out: &mut impl Write) -> Result<Notes> {
        loop {
            let bytes = self.body.fill_buf().map_err(broken)?;
            if bytes.is_empty() {
                return Ok(self.notes);
            }
            out.write_all(bytes)?;
            let length = bytes.len();
            self.body.consume(length);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    struct Cut;

    impl Read for Cut {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    }

    fn copy(body: impl Read) -> Result<Vec<u8>> {
        let answer = Answer { status: 200, headers: <_>::default(), body: Box::new(body) };
        let mut out = Vec::new();
        CsvRows::of(answer, &["a", "b"])?.copy_to(&mut out)?;
        Ok(out)
    }

    #[test]
    fn only_all_rows_of_the_right_columns_are_a_success() {
        let reply = &b"\"a\",\"b\"\r\n1,2\r\n"[..];
        assert_eq!(copy(reply).unwrap(), b"1,2\r\n");
        assert!(copy(&reply[4..]).unwrap_err().to_string().contains("other columns"));
        let cut = copy(reply.chain(Cut)).unwrap_err();
        assert!(cut.to_string().contains("broke off") && !cut.is::<io::Error>());
    }
}
