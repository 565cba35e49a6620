//! Says why TLS failed, in words that an operator can act on.

use std::io::{self, ErrorKind};

use rustls::{AlertDescription, CertificateError, Error};

/// `PermissionDenied` for what trying again would not cure. `peer` is "client" or "server".
pub(crate) fn failure(error: Error, peer: &str) -> io::Error {
    let cause = match &error {
        Error::InvalidCertificate(error) => format!("the {peer}'s certificate {}", flaw(error)),
        Error::NoCertificatesPresented => format!("the {peer} showed no certificate"),
        Error::PeerIncompatible(why) => {
            format!("the {peer} shares no TLS version or cipher suite with this end ({why:?})")
        }
        Error::AlertReceived(alert) if let Some(complaint) = complaint(*alert) => {
            format!("the {peer} {complaint}")
        }
        Error::InvalidMessage(_) => {
            let cause = format!("the {peer} sent bytes that are not TLS");
            return io::Error::new(ErrorKind::InvalidData, cause);
        }
        _ => return io::Error::new(ErrorKind::InvalidData, error),
    };
    io::Error::new(ErrorKind::PermissionDenied, cause)
}

/// Ends the sentence "The certificate ...".
pub(crate) fn flaw(error: &CertificateError) -> String {
    use CertificateError::*;
    let flaw = match error {
        Expired | ExpiredContext { .. } => "has expired",
        NotValidYet | NotValidYetContext { .. } => "is not valid yet; check the clocks",
        UnknownIssuer | BadSignature => "is not from a trusted authority",
        NotValidForNameContext { expected, presented } => {
            let (host, names) = (expected.to_str(), presented.join(", "));
            return format!(
                "is not for the host name {host}: its subject alternative names are [{names}]"
            );
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "is not meant for this use; its extended key usage lacks serverAuth or clientAuth"
        }
        // The variants' type is in a crate that rustls does not re-export.
        Other(other) => match &*format!("{:?}", other.0) {
            "UnsupportedCertVersion" => {
                "is X.509 version 1; issue it again with a subject alternative name"
            }
            "CaUsedAsEndEntity" => "is an authority's own, and is not in the trust store",
            name => return format!("is not acceptable ({name})"),
        },
        other => return format!("is not acceptable ({other})"),
    };
    flaw.to_owned()
}

fn complaint(alert: AlertDescription) -> Option<&'static str> {
    use AlertDescription::*;
    Some(match alert {
        CertificateRequired => "requires a client certificate",
        CertificateExpired => "says that this end's certificate has expired",
        UnknownCA | DecryptError => "does not trust the authority behind this end's certificate",
        BadCertificate
        | CertificateUnknown
        | UnsupportedCertificate
        | CertificateRevoked
        | AccessDenied => {
            "does not accept this end's certificate: it is missing, expired, untrusted or for \
             another host"
        }
        InternalError => {
            "gave no reason for ending the handshake, as Java does when it does not trust this \
             end's certificate"
        }
        HandshakeFailure | ProtocolVersion | InsufficientSecurity => {
            "ended the handshake: it wants a client certificate, or another TLS version or cipher"
        }
        _ => return None,
    })
}
