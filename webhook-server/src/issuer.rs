//! Creates and renews self-managed certificates, so that clients trust the server at all times.
//!
//! Each certificate is signed by a new CA, whose key is then discarded. A renewal has two steps.
//! First the next certificate is *staged*, and its CA is added to the bundle. The server switches
//! to that certificate only after clients have had time to load the new bundle.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, pem::parse_x509_pem};

use crate::certificate::key_pair;

/// How far in the past a certificate's validity starts, in case an API server's clock is behind.
const BACKDATING: Duration = Duration::from_secs(3600);
const PEM_END: &str = "-----END CERTIFICATE-----\n";

/// The certificates and keys that all replicas of a server share, in PEM format.
///
/// Start with the empty default, and let [`Issuer::advance`] fill and renew it.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Keyring {
    /// The CAs that clients must trust.
    pub ca_bundle: String,
    /// The certificate to serve, and its key.
    pub serving: (String, String),
    /// The next certificate and its key, while a renewal waits for clients to trust the new CA.
    pub staged: Option<(String, String)>,
}

/// Creates and renews the serving certificates for one Kubernetes Service.
pub struct Issuer {
    dns_name: String,
    lifetime: Duration,
}

impl Issuer {
    /// Creates an issuer of certificates for the DNS name `<service>.<namespace>.svc`, each valid
    /// for `lifetime`.
    pub fn new(service: &str, namespace: &str, lifetime: Duration) -> Self {
        Self { dns_name: format!("{service}.{namespace}.svc"), lifetime }
    }

    /// Returns the keyring's next state and the reason for the change, or `None` if no change is
    /// due.
    ///
    /// If the keyring has no usable certificate, it gets one immediately. If less than a third of
    /// the certificate's lifetime is left, the next certificate is staged. The staged certificate
    /// replaces the serving one when `is_trusted` is `true`, which means that clients have had time
    /// to load the keyring's current CA bundle.
    ///
    /// # Errors
    ///
    /// Fails if a key or certificate cannot be generated.
    pub fn advance(
        &self,
        keyring: &Keyring,
        is_trusted: bool,
        now: Timestamp,
    ) -> Result<Option<(Keyring, &'static str)>> {
        let mut next = keyring.clone();
        let time_left = |pair: &_| self.time_left(pair, &keyring.ca_bundle, now);
        let staged = next.staged.take().filter(|staged| time_left(staged).is_some());
        let reason = match (time_left(&keyring.serving), staged) {
            (left, Some(staged)) if is_trusted || left.is_none() => {
                next.serving = staged;
                "the renewed certificate is trusted"
            }
            (None, _) => {
                next.serving = self.issue(&mut next.ca_bundle, now)?;
                "there is no usable certificate"
            }
            (Some(left), None) if left < self.lifetime / 3 => {
                next.staged = Some(self.issue(&mut next.ca_bundle, now)?);
                "the certificate is due for renewal"
            }
            _ => return Ok(None),
        };
        Ok(Some((next, reason)))
    }

    /// Returns the time until the certificate expires. Returns `None` if it has expired, is
    /// invalid, is for another DNS name, or was not issued by a CA in the bundle.
    fn time_left(
        &self,
        (certificate, key): &(String, String),
        ca_bundle: &str,
        now: Timestamp,
    ) -> Option<Duration> {
        key_pair(certificate.as_bytes(), key.as_bytes()).ok()?;
        inspect(certificate, |leaf| {
            let names = &leaf.subject_alternative_name().ok()??.value.general_names;
            let has_signed =
                |ca| inspect(ca, |ca| Some(ca.subject() == leaf.issuer())) == Some(true);
            let is_usable = names.contains(&GeneralName::DNSName(&self.dns_name))
                && ca_bundle.split_inclusive(PEM_END).any(has_signed);
            time_to_expiry(leaf, now).filter(|_| is_usable)
        })
    }

    /// Creates a certificate and its key. Adds the new CA to the bundle, and removes expired CAs.
    fn issue(&self, ca_bundle: &mut String, now: Timestamp) -> Result<(String, String)> {
        let now_and_then =
            rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().unsigned_abs());
        let dated = |mut parameters: CertificateParams, name: String| {
            (parameters.not_before, parameters.not_after) =
                (now_and_then - BACKDATING, now_and_then + self.lifetime);
            parameters.distinguished_name.push(DnType::CommonName, name);
            parameters
        };
        let mut ca = dated(
            CertificateParams::default(),
            format!("controller-manager CA {}", now.as_nanosecond()),
        );
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let mut leaf =
            dated(CertificateParams::new([self.dns_name.clone()])?, "controller-manager".into());
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;

        let unexpired = ca_bundle
            .split_inclusive(PEM_END)
            .filter(|known| inspect(known, |known| time_to_expiry(known, now)).is_some());
        *ca_bundle = unexpired.collect::<String>() + &ca.pem();
        Ok((leaf.signed_by(&key, &ca)?.pem(), key.serialize_pem()))
    }
}

fn inspect<T>(pem: &str, look: impl FnOnce(&X509Certificate<'_>) -> Option<T>) -> Option<T> {
    look(&parse_x509_pem(pem.as_bytes()).ok()?.1.parse_x509().ok()?)
}

fn time_to_expiry(certificate: &X509Certificate<'_>, now: Timestamp) -> Option<Duration> {
    let seconds = certificate.validity().not_after.timestamp().saturating_sub(now.as_second());
    (seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    fn advance(service: &str, keyring: &Keyring, is_trusted: bool, day: i64) -> Option<Keyring> {
        let issuer = Issuer::new(service, "ns", Duration::from_secs(90 * DAY as u64));
        let now = Timestamp::from_second((20_000 + day) * DAY).unwrap();
        issuer.advance(keyring, is_trusted, now).unwrap().map(|(next, _)| next)
    }

    fn ca_count(keyring: &Keyring) -> usize {
        keyring.ca_bundle.matches(PEM_END).count()
    }

    #[test]
    fn a_successor_is_served_only_once_it_is_trusted() {
        let first = advance("a", &Keyring::default(), false, 0).unwrap();
        assert!(advance("a", &first, true, 59).is_none());
        let staged = advance("a", &first, true, 61).unwrap();
        assert!(staged.serving == first.serving && staged.ca_bundle.starts_with(&first.ca_bundle));
        assert!(advance("a", &staged, false, 62).is_none());
        let renewed = advance("a", &staged, true, 62).unwrap();
        assert!(Some(&renewed.serving) == staged.staged.as_ref() && renewed.staged.is_none());
        assert_eq!(
            (ca_count(&renewed), ca_count(&advance("a", &renewed, true, 122).unwrap())),
            (2, 2)
        );
    }

    #[test]
    fn an_unusable_certificate_is_replaced_at_once() {
        let first = advance("a", &Keyring::default(), false, 0).unwrap();
        let keyless =
            Keyring { serving: (first.serving.0.clone(), String::new()), ..first.clone() };
        let untrusted = Keyring { ca_bundle: "junk".into(), ..first.clone() };
        for (service, keyring, day) in
            [("a", &first, 91), ("b", &first, 1), ("a", &keyless, 1), ("a", &untrusted, 1)]
        {
            let replaced = advance(service, keyring, false, day).unwrap();
            assert!(
                replaced.serving != first.serving
                    && advance(service, &replaced, true, day).is_none()
            );
        }
    }
}
