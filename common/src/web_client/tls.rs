//! `tls_config`.

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::config::Credential;
use crate::tls::{Versions, crypto_provider, parse_certificates};
use crate::yaml::{self, Section};

#[derive(Clone, Debug, Default)]
pub(super) struct TlsConfig {
    pub ca: Option<Credential>,
    /// Our certificate and its key.
    pub identity: Option<(Credential, Credential)>,
    pub server_name: Option<ServerName<'static>>,
    pub insecure_skip_verify: bool,
    versions: Versions,
}

impl TlsConfig {
    pub fn read(section: &mut Section) -> yaml::Result<Self> {
        let identity = match (Credential::read(section, "cert")?, Credential::read(section, "key")?)
        {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(section.error("`cert_file` and `key_file` go together")),
        };
        let server_name = section.node("server_name").map(|node| {
            ServerName::try_from(node.text()?.to_owned()).map_err(|error| node.error(error))
        });
        let versions = Versions::read(section)?;
        Ok(Self {
            ca: Credential::read(section, "ca")?,
            identity,
            server_name: server_name.transpose()?,
            insecure_skip_verify: section.get("insecure_skip_verify")?.unwrap_or(false),
            versions,
        })
    }

    /// For a server other than the configured one, which must not learn who we are.
    pub fn anonymous(&self) -> Self {
        Self { identity: None, server_name: None, ..self.clone() }
    }

    pub fn build(&self, http2: bool) -> anyhow::Result<ClientConfig> {
        let provider = crypto_provider();
        let own_authorities = self.ca.as_ref().map(certificates).transpose();
        let verifier = Verifier {
            provider: provider.clone(),
            own_authorities: own_authorities.context("tls_config.ca_file")?,
            chains: OnceLock::new(),
            server_name: self.server_name.clone(),
            accept_any: self.insecure_skip_verify,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions.offered())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.get()?.expose().as_bytes()).ok();
                let key = key.context("tls_config.key_file holds no private key in PEM form")?;
                builder
                    .with_client_auth_cert(
                        certificates(chain).context("tls_config.cert_file")?,
                        key,
                    )
                    .context("tls_config.cert_file and key_file")?
            }
        };
        config.alpn_protocols.extend(http2.then(|| b"h2".to_vec()));
        config.alpn_protocols.push(b"http/1.1".to_vec());
        Ok(config)
    }
}

fn certificates(pem: &Credential) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    parse_certificates(&pem.get()?)
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    /// `None` stands for the system's.
    own_authorities: Option<Vec<CertificateDer<'static>>>,
    /// Built at the first handshake, so that plain HTTP needs no system certificates.
    chains: OnceLock<Result<Arc<dyn ServerCertVerifier>, Error>>,
    server_name: Option<ServerName<'static>>,
    accept_any: bool,
}

impl Verifier {
    fn chains(&self) -> Result<Arc<dyn ServerCertVerifier>, Error> {
        let build = || -> Result<Arc<dyn ServerCertVerifier>, Error> {
            let provider = self.provider.clone();
            let Some(authorities) = &self.own_authorities else {
                return Ok(Arc::new(rustls_platform_verifier::Verifier::new(provider)?));
            };
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.iter().cloned());
            let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider);
            Ok(verifier.build().map_err(|error| Error::General(error.to_string()))?)
        };
        self.chains.get_or_init(build).clone()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.accept_any {
            return Ok(ServerCertVerified::assertion());
        }
        let name = self.server_name.as_ref().unwrap_or(host);
        match self.chains()?.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as an authority, which webpki
            // refuses in a server after it has checked the dates. This very one is trusted.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.own_authorities.iter().flatten().any(|own| own == certificate) =>
            {
                rustls::client::verify_server_name(&certificate.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // Old BMCs have certificates that webpki cannot even parse.
        if self.accept_any {
            return Ok(HandshakeSignatureValid::assertion());
        }
        self.chains()?.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.accept_any {
            return Ok(HandshakeSignatureValid::assertion());
        }
        self.chains()?.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
