//! Counts the records that a source could not read, and names them without flooding the log.

/// After this many, only every thousandth is named.
const ALL_NAMED: u64 = 20;

#[derive(Default)]
pub struct Rejects(u64);

impl Rejects {
    pub fn add(&mut self, place: &str, cause: &anyhow::Error) {
        self.0 += 1;
        if self.0 <= ALL_NAMED || self.0.is_multiple_of(1000) {
            let message = format!("{place}: {cause:#}").replace(char::is_control, " ");
            tracing::warn!("skipped a record ({} so far): {message}", self.0);
        }
    }

    pub fn count(&self) -> u64 {
        self.0
    }
}
