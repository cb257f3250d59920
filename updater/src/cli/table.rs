//! A table for the terminal, written as its rows come.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::format::harmless;

/// Rows that are held back to find the columns' widths.
const ROWS_AT_ONCE: usize = 2000;

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

pub struct Table<W> {
    out: W,
    columns: Vec<(Align, usize)>,
    rows: Vec<Vec<String>>,
}

impl<W: Write> Table<W> {
    pub fn new(out: W, columns: &[(&str, Align)]) -> Self {
        let header = columns.iter().map(|(title, _)| (*title).to_owned()).collect();
        Self {
            out,
            columns: columns.iter().map(|&(_, align)| (align, 0)).collect(),
            rows: vec![header],
        }
    }

    /// Cells can hold any text.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        self.rows.push(cells.into_iter().map(|cell| harmless(cell.as_ref())).collect());
        if self.rows.len() < ROWS_AT_ONCE { Ok(()) } else { self.write_rows() }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write_rows()
    }

    fn write_rows(&mut self) -> io::Result<()> {
        for row in &self.rows {
            for ((_, width), cell) in self.columns.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        for row in self.rows.drain(..) {
            let mut line = String::new();
            for (&(align, width), cell) in self.columns.iter().zip(&row) {
                let padding = " ".repeat(width - cell.width());
                line.extend(match align {
                    Align::Left => [cell, &padding, "  "],
                    Align::Right => [&padding, cell, "  "],
                });
            }
            writeln!(self.out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
