//! PromQL as text: parsing it within limits, and writing names into it so that they stay names.

use std::fmt::Write;

/// The parser recurses as deep as a query is long.
const MAX_BYTES: usize = 16 << 10;
pub const MAX_OPERATORS: usize = 500;

pub fn parse(text: &str) -> Result<promql_parser::parser::Expr, String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_operator = |word: &&str| {
        ["and", "or", "unless", "atan2"].iter().any(|operator| operator.eq_ignore_ascii_case(word))
    };
    let operators =
        text.matches(|c| "([+-*/%^<>=".contains(c)).count() + words.filter(is_operator).count();
    if text.len() > MAX_BYTES || operators > MAX_OPERATORS {
        let kilobytes = MAX_BYTES >> 10;
        return Err(format!(
            "a query can have {kilobytes} KiB, and {MAX_OPERATORS} brackets and operators"
        ));
    }
    promql_parser::parser::parse(&without_raw_strings(text))
        .map_err(|error| format!("not valid PromQL: {error}"))
}

/// The parser takes a backslash between backticks for an escape, which it is not.
fn without_raw_strings(text: &str) -> String {
    let (mut plain, mut quote, mut rest) = (String::new(), None, text.chars());
    while let Some(next) = rest.next() {
        match (quote, next) {
            (None | Some('`'), '`') => plain.push('"'),
            (Some('`'), '\\' | '"' | '\n') => plain.extend(next.escape_default()),
            (Some(_), '\\') => plain.extend([next].into_iter().chain(rest.next())),
            _ => plain.push(next),
        }
        quote = quote_after(quote, next);
    }
    plain
}

/// The quote of the string that is open after the character `next`.
pub fn quote_after(quote: Option<char>, next: char) -> Option<char> {
    match quote {
        Some(quote) => (quote != next).then_some(quote),
        None => "\"'`".contains(next).then_some(next),
    }
}

/// A regular expression for exactly these texts. It holds no quote of any kind.
pub fn any_of(texts: &[impl AsRef<str>]) -> String {
    let mut pattern = String::new();
    for (index, text) in texts.iter().enumerate() {
        pattern.extend((index > 0).then_some('|'));
        for next in text.as_ref().chars() {
            match next {
                '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' | '-' | ':' => pattern.push(next),
                '.' | '[' | ']' => pattern.extend(['\\', next]),
                _ => _ = write!(pattern, r"\x{{{:x}}}", u32::from(next)),
            }
        }
    }
    pattern
}

/// Matches the series of these nodes, with or without a domain after their names.
pub fn hosts_matcher(hosts: &[String]) -> String {
    format!("hostname=~`{}`", hosts_pattern(hosts))
}

pub fn hosts_pattern(hosts: &[impl AsRef<str>]) -> String {
    format!(r"({})(\..*)?", any_of(hosts))
}
