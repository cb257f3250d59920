//! A run's nodes, kept as compactly as the scheduler wrote them.

/// Names past this many are left out. The largest clusters have about 160,000 nodes.
const MAX_NAMES: usize = 1 << 20;
/// Slurm's limit on the ranges in one name is lower.
const MAX_BRACKETS: usize = 8;

/// Names with commas between them, each of which may hold Slurm's ranges: `a,rack[1-2]n[01-03,7]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hostlist(String);

impl Hostlist {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Text that is not a valid range stands for itself.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let mut inside = false;
        let patterns = self.0.split(move |letter| {
            inside = letter == '[' || (inside && letter != ']');
            letter == ',' && !inside
        });
        patterns
            .filter(|pattern| !pattern.is_empty())
            .flat_map(|pattern| expand(String::new(), pattern, MAX_BRACKETS))
            .take(MAX_NAMES)
    }

    /// Compares short names, in any letter case.
    pub fn contains(&self, host: &str) -> bool {
        self.names().any(|name| short_name(&name).eq_ignore_ascii_case(short_name(host)))
    }
}

/// A host's name without its domain.
pub fn short_name(host: &str) -> &str {
    host.split_once('.').map_or(host, |(name, _)| name)
}

fn expand(done: String, pattern: &str, brackets: usize) -> Box<dyn Iterator<Item = String> + '_> {
    let parts = pattern.split_once('[').filter(|_| brackets > 0).and_then(|(prefix, rest)| {
        let (ranges, rest) = rest.split_once(']')?;
        Some((prefix, ranges.split(',').map(range).collect::<Option<Vec<_>>>()?, rest))
    });
    let Some((prefix, ranges, rest)) = parts else {
        return Box::new(std::iter::once(done + pattern));
    };
    let numbers =
        ranges.into_iter().flat_map(|(first, last, width)| (first..=last).map(move |n| (n, width)));
    Box::new(numbers.flat_map(move |(number, width)| {
        expand(format!("{done}{prefix}{number:0width$}"), rest, brackets - 1)
    }))
}

/// The first and last number of `08-11` or `7`, and how many digits they are padded to.
fn range(text: &str) -> Option<(u64, u64, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = (first.parse().ok()?, last.parse().ok()?, first.len());
    (range.0 <= range.1 && range.2 <= 20).then_some(range)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        Hostlist::new(text).names().collect()
    }

    #[test]
    fn expands_ranges_and_keeps_their_padding() {
        assert_eq!(names("a,n[08-10,7],b"), ["a", "n08", "n09", "n10", "n7", "b"]);
        assert_eq!(names("r[1-2]n[9-10]x"), ["r1n9x", "r1n10x", "r2n9x", "r2n10x"]);
        assert!(names("").is_empty());
    }

    #[test]
    fn text_that_is_no_range_stands_for_itself() {
        for text in ["n[3-1]", "n[a]", "n[1", "n[]"] {
            assert_eq!(names(text), [text]);
        }
    }

    #[test]
    fn a_huge_range_is_cut_off() {
        assert_eq!(Hostlist::new("[0-99999999999999]").names().count(), MAX_NAMES);
    }

    #[test]
    fn finds_a_host_by_its_short_name() {
        assert!(Hostlist::new("n[01-03]").contains("N02.example.org"));
        assert!(!Hostlist::new("n[01-03]").contains("n2"));
    }
}
