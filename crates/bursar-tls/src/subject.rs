/// The first OU in the subject of a DER certificate.
pub fn organizational_unit(certificate: &[u8]) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let unit = parsed.subject().iter_organizational_unit().next()?;
    unit.as_str().ok().map(str::to_owned)
}
