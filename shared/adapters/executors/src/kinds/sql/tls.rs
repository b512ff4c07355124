//! TLS for database connections: the modes, the trusted roots, and the remedies for failures.

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, server::ParsedCertificate,
};
use std::fmt::Display;
use std::sync::{Arc, LazyLock};

const RDS_ROOTS: &[u8] = include_bytes!("rds-roots.pem");

/// The system's roots and Amazon RDS's, without any that rustls cannot parse.
static DEFAULT_ROOTS: LazyLock<Vec<CertificateDer<'static>>> = LazyLock::new(|| {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.extend(CertificateDer::pem_slice_iter(RDS_ROOTS).flatten());
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    roots
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString)]
pub enum TlsMode {
    #[strum(serialize = "disable", serialize = "disabled")]
    Disable,
    /// Encrypts if the server can, without verification.
    #[strum(serialize = "allow", serialize = "prefer", serialize = "preferred")]
    Prefer,
    /// Encrypts, without verification.
    #[strum(serialize = "require", serialize = "required")]
    Require,
    /// Verifies the certificate's chain, but not its host name.
    #[strum(serialize = "verify-ca")]
    VerifyCa,
    #[default]
    #[strum(serialize = "verify-full", serialize = "verify-identity")]
    VerifyFull,
}

impl TlsMode {
    /// Accepts PostgreSQL's names and MySQL's.
    pub fn parse(text: &str) -> Result<Self> {
        let mode = text.to_ascii_lowercase().replace('_', "-").parse().ok();
        mode.context("`sslmode` must be `verify-full`, `verify-ca`, `require`, `prefer` or `disable`")
    }

    pub fn verifies_chain(self) -> bool {
        matches!(self, Self::VerifyCa | Self::VerifyFull)
    }
}

/// Each certificate or key is a file's path, or PEM text.
#[derive(Default)]
pub struct TlsOptions {
    pub mode: TlsMode,
    /// Replaces the default roots.
    pub roots: Option<String>,
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
}

fn read_pem(parameter: &str, value: &str) -> Result<Vec<u8>> {
    if value.trim_start().starts_with("-----BEGIN") {
        return Ok(value.into());
    }
    std::fs::read(value).with_context(|| format!("cannot read `{value}`, the file in `{parameter}`"))
}

fn parse_certificates(parameter: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = certificates.with_context(|| format!("`{parameter}` is not valid PEM"))?;
    ensure!(!certificates.is_empty(), "`{parameter}` holds no PEM certificate");
    Ok(certificates)
}

impl TlsOptions {
    pub fn load_roots(&self) -> Result<Vec<CertificateDer<'static>>> {
        match &self.roots {
            Some(roots) => parse_certificates("sslrootcert", &read_pem("sslrootcert", roots)?),
            None => Ok(DEFAULT_ROOTS.clone()),
        }
    }

    /// Returns the client's certificate chain and its key, as PEM.
    pub fn load_client_identity(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        match (&self.client_certificate, &self.client_key) {
            (Some(chain), Some(key)) => Ok(Some((read_pem("sslcert", chain)?, read_pem("sslkey", key)?))),
            (None, None) => Ok(None),
            _ => bail!("`sslcert` and `sslkey` must be given together"),
        }
    }

    pub fn build_client_config(&self) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds in seconds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let algorithms = builder.crypto_provider().signature_verification_algorithms;
        let mut roots = RootCertStore::empty();
        if self.mode.verifies_chain() {
            roots.add_parsable_certificates(self.load_roots()?);
        }
        let builder = match self.mode {
            TlsMode::VerifyFull => builder.with_root_certificates(roots),
            mode => {
                let verifier = AnyNameVerifier { roots: mode.verifies_chain().then_some(roots), algorithms };
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
        };
        let Some((chain, key)) = self.load_client_identity()? else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(&key).context("`sslkey` holds no PEM private key")?;
        Ok(builder.with_client_auth_cert(parse_certificates("sslcert", &chain)?, key)?)
    }
}

pub fn explain_missing_tls() -> anyhow::Error {
    anyhow!(
        "the server does not offer TLS, which a host other than loopback needs by default; enable TLS on the \
         server, or add `sslmode=disable` to the URL in `connection` to send the password and data unencrypted"
    )
}

pub fn explain_handshake_error(cause: impl Display) -> anyhow::Error {
    anyhow!(
        "the TLS handshake failed ({cause}); in the URL in `connection`, use the host name in the server's \
         certificate and add `sslrootcert=FILE` to trust its CA, or add `sslmode=require` to encrypt without \
         verification, or `sslmode=disable` for no TLS"
    )
}

/// Accepts a certificate for any host name. It checks the chain only if it has `roots`.
#[derive(Debug)]
struct AnyNameVerifier {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyNameVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rds_root_is_trusted_by_default() {
        let trusted = TlsOptions::default().load_roots().unwrap();
        let rds_roots = parse_certificates("rds", RDS_ROOTS).unwrap();
        assert!(rds_roots.iter().all(|root| trusted.contains(root)));
        for region in ["us-east-1", "eu-west-1", "ap-southeast-7"] {
            let subject = format!("Amazon RDS {region} Root CA RSA2048 G1");
            let has_subject =
                |root: &CertificateDer| memchr::memmem::find(root, subject.as_bytes()).is_some();
            assert!(trusted.iter().any(has_subject), "{subject}");
        }
    }
}
