//! What commands print with: rows in the shape that was asked for, messages, files and progress.

pub mod files;
pub mod per;
mod progress;
pub mod statements;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use serde_json::value::RawValue;

pub use self::progress::with_progress;
use crate::client::{Client, Notes, Query};
use crate::text::cell::{self, Cell, Heading};
use crate::text::escape;
use crate::text::format::harmless;
use crate::text::paint::Palette;
use crate::text::table::{Align, Table};

const HEADING: &str = "Output";
/// Enough for most rows.
const LINE_BYTES: usize = 512;

#[derive(clap::Args, Default)]
pub struct OutputFlags {
    /// Print an array of the API's objects
    #[arg(long, group = "shape", help_heading = HEADING)]
    pub json: bool,
    /// Print CSV, with unrounded figures in the unit that their column names
    #[arg(long, group = "shape", help_heading = HEADING)]
    pub csv: bool,
    /// Print a Markdown table
    #[arg(long, group = "shape", help_heading = HEADING)]
    markdown: bool,
    /// Print an HTML table
    #[arg(long, group = "shape", help_heading = HEADING)]
    html: bool,
    /// Print the figures of CSV with a | after each
    #[arg(long, short, group = "shape", help_heading = HEADING)]
    parsable: bool,
    /// The same, without the last | of a line
    #[arg(long, short = 'P', group = "shape", help_heading = HEADING)]
    parsable2: bool,
    /// What -p and -P put in place of |
    #[arg(long, value_name = "TEXT", help_heading = HEADING)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    delimiter: Option<String>,
    /// Leave out the header and the totals
    #[arg(long, short, help_heading = HEADING)]
    noheader: bool,
}

pub enum Sheet<W> {
    Table(Table<W>),
    Csv(W),
    Parsable { out: W, delimiter: String, is_closed: bool },
    Markdown(W),
    Html(W),
}

impl OutputFlags {
    pub fn csv() -> Self {
        Self { csv: true, ..Self::default() }
    }

    /// Whether figures come bare, so that a currency needs a column of its own.
    pub fn is_for_programs(&self) -> bool {
        self.json || self.csv || self.parsable || self.parsable2
    }

    /// Whether sentences may stand around the rows.
    pub fn has_remarks(&self) -> bool {
        !(self.is_for_programs() || self.markdown || self.html || self.noheader)
    }

    /// Not for JSON, whose rows are the API's.
    pub fn sheet<W: Write>(&self, mut out: W, headings: &[Heading]) -> io::Result<Sheet<W>> {
        let titles = || headings.iter().map(|heading| heading.title.as_str());
        if self.markdown {
            let rule = |it: &Heading| if matches!(it.align, Align::Left) { "---" } else { "--:" };
            writeln!(out, "| {} |", Vec::from_iter(titles().map(escape::markdown)).join(" | "))?;
            writeln!(out, "| {} |", Vec::from_iter(headings.iter().map(rule)).join(" | "))?;
            return Ok(Sheet::Markdown(out));
        }
        if self.html {
            let cell = |title| format!("<th scope=\"col\">{}</th>", escape::html(title));
            let header =
                format!("<thead><tr>{}</tr></thead>\n", String::from_iter(titles().map(cell)));
            writeln!(out, "<table>\n{}<tbody>", if self.noheader { "" } else { &header })?;
            return Ok(Sheet::Html(out));
        }
        if !self.is_for_programs() {
            let columns = Vec::from_iter(headings.iter().map(|it| (it.title.as_str(), it.align)));
            let table = Table::new(out, &columns).painted(Palette::of_stdout());
            // Without a header, nobody could tell which columns there are.
            return Ok(Sheet::Table(if self.noheader {
                table.without_header()
            } else {
                table.hiding_if_uniform(
                    (0..headings.len()).filter(|&at| headings[at].is_optional).collect(),
                )
            }));
        }
        let delimiter = self.delimiter.clone().unwrap_or("|".to_owned());
        let mut sheet = if self.csv {
            Sheet::Csv(out)
        } else {
            Sheet::Parsable { out, delimiter, is_closed: self.parsable }
        };
        if !self.noheader {
            sheet.row(&Vec::from_iter(headings.iter().map(|it| Cell::text(&it.key))))?;
        }
        Ok(sheet)
    }
}

