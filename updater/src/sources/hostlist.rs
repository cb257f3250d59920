//! A run's nodes, kept as compactly as the scheduler wrote them.

/// Node names with commas between them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hostlist(String);

impl Hostlist {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0.split(',').filter(|name| !name.is_empty()).map(str::to_owned)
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
