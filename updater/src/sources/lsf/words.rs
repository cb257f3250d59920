//! The fields of a line of `lsb.acct`: numbers, and text in quotes, within which a quote is doubled.

use std::borrow::Cow;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail};
use joulebook_common::hostlist::Hostlist;

use crate::sources::log::fields::{distinct_hosts, number};

pub struct Words<'a>(pub &'a str);

/// As it stands between its quotes.
#[derive(Clone, Copy)]
pub struct Text<'a>(pub &'a str);

impl<'a> Text<'a> {
    pub fn get(self) -> Cow<'a, str> {
        if self.0.contains('"') { self.0.replace("\"\"", "\"").into() } else { self.0.into() }
    }
}

impl<'a> Words<'a> {
    /// A field, and whether it is in quotes.
    #[inline]
    fn next(&mut self) -> Option<(&'a str, bool)> {
        let text = self.0.trim_ascii_start();
        let bytes = text.as_bytes();
        if *bytes.first()? != b'"' {
            let word;
            (word, self.0) =
                text.split_at(bytes.iter().position(|&byte| byte == b' ').unwrap_or(bytes.len()));
            return Some((word, false));
        }
        let mut end = 1;
        loop {
            // Most texts are empty.
            if bytes.get(end) != Some(&b'"') {
                end += memchr::memchr(b'"', bytes.get(end..)?)?;
            }
            if bytes.get(end + 1) != Some(&b'"') {
                self.0 = &text[end + 1..];
                return Some((&text[1..end], true));
            }
            end += 2;
        }
    }

    /// Reads so many entries such as `n1` and `16*n2`: their hosts, how many those are, and their slots.
    pub fn hosts(&mut self, entries: usize) -> Result<(Hostlist, u32, u32)> {
        let (mut read, mut slots) = (0, 0_u32);
        let (hosts, count) = distinct_hosts((0..entries).map_while(|_| {
            let (entry, _) = self.next()?;
            let (count, host) = entry.split_once('*').unwrap_or(("1", entry));
            (read, slots) = (read + 1, slots.saturating_add(count.parse().unwrap_or(1)));
            Some(host)
        }));
        if read < entries { Err(cut_short("execHosts")) } else { Ok((hosts, count, slots)) }
    }

    pub fn is_at_text(&self) -> bool {
        self.0.trim_ascii_start().starts_with('"')
    }

    pub fn text(&mut self, name: &str) -> Result<Text<'a>> {
        match self.field(name)? {
            (text, true) => Ok(Text(text)),
            (word, false) => bail!("{name} is {word:.40}, which is not in quotes"),
        }
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> Result<T> {
        number(name, self.field(name)?.0)
    }

    pub fn skip(&mut self, count: usize, name: &str) -> Result<()> {
        if (0..count).all(|_| self.next().is_some()) { Ok(()) } else { Err(cut_short(name)) }
    }

    /// Skips a count, and so many entries of `width` fields.
    pub fn skip_list(&mut self, width: usize, name: &str) -> Result<()> {
        let count: usize = self.number(name)?;
        self.skip(count.saturating_mul(width), name)
    }

    fn field(&mut self, name: &str) -> Result<(&'a str, bool)> {
        self.next().ok_or_else(|| cut_short(name))
    }
}

#[cold]
fn cut_short(name: &str) -> Error {
    anyhow!("it is cut short at {name}")
}
