//! `$NAME` and `${NAME}`, replaced in the text before it is parsed. `$$` is a dollar sign.

use std::path::Path;

pub(super) fn expand(text: &str, file: &Path, variable: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::with_capacity(text.len());
    for (index, mut rest) in text.split_inclusive('\n').enumerate() {
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            let Some((name, tail)) = split_name(after) else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            match variable(name) {
                Some(value) => expanded.push_str(&value),
                // The name is left out: it may be the end of a password with a `$` in it.
                None => tracing::warn!(
                    "{}, line {}: a variable is not set, and reads as empty",
                    file.display(),
                    index + 1
                ),
            }
            rest = tail;
        }
        expanded.push_str(rest);
    }
    expanded
}

/// A digit starts no name, so `$1` in a query's `label_replace` stays.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let braced = text.strip_prefix('{');
    let text = braced.unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    let (name, tail) = text.split_at(end);
    let tail = if braced.is_some() { tail.strip_prefix('}')? } else { tail };
    name.starts_with(|c: char| !c.is_ascii_digit()).then_some((name, tail))
}
