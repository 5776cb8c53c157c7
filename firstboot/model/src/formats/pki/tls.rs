//! The TLS provider, and the diagnosis of failed handshakes.

use std::{error::Error, io, iter::successors};

use rustls::{CertificateError, crypto::CryptoProvider};

/// Returns the cryptography provider for all of kimg's TLS.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build")]
pub fn tls_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Returns the innermost cause of a failed request, which is the one that tells a user something.
pub fn failure_cause(error: &(dyn Error + 'static)) -> String {
    let innermost = successors(Some(error), |cause| (*cause).source()).last().unwrap_or(error);
    match innermost.downcast_ref::<io::Error>().map(io::Error::kind) {
        // rustls reports a server that has died as a missing `close_notify`, with a link to its manual.
        Some(io::ErrorKind::UnexpectedEof) => "the connection broke off".to_owned(),
        _ => innermost.to_string(),
    }
}

/// What was wrong with a server's certificate.
#[derive(Debug, PartialEq)]
pub enum TlsFault {
    ForeignCa,
    Other(String),
}

impl TlsFault {
    /// Searches the causes of a failed request for a certificate error.
    pub fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        // io::Error's own `source` skips the error that it wraps.
        let mut causes = successors(Some(error), |cause| match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as &dyn Error),
            None => (*cause).source(),
        });
        match causes.find_map(|cause| cause.downcast_ref())? {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
                Some(Self::ForeignCa)
            }
            // rustls's own message lists every name in the certificate, including the whole encoded grant.
            rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { expected, .. }) => {
                Some(Self::Other(format!("its certificate is not for {}", expected.to_str())))
            }
            rustls::Error::InvalidCertificate(fault) => Some(Self::Other(fault.to_string())),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("cannot send the request")]
    struct Failed(#[source] io::Error);

    #[test]
    fn a_failure_is_told_by_its_innermost_cause_and_a_dead_server_in_plain_words() {
        let cause = |kind| failure_cause(&Failed(io::Error::new(kind, "as the library puts it")));
        assert_eq!(cause(io::ErrorKind::ConnectionRefused), "as the library puts it");
        assert_eq!(cause(io::ErrorKind::UnexpectedEof), "the connection broke off");
    }
}
