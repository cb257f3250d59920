//! `tls_server_config`.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::version::TLS12;
use rustls::{CipherSuite, NamedGroup, ServerConfig, SupportedProtocolVersion};
use tracing::warn;

use super::client_certificates::ClientCertificates;
use super::reload::Texts;
use crate::secret::Secret;
use crate::tls::{Versions, crypto_provider, parse_certificates};
use crate::yaml::{Node, Result, Section};

/// Go's names, each with the suite if rustls has it.
const SUITES: [(&str, Option<CipherSuite>); 17] = {
    use CipherSuite::*;
    [
        ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", Some(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256)),
        ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", Some(TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384)),
        ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", Some(TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256)),
        ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", Some(TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384)),
        (
            "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
            Some(TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
        ),
        (
            "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
            Some(TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
        ),
        ("TLS_AES_128_GCM_SHA256", Some(TLS13_AES_128_GCM_SHA256)),
        ("TLS_AES_256_GCM_SHA384", Some(TLS13_AES_256_GCM_SHA384)),
        ("TLS_CHACHA20_POLY1305_SHA256", Some(TLS13_CHACHA20_POLY1305_SHA256)),
        ("TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA", None),
        ("TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA", None),
        ("TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA", None),
        ("TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA", None),
        ("TLS_RSA_WITH_AES_128_CBC_SHA", None),
        ("TLS_RSA_WITH_AES_256_CBC_SHA", None),
        ("TLS_RSA_WITH_AES_128_GCM_SHA256", None),
        ("TLS_RSA_WITH_AES_256_GCM_SHA384", None),
    ]
};

const CURVES: [(&str, Option<NamedGroup>); 4] = [
    ("X25519", Some(NamedGroup::X25519)),
    ("CurveP256", Some(NamedGroup::secp256r1)),
    ("CurveP384", Some(NamedGroup::secp384r1)),
    ("CurveP521", None),
];

pub(super) struct Tls {
    pub config: ServerConfig,
    /// Whether every client must show a certificate from the configured authority.
    pub verifies_clients: bool,
    /// Whether a certificate, if one is shown, must be from that authority.
    pub verifies_certificates: bool,
}

pub(super) fn read(section: &mut Section, texts: &mut Texts) -> Result<Tls> {
    let (chain, key) = (Pem::read(section, "cert", texts)?, Pem::read(section, "key", texts)?);
    let authority = Pem::read(section, "client_ca", texts)?;
    let mut provider = Arc::unwrap_or_clone(crypto_provider());
    let clients = ClientCertificates::read(section, authority, &provider)?;
    let versions = Versions::read(section)?;
    if versions.allow_older_than_offered() {
        warn!("tls_server_config.min_version: nothing older than TLS12 is offered");
    }
    let versions = versions.offered();
    restrict(&mut provider, section, &versions)?;
    let own_order = section.get("prefer_server_cipher_suites")?.unwrap_or(true);
    section.refuse_unknown()?;
    let (Some(chain), Some(key)) = (chain, key) else {
        return Err(section.error("TLS needs both `cert_file` and `key_file`"));
    };

    let builder = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions)
        .map_err(|error| section.error(error))?;
    let verifies_clients = clients.as_ref().is_some_and(ClientCertificates::verifies_all);
    let verifies_certificates = clients.as_ref().is_some_and(ClientCertificates::verifies_any);
    let builder = match clients {
        Some(clients) => builder.with_client_cert_verifier(Arc::new(clients)),
        None => builder.with_no_client_auth(),
    };
    let private = PrivateKeyDer::from_pem_slice(key.text.expose().as_bytes())
        .map_err(|_| key.node.error("expected a private key in PEM form, with no passphrase"))?;
    let mut config = builder.with_single_cert(chain.certificates()?, private).map_err(|error| {
        key.node.error(format!("cannot be used with this certificate: {error}"))
    })?;
    config.ignore_client_order = own_order;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // Scrapers keep their connections, so sessions would only take memory.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(Tls { config, verifies_clients, verifies_certificates })
}

/// PEM text, and the key that gave it.
pub(super) struct Pem<'a> {
    pub node: &'a Node,
    text: Secret,
}

impl<'a> Pem<'a> {
    /// Reads `key` or `key_file`.
    fn read(section: &mut Section<'a>, key: &str, texts: &mut Texts) -> Result<Option<Self>> {
        match (section.node(key), section.node(&format!("{key}_file"))) {
            (Some(node), Some(_)) => {
                Err(node.error(format!("give `{key}` or `{key}_file`, not both")))
            }
            (Some(node), None) => Ok(Some(Self { node, text: node.to()? })),
            (None, Some(node)) => match texts.read(&node.path()?) {
                Ok(text) => Ok(Some(Self { node, text })),
                Err(error) => Err(node.error(format!("{error:#}"))),
            },
            (None, None) => Ok(None),
        }
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        parse_certificates(&self.text).map_err(|error| self.node.error(error))
    }
}

/// Keeps the listed suites and curves, in their order. As in Go, TLS 1.3 keeps all its suites.
fn restrict(
    provider: &mut CryptoProvider,
    section: &mut Section,
    versions: &[&SupportedProtocolVersion],
) -> Result<()> {
    if let Some((list, wanted)) = listed(section, "cipher_suites", &SUITES)? {
        let (modern, older): (Vec<_>, Vec<_>) =
            provider.cipher_suites.iter().copied().partition(|suite| suite.tls13().is_some());
        let older: Vec<_> =
            wanted.iter().filter_map(|&id| older.iter().find(|it| it.suite() == id)).collect();
        if older.is_empty() && versions.contains(&&TLS12) {
            return Err(list.error(
                "none is available for TLS12: list an ECDHE suite with GCM or CHACHA20, or set \
                 `min_version: TLS13`",
            ));
        }
        provider.cipher_suites = modern.into_iter().chain(older.into_iter().copied()).collect();
    }
    if let Some((list, wanted)) = listed(section, "curve_preferences", &CURVES)? {
        let find = |&id| provider.kx_groups.iter().copied().find(|group| group.name() == id);
        provider.kx_groups = wanted.iter().filter_map(find).collect();
        if provider.kx_groups.is_empty() {
            return Err(list.error("none is available: list X25519, CurveP256 or CurveP384"));
        }
    }
    Ok(())
}

/// A list says what is allowed, so offering only a part of it still honours it.
fn listed<'a, T: Copy>(
    section: &mut Section<'a>,
    key: &str,
    choices: &[(&str, Option<T>)],
) -> Result<Option<(&'a Node, Vec<T>)>> {
    let Some(list) = section.node(key).filter(|list| !list.items().is_empty()) else {
        return Ok(None);
    };
    let mut available = Vec::new();
    for item in list.items() {
        match item.choice(choices)? {
            Some(choice) => available.push(choice),
            None => warn!("{}", item.error("is not available, and is not offered")),
        }
    }
    Ok(Some((list, available)))
}
