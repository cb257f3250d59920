//! `client_auth_type`, `client_ca_file` and `client_allowed_sans`.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use tracing::warn;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::tls::Pem;
use crate::yaml::{Result, Section};

#[derive(Clone, Copy)]
struct Policy {
    required: bool,
    verified: bool,
}

const POLICIES: [(&str, Option<Policy>); 6] = [
    ("NoClientCert", None),
    ("RequestClientCert", Some(Policy { required: false, verified: false })),
    ("RequireAnyClientCert", Some(Policy { required: true, verified: false })),
    ("RequireClientCert", Some(Policy { required: true, verified: false })),
    ("VerifyClientCertIfGiven", Some(Policy { required: false, verified: true })),
    ("RequireAndVerifyClientCert", Some(Policy { required: true, verified: true })),
];

#[derive(Debug)]
pub(super) struct ClientCertificates {
    required: bool,
    /// `None` takes a certificate whoever signed it.
    authorities: Option<Authorities>,
    allowed_names: Option<Vec<String>>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<dyn ClientCertVerifier>,
}

impl ClientCertificates {
    /// `None` if clients are not asked for a certificate.
    pub fn read(
        section: &mut Section,
        authority: Option<Pem>,
        provider: &CryptoProvider,
    ) -> Result<Option<Self>> {
        const CURE: &str = "needs `client_auth_type: RequireAndVerifyClientCert`";
        let (named, names) =
            (section.node("client_auth_type"), section.node("client_allowed_sans"));
        let policy = named.map(|node| node.choice(&POLICIES)).transpose()?.flatten();
        if let Some(names) = names {
            if !policy.is_some_and(|policy| policy.required) {
                return Err(names.error(CURE));
            }
            if names.items().is_empty() {
                return Err(names.error("is empty, which would admit nobody"));
            }
        }
        let (Some(named), Some(policy)) = (named, policy) else {
            return authority.map_or(Ok(None), |authority| Err(authority.node.error(CURE)));
        };
        let authorities = match (policy.verified, authority) {
            (true, Some(authority)) => Some(Authorities::new(&authority, provider)?),
            (true, None) => return Err(named.error("needs `client_ca_file`")),
            (false, _) => None,
        };
        if !(policy.required && policy.verified) {
            warn!("{}", named.error("keeps nobody out; RequireAndVerifyClientCert does"));
        }
        let allowed_names =
            names.map(|names| names.items().iter().map(|name| name.parse()).collect());
        Ok(Some(Self {
            required: policy.required,
            authorities,
            allowed_names: allowed_names.transpose()?,
            algorithms: provider.signature_verification_algorithms,
        }))
    }

    pub fn verifies_any(&self) -> bool {
        self.authorities.is_some()
    }

    pub fn verifies_all(&self) -> bool {
        self.required && self.verifies_any()
    }
}

impl Authorities {
    fn new(pem: &Pem, provider: &CryptoProvider) -> Result<Self> {
        let (certificates, mut roots) = (pem.certificates()?, RootCertStore::empty());
        roots.add_parsable_certificates(certificates.iter().cloned());
        let chains =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone().into());
        Ok(Self { certificates, chains: chains.build().map_err(|error| pem.node.error(error))? })
    }
}

impl ClientCertVerifier for ClientCertificates {
    fn client_auth_mandatory(&self) -> bool {
        self.required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.authorities.as_ref().map_or(&[], |own| own.chains.root_hint_subjects())
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Some(own) = &self.authorities {
            match own.chains.verify_client_cert(certificate, intermediates, now) {
                // A self-signed certificate that is marked as an authority, with valid dates.
                Err(Error::InvalidCertificate(CertificateError::Other(_)))
                    if own.certificates.contains(certificate) => {}
                verdict => _ = verdict?,
            }
        }
        if let Some(allowed) = &self.allowed_names
            && !alternative_names(certificate).iter().flatten().any(|name| is_in(allowed, name))
        {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn alternative_names(certificate: &[u8]) -> Option<Vec<GeneralName>> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let (_, names) = certificate.tbs_certificate().get_extension::<SubjectAltName>().ok()??;
    Some(names.0)
}

fn is_in(allowed: &[String], name: &GeneralName) -> bool {
    allowed.iter().any(|allowed| match name {
        GeneralName::DnsName(text)
        | GeneralName::Rfc822Name(text)
        | GeneralName::UniformResourceIdentifier(text) => text.as_str() == allowed,
        GeneralName::IpAddress(octets) => match allowed.parse() {
            Ok(IpAddr::V4(address)) => address.octets() == octets.as_bytes(),
            Ok(IpAddr::V6(address)) => address.octets() == octets.as_bytes(),
            Err(_) => false,
        },
        _ => false,
    })
}
