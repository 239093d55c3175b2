use anyhow::{Context, Result, ensure};
use http::Uri;

/// Parses the base URL of a service. If the text has no scheme, HTTPS is assumed.
pub fn parse_endpoint(text: &str) -> Result<Uri> {
    let text = text.trim().trim_end_matches('/');
    // This check comes first and does not quote the text, which may contain a password.
    ensure!(!text.contains('@'), "the endpoint must not hold credentials");
    let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
            && url.query().is_none()
    };
    url.parse().ok().filter(is_usable).context("the endpoint is not a valid HTTP or HTTPS URL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_default_to_https_and_never_carry_a_password() {
        let parsed = |text| {
            parse_endpoint(text).map(|url| url.to_string()).map_err(|error| error.to_string())
        };
        assert_eq!(parsed("ufm.example.com:8443/").unwrap(), "https://ufm.example.com:8443/");
        assert_eq!(parsed("http://127.0.0.1/v1").unwrap(), "http://127.0.0.1/v1");
        assert_eq!(
            parsed("https://admin:hunter2@ufm").unwrap_err(),
            "the endpoint must not hold credentials"
        );
        for text in ["", "ftp://ufm", "a b", "https://ufm?x=1"] {
            assert!(parsed(text).is_err(), "{text}");
        }
    }
}
