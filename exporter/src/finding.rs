//! One line of `joulebook-exporter doctor`.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub subject: String,
    pub status: Status,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Found,
    /// Not on this node, which may be as it should be.
    Absent {
        cure: String,
    },
    /// On this node, or configured, and not usable.
    Broken {
        cure: String,
    },
}

impl Finding {
    pub fn found(subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { subject: subject.into(), status: Status::Found, detail: detail.into() }
    }

    pub fn absent(
        subject: impl Into<String>,
        detail: impl Into<String>,
        cure: impl Into<String>,
    ) -> Self {
        Self { status: Status::Absent { cure: cure.into() }, ..Self::found(subject, detail) }
    }

    pub fn broken(
        subject: impl Into<String>,
        detail: impl Into<String>,
        cure: impl Into<String>,
    ) -> Self {
        Self { status: Status::Broken { cure: cure.into() }, ..Self::found(subject, detail) }
    }
}
