//! A regular expression for a whole name, in any letter case.

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// `None` for a plain name, which most are. Every command loads the configuration.
    regex: Option<Regex>,
}

impl Pattern {
    pub fn fits(&self, name: &str) -> bool {
        match &self.regex {
            Some(regex) => regex.is_match(name),
            None => name.eq_ignore_ascii_case(&self.text),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Ok(Self { text, regex: None });
        }
        // `lab_*` is valid, and would quietly miss `lab_one`.
        let is_wildcard = |(at, _)| {
            let before: &str = &text[..at];
            !before.ends_with(['.', ')', ']', '\\']) && before.chars().nth_back(1) != Some('\\')
        };
        if text.match_indices('*').any(is_wildcard) {
            return Err("this is a regular expression: write `.*` for any text");
        }
        // Alone too, so that no bracket of its own can undo the anchors.
        let build = |source: &str| {
            RegexBuilder::new(source).case_insensitive(true).size_limit(MAX_COMPILED_BYTES).build()
        };
        match build(&text).and_then(|_| build(&format!("^(?:{text})$"))) {
            Ok(regex) => Ok(Self { text, regex: Some(regex) }),
            Err(_) => Err("expected a name, or a regular expression such as `contract_.*`"),
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
