//! Splits `sacct --parsable` output, which escapes nothing, into rows.
//!
//! Users' text can hold any character, newlines too, but not a delimiter that was drawn for this
//! call alone. So a row ends with the line that completes its count of delimiters.

use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, Read};

use anyhow::{Result, anyhow, ensure};

/// Slurm's database keeps at most 64 KiB of each text.
const MAX_ROW_BYTES: usize = 4 << 20;

pub fn unguessable_delimiter() -> String {
    // The standard library keys this hash from the kernel's random numbers.
    format!("<{:016x}>", RandomState::new().hash_one(()))
}

/// Calls `each` with every row of `N` fields, and with an error for any other text.
pub fn read<const N: usize>(
    input: &mut dyn BufRead,
    delimiter: &str,
    mut each: impl FnMut(Result<[&str; N]>) -> Result<()>,
) -> Result<()> {
    let finder = memchr::memmem::Finder::new(delimiter);
    let mut line = Vec::new();
    let mut row = String::new();
    // Where each field of `row` ends.
    let mut ends = Vec::with_capacity(N);
    loop {
        line.clear();
        if input.take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            ensure!(row.is_empty(), "sacct's output ends in the middle of a row");
            return Ok(());
        }
        // The strict check is far faster.
        let line =
            str::from_utf8(&line).map_or_else(|_| String::from_utf8_lossy(&line), Into::into);
        let line_start = row.len();
        let earlier = ends.len();
        ends.extend(finder.find_iter(line.as_bytes()).map(|at| line_start + at));
        row.push_str(&line);
        ensure!(row.len() < MAX_ROW_BYTES, "sacct gave a row of {MAX_ROW_BYTES} bytes or more");
        if ends.len() > N && earlier > 0 {
            each(Err(anyhow!("a row has only {earlier} of {N} fields")))?;
            row.drain(..line_start);
            ends = ends[earlier..].iter().map(|end| end - line_start).collect();
        }
        match ends.len() {
            0 if row.trim().is_empty() => {}
            0 => each(Err(anyhow!("a line is no row: {:.80}", row.trim())))?,
            count if count < N => continue,
            count if count > N => each(Err(anyhow!("a row has {count} fields, not {N}")))?,
            _ => each(Ok(std::array::from_fn(|index| {
                let start = index.checked_sub(1).map_or(0, |last| ends[last] + delimiter.len());
                &row[start..ends[index]]
            })))?,
        }
        row.clear();
        ends.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `None` stands for text that was rejected.
    fn rows(mut output: &[u8], delimiter: &str) -> Result<Vec<Option<[String; 3]>>> {
        let mut rows = Vec::new();
        read(&mut output, delimiter, |row: Result<[&str; 3]>| {
            rows.push(row.ok().map(|fields| fields.map(str::to_owned)));
            Ok(())
        })?;
        Ok(rows)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_text_shifts_a_field_or_forges_a_row(
            texts in prop::collection::vec(prop::array::uniform2("[a|<>0\n\r\x1f é]{0,12}"), 0..5)
        ) {
            let delimiter = unguessable_delimiter();
            let given: Vec<_> = texts.into_iter().map(|[a, b]| ["7".to_owned(), a, b]).collect();
            let output: String =
                given.iter().map(|row| row.join(&delimiter) + &delimiter + "\n").collect();
            let expected: Vec<_> = given.into_iter().map(Some).collect();
            prop_assert_eq!(rows(output.as_bytes(), &delimiter).unwrap(), expected);
        }
    }

    #[test]
    fn noise_and_broken_rows_cost_no_good_row() {
        let good = |fields: [&str; 3]| Some(fields.map(str::to_owned));
        assert_eq!(
            rows(b"Welcome\n\n1#a#\n2#b#\xff#\n3#c#d#e#\n4###\n", "#").unwrap(),
            [None, None, good(["2", "b", "\u{fffd}"]), None, good(["4", "", ""])]
        );
    }

    #[test]
    fn output_that_is_cut_short_is_an_error() {
        assert!(rows(b"1#a#b#\n2#a", "#").is_err());
    }

    #[test]
    fn each_call_has_its_own_delimiter() {
        assert_ne!(unguessable_delimiter(), unguessable_delimiter());
    }
}
