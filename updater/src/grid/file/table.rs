//! The cells of a CSV file, whatever separates them.

use anyhow::Result;

const DELIMITERS: [u8; 4] = [b',', b'|', b';', b'\t'];
/// The rows that the delimiter is chosen by.
const SAMPLE: usize = 200;

pub struct Table {
    pub delimiter: u8,
    text: String,
}

pub struct Row {
    pub line: u64,
    /// Trimmed, and without empty ones at the end.
    pub cells: Vec<String>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }
}

impl Table {
    /// Takes the delimiter by which most rows are data, and of equals the rarer one.
    pub fn parse(bytes: &[u8], is_data: impl Fn(&[String]) -> bool) -> Self {
        // The reader counts only line feeds, and counts the one of a CRLF late.
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        let score = |&delimiter: &u8| {
            rows(&text, delimiter).take(SAMPLE).flatten().filter(|row| is_data(&row.cells)).count()
        };
        let delimiter = DELIMITERS.into_iter().max_by_key(score).unwrap_or(b',');
        Self { delimiter, text }
    }

    /// Without the empty ones. They are read anew each time, for kept they take twenty times the file.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        rows(&self.text, self.delimiter)
    }
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Row>> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(delimiter).has_headers(false).flexible(true);
    let rows = reader.from_reader(text.as_bytes()).into_records().map(|record| {
        let record = record?;
        let mut cells: Vec<String> =
            record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        // A record's position is before the blank lines that precede it.
        let line = record.position().map_or(0, |position| {
            let rest = text.as_bytes().iter().skip(position.byte() as usize);
            position.line() + rest.take_while(|&&byte| byte == b'\n').count() as u64
        });
        Ok(Row { line, cells })
    });
    rows.filter(|row: &Result<Row>| !row.as_ref().is_ok_and(|row| row.cells.is_empty()))
}
