//! Checks a peer's certificate: it leads to a trusted authority, or is itself in the trust store.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

use crate::SetupError;
use crate::stores::Chain;

#[derive(Debug)]
pub(crate) struct Trust {
    certificates: Chain,
    /// Those of them that may vouch for others.
    roots: Arc<RootCertStore>,
    /// The issuers of what is trusted. Java shows a certificate only if its issuer is named.
    issuers: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(certificates: Chain, provider: &CryptoProvider) -> Result<Self, SetupError> {
        let (mut roots, mut issuers) = (RootCertStore::empty(), Vec::new());
        for certificate in &certificates {
            let Ok((_, parsed)) = parse_x509_certificate(certificate) else { continue };
            // Version 1 has no way to say that it is an authority's. rustls would take any for one.
            let is_old_root =
                parsed.version() == X509Version::V1 && parsed.subject() == parsed.issuer();
            let is_root = (parsed.is_ca() || is_old_root) && roots.add(certificate.clone()).is_ok();
            let issuer = if is_root { parsed.subject() } else { parsed.issuer() };
            issuers.push(issuer.as_raw().to_vec().into());
        }
        if issuers.is_empty() {
            return Err(SetupError("no certificate in the trust store can be parsed".into()));
        }
        let algorithms = provider.signature_verification_algorithms;
        Ok(Self { certificates, roots: Arc::new(roots), issuers, algorithms })
    }

    /// Whether this very certificate is trusted. An error if it is, but is not valid now.
    fn pins(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> Result<bool, Error> {
        if !self.certificates.contains(certificate) {
            return Ok(false);
        }
        let (_, parsed) =
            parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let (validity, now) = (parsed.validity(), now.as_secs() as i64);
        if now < validity.not_before.timestamp() {
            Err(CertificateError::NotValidYet.into())
        } else if now > validity.not_after.timestamp() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(true)
        }
    }
}

/// The methods that both verifiers' traits ask for.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            signer: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, signer, signature, &self.trust.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            signer: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature(message, signer, signature, &self.trust.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
pub(crate) struct ServerVerifier {
    pub trust: Trust,
    pub checks_host: bool,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let Trust { roots, algorithms, .. } = &self.trust;
        if !self.trust.pins(certificate, now)? {
            let algorithms = algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_host {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

#[derive(Debug)]
pub(crate) struct ClientVerifier {
    trust: Trust,
    /// `None` if the store has no authority.
    by_authority: Option<Arc<dyn ClientCertVerifier>>,
    required: bool,
}

impl ClientVerifier {
    pub fn new(trust: Trust, provider: Arc<CryptoProvider>, required: bool) -> Self {
        let builder = WebPkiClientVerifier::builder_with_provider(trust.roots.clone(), provider);
        Self { trust, by_authority: builder.build().ok(), required }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust.issuers
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.pins(certificate, now)? {
            return Ok(ClientCertVerified::assertion());
        }
        let by_authority = self.by_authority.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        by_authority.verify_client_cert(certificate, intermediates, now)
    }

    verify_signatures!();
}
