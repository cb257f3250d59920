//! What the web client's and the web server's TLS have in common.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::ensure;
use rustls::SupportedProtocolVersion;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};

use crate::secret::Secret;
use crate::yaml::{self, Section};

const VERSIONS: [(&str, u8); 4] = [("TLS10", 10), ("TLS11", 11), ("TLS12", 12), ("TLS13", 13)];

/// What `min_version` and `max_version` allow.
#[derive(Clone, Debug)]
pub(crate) struct Versions(RangeInclusive<u8>);

impl Default for Versions {
    fn default() -> Self {
        Self(12..=13)
    }
}

impl Versions {
    pub fn read(section: &mut Section) -> yaml::Result<Self> {
        let mut version = |key| section.node(key).map(|node| node.choice(&VERSIONS)).transpose();
        let (min, max) = Self::default().0.into_inner();
        let versions =
            Self(version("min_version")?.unwrap_or(min)..=version("max_version")?.unwrap_or(max));
        if versions.offered().is_empty() {
            return Err(
                section.error("`min_version` and `max_version` allow neither TLS12 nor TLS13")
            );
        }
        Ok(versions)
    }

    /// Those of them that rustls has.
    pub fn offered(&self) -> Vec<&'static SupportedProtocolVersion> {
        let known = [(13, &TLS13), (12, &TLS12)].into_iter();
        known.filter(|(number, _)| self.0.contains(number)).map(|(_, version)| version).collect()
    }

    pub fn allow_older_than_offered(&self) -> bool {
        *self.0.start() < 12
    }
}

/// The cryptography of every TLS connection.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is small and quick to build"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub(crate) fn parse_certificates(pem: &Secret) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.expose().as_bytes()).collect();
    // The parser's own errors quote lines, and a key may lie in the same file.
    let all = all.unwrap_or_default();
    ensure!(!all.is_empty(), "expected certificates in PEM form");
    Ok(all)
}
