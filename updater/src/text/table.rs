//! A table for the terminal, written as its rows come.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::format::harmless;
use super::paint::{Palette, Tint};

/// Rows that are held back to find the columns' widths.
const ROWS_AT_ONCE: usize = 2000;

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

pub struct Table<W> {
    out: W,
    palette: Palette,
    columns: Vec<(Align, usize)>,
    /// Until the first rows are written.
    header: Option<Vec<(String, Tint)>>,
    rows: Vec<Vec<(String, Tint)>>,
    /// The columns that are left out if the whole table is known to have one value in them.
    optional: Vec<usize>,
}

impl<W: Write> Table<W> {
    pub fn new(out: W, columns: &[(&str, Align)]) -> Self {
        Self {
            out,
            palette: Palette::default(),
            columns: columns.iter().map(|&(_, align)| (align, 0)).collect(),
            header: Some(
                columns.iter().map(|(title, _)| (harmless(title), Tint::Strong)).collect(),
            ),
            rows: Vec::new(),
            optional: Vec::new(),
        }
    }

    pub fn painted(self, palette: Palette) -> Self {
        Self { palette, ..self }
    }

    pub fn without_header(self) -> Self {
        Self { header: None, ..self }
    }

    pub fn hiding_if_uniform(self, optional: Vec<usize>) -> Self {
        Self { optional, ..self }
    }

    /// Cells can hold any text.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        self.tinted_row(cells.into_iter().map(|cell| (cell, Tint::Plain)))
    }

    pub fn tinted_row(
        &mut self,
        cells: impl IntoIterator<Item = (impl AsRef<str>, Tint)>,
    ) -> io::Result<()> {
        self.rows
            .push(cells.into_iter().map(|(cell, tint)| (harmless(cell.as_ref()), tint)).collect());
        if self.rows.len() < ROWS_AT_ONCE {
            return Ok(());
        }
        self.optional.clear();
        self.write_rows()
    }

    pub fn finish(mut self) -> io::Result<()> {
        let rows = &self.rows;
        self.optional.retain(|&at| rows.windows(2).all(|pair| pair[0][at] == pair[1][at]));
        self.write_rows()
    }

    fn write_rows(&mut self) -> io::Result<()> {
        self.rows.splice(..0, self.header.take());
        for row in &self.rows {
            for ((_, width), (cell, _)) in self.columns.iter_mut().zip(row) {
                *width = width_of(cell).max(*width);
            }
        }
        let mut line = String::new();
        for row in self.rows.drain(..) {
            line.clear();
            let cells = self.columns.iter().zip(&row).enumerate();
            for (_, (&(align, width), (cell, tint))) in
                cells.filter(|it| !self.optional.contains(&it.0))
            {
                let padding = width - width_of(cell);
                let before = if matches!(align, Align::Right) { padding } else { 0 };
                line.extend(std::iter::repeat_n(' ', before));
                line.push_str(&self.palette.paint(*tint, cell));
                line.extend(std::iter::repeat_n(' ', padding - before + 2));
            }
            writeln!(self.out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Of a text without control codes.
fn width_of(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}
