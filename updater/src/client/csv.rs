//! A reply's rows of CSV, as the server wrote them.

use std::io::{BufRead, BufReader, Read};

use anyhow::Result;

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
    pub(super) fn of(answer: Answer<'a>, columns: &[&str]) -> Result<Option<Self>> {
        let Answer { headers, body, .. } = answer.accepted()?;
        let notes = headers.iter().filter_map(|(name, value)| {
            let name = name.as_str().strip_prefix(NOTE)?.replace('-', "_");
            Some((name, value.to_str().ok()?.into()))
        });
        let expected = Vec::from_iter(columns.iter().map(|key| quoted(key))).join(",") + "\r\n";
        let (mut body, mut header) = (BufReader::with_capacity(READ_AT_ONCE, body), Vec::new());
        body.by_ref().take(expected.len() as u64).read_to_end(&mut header).map_err(broken)?;
        Ok((header == expected.as_bytes()).then(|| Self { body, notes: notes.collect() }))
    }

    /// Gives each row without its line's end. No cell of these columns holds one.
    pub fn each(mut self, mut take: impl FnMut(&str) -> Result<()>) -> Result<Notes> {
        let mut line = String::new();
        while self.body.read_line(&mut line).map_err(broken)? > 0 {
            take(line.strip_suffix("\r\n").ok_or_else(|| broken("a row has no end"))?)?;
            line.clear();
        }
        Ok(self.notes)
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

    fn rows(body: impl Read) -> Result<Option<Vec<String>>> {
        let answer = Answer { status: 200, headers: <_>::default(), body: Box::new(body) };
        let Some(rows) = CsvRows::of(answer, &["a", "b"])? else { return Ok(None) };
        let mut all = Vec::new();
        rows.each(|row| {
            all.push(row.to_owned());
            Ok(())
        })?;
        Ok(Some(all))
    }

    #[test]
    fn only_all_rows_of_the_right_columns_are_a_success() {
        let reply = &b"\"a\",\"b\"\r\n1,2\r\n"[..];
        assert_eq!(rows(reply).unwrap().unwrap(), ["1,2"]);
        assert_eq!(rows(&reply[4..]).unwrap(), None);
        assert!(rows(&reply[..reply.len() - 2]).is_err());
        // A failure to read must not pass for a closed pipe.
        let cut = rows(reply.chain(Cut)).unwrap_err();
        assert!(cut.to_string().contains("broke off") && !cut.is::<io::Error>());
    }
}