impl<W: Write> Sheet<W> {
    pub fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        match self {
            Self::Table(table) => {
                table.tinted_row(cells.iter().map(|it| (it.for_people(), it.tint)))
            }
            Self::Csv(out) => {
                let mut line = Vec::with_capacity(LINE_BYTES);
                cell::write_csv(cells, &mut line);
                out.write_all(&line)
            }
            Self::Parsable { out, delimiter, is_closed } => {
                let mut line = Vec::with_capacity(LINE_BYTES);
                for (index, cell) in cells.iter().enumerate() {
                    line.extend_from_slice(if index == 0 { b"" } else { delimiter.as_bytes() });
                    cell.write_for_programs(&mut line, |text, line| {
                        line.extend_from_slice(escape::parsable(text, delimiter).as_bytes());
                    });
                }
                out.write_all(&line)?;
                writeln!(out, "{}", if *is_closed { delimiter.as_str() } else { "" })
            }
            Self::Markdown(out) => {
                let cells = cells.iter().map(|cell| escape::markdown(&cell.for_people()));
                writeln!(out, "| {} |", Vec::from_iter(cells).join(" | "))
            }
            Self::Html(out) => {
                let cell = |cell: &Cell| {
                    let align = if cell.is_figure() { " align=\"right\"" } else { "" };
                    format!("<td{align}>{}</td>", escape::html(&cell.for_people()))
                };
                writeln!(out, "<tr>{}</tr>", String::from_iter(cells.iter().map(cell)))
            }
        }
    }

    /// A row that the server wrote, without its line's end. It has no figures for people.
    pub fn row_of_csv(&mut self, row: &str) -> io::Result<()> {
        match self {
            Self::Csv(out) => write!(out, "{row}\r\n"),
            Self::Parsable { out, delimiter, is_closed } => {
                let line = Vec::from_iter(escape::parsable_cells(row, delimiter)).join(delimiter);
                writeln!(out, "{line}{}", if *is_closed { delimiter.as_str() } else { "" })
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Table(table) => table.finish(),
            Self::Html(mut out) => writeln!(out, "</tbody>\n</table>"),
            Self::Csv(_) | Self::Parsable { .. } | Self::Markdown(_) => Ok(()),
        }
    }
}

/// An array with an element on each line. Nothing is written before the first, or the end.
pub struct JsonArray<W> {
    out: W,
    is_open: bool,
}

impl<W: Write> JsonArray<W> {
    pub fn new(out: W) -> Self {
        Self { out, is_open: false }
    }

    pub fn push(&mut self, json: &str) -> io::Result<()> {
        let was_open = std::mem::replace(&mut self.is_open, true);
        self.out.write_all(if was_open { b",\n" } else { b"[\n" })?;
        self.out.write_all(escape::json(json).as_bytes())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(if self.is_open { b"\n]\n" } else { b"[\n]\n" })?;
        self.out.flush()
    }
}

pub fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(1 << 16, io::stdout().lock())
}

pub fn write_json<T: serde::Serialize>(
    out: impl Write,
    rows: impl IntoIterator<Item = T>,
) -> Result<()> {
    let mut array = JsonArray::new(out);
    for row in rows {
        array.push(&serde_json::to_string(&row)?)?;
    }
    Ok(array.finish()?)
}

/// Prints a route's rows as the API gives them.
pub fn relay_json(client: &Client, path: &str, query: Query) -> Result<()> {
    let mut array = JsonArray::new(stdout());
    let notes = client.each(path, query, |row: Box<RawValue>| Ok(array.push(row.get())?))?;
    array.finish()?;
    warn_of_gaps(&notes);
    Ok(())
}

/// What a reply says that its rows lack.
pub fn gaps(notes: &Notes) -> impl Iterator<Item = &'static str> {
    let all = [
        ("of_visible_runs", "These are only the runs that you may see one by one."),
        ("lacks_expired_runs", "Retention has deleted some of this period's runs."),
    ];
    all.into_iter().filter(|(note, _)| notes.contains_key(*note)).map(|(_, words)| words)
}

pub fn warn_of_gaps(notes: &Notes) {
    gaps(notes).for_each(|words| say(format_args!("warning: {words}")));
}

/// On standard error, where it spoils no program's input. A failure has nowhere to be reported.
pub fn say(words: impl Display) {
    let lines = Vec::from_iter(words.to_string().lines().map(harmless));
    _ = io::stderr().write_all(format!("joulebook: {}\n", lines.join("\n")).as_bytes());
}
