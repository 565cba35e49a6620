use bursar_transport::auth::{AuthError, BookieAuth, Exchange, Peer};

/// Admits clients by the role in their certificate, as BookKeeper's `BookieAuthZFactory` does.
///
/// The certificate's OU reads `0:role,role;1:cluster`, and its first role must be one of these.
#[derive(Clone, Debug)]
pub struct CertificateRoles(pub Vec<String>);

impl BookieAuth for CertificateRoles {
    fn plugin(&self) -> &str {
        "BookieAuthZFactory"
    }

    fn start(&self, client: &Peer) -> Result<Option<Box<dyn Exchange>>, AuthError> {
        let unit = client.certificates.first().and_then(|own| bursar_tls::organizational_unit(own));
        let reason = match unit.as_deref().and_then(first_role) {
            Some(role) if self.0.iter().any(|allowed| allowed == role) => return Ok(None),
            Some(role) => format!("the certificate's role {role:?} is not in authorizedRoles"),
            None => "the client has no certificate with a role in its OU, as in 0:role".to_owned(),
        };
        Err(AuthError::Refused(reason))
    }
}

/// Of several lists of roles, the last counts.
fn first_role(unit: &str) -> Option<&str> {
    let roles = unit.rsplit(';').find_map(|part| part.strip_prefix("0:"))?;
    roles.split(',').next().map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::first_role;

    #[test]
    fn only_the_first_role_of_the_last_list_counts() {
        assert_eq!(first_role("0:writer,admin;1:east"), Some("writer"));
        assert_eq!(first_role("1:east;0: writer "), Some("writer"));
        assert_eq!(first_role("0:admin;0:writer"), Some("writer"));
        assert_eq!(first_role("1:admin;10:admin"), None);
        assert_eq!(first_role("admin"), None);
    }
}
