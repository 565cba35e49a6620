//! Kerberos and DIGEST-MD5 authentication, set up from JAAS files.
