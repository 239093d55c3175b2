use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A serving certificate for 127.0.0.1 and its own CA, in PEM.
#[derive(Clone)]
pub struct Certificate {
    /// The CA.
    pub ca: String,
    /// The certificate.
    pub certificate: String,
    /// Its key.
    pub key: String,
}

impl Certificate {
    /// Makes a new one.
    pub fn for_loopback() -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, format!("test CA {}", fastrand::u64(..)));
        let (ca, key) =
            (CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?, KeyPair::generate()?);
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &ca)?;
        Ok(Self { ca: ca.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
    }

    /// The CA as kubeconfigs and webhook configurations hold it.
    pub fn ca_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.ca)
    }
}
