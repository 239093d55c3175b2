//! Advice for errors where rustls rejects a certificate or key that Go accepts.

const KEY_TYPES: &str = "Only RSA keys of at least 2048 bits, P-256, P-384 and Ed25519 are \
                         supported, and P-521 is not";

/// Pairs of an error fragment and its advice. Errors are matched by text, because their types
/// differ between layers and most layers keep only the text.
const ADVICE: [(&str, &str); 5] = [
    (
        "UnsupportedCertVersion",
        "X.509 version 1 certificates are not supported. Reissue the certificate with an \
         extension, such as subjectAltName or extendedKeyUsage, which makes it version 3",
    ),
    (
        "CaUsedAsEndEntity",
        "The server's certificate is marked as a CA. Give the server a non-CA certificate",
    ),
    ("UnsupportedSignatureAlgorithm", KEY_TYPES),
    ("failed to parse private key", KEY_TYPES),
    (
        "HandshakeFailure",
        "The server may have a P-521 key or only old cipher suites, which are not supported",
    ),
];

/// Returns the text of an error, followed by advice if a limitation of rustls caused the error.
pub fn with_tls_advice(error: impl ToString) -> String {
    let text = error.to_string();
    match ADVICE.iter().find(|(symptom, _)| text.contains(symptom)) {
        Some((_, advice)) => format!("{text}. {advice}"),
        None => text,
    }
}
