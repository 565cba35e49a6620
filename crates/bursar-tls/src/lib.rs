//! Keys, trust and certificates for both ends of a TLS connection.
