//! Chooses the proxy for a server, following the rules of Go's HTTP client.

use std::{env, net::IpAddr};

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// Returns the proxy that `HTTPS_PROXY` and `NO_PROXY` select for a server, if any.
///
/// `HTTPS_PROXY` applies even if the server uses plain HTTP.
pub fn from_environment(server: &Uri) -> Result<Option<Uri>> {
    from_variables(server, |name| env::var(name).ok())
}

/// Like [`from_environment`], but looks up each variable by calling `variable`.
pub fn from_variables(
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    let either = |names: [&str; 2]| {
        names.into_iter().filter_map(&variable).find(|value| !value.trim().is_empty())
    };
    let Some(proxy) = either(["HTTPS_PROXY", "https_proxy"]) else { return Ok(None) };
    if is_local(server) || is_exempt(server, &either(["NO_PROXY", "no_proxy"]).unwrap_or_default())
    {
        return Ok(None);
    }
    parse(&proxy).map(Some).context("HTTPS_PROXY")
}

/// Parses a proxy's address. Errors never quote the address, which may contain a password.
pub(super) fn parse(text: &str) -> Result<Uri> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
    let url = format!("http://{rest}").parse::<Uri>().ok();
    let authority = url.as_ref().and_then(Uri::authority).filter(|it| !it.host().is_empty());
    let authority = authority.context("the proxy's address is not a valid URL")?;
    let url = match scheme.to_ascii_lowercase().as_str() {
        scheme @ ("http" | "https") => format!("{scheme}://{authority}"),
        // With either scheme, Go lets the proxy resolve host names, which `socks5h` means here.
        "socks5" | "socks5h" if authority.port().is_some() => format!("socks5h://{authority}"),
        "socks5" | "socks5h" => format!("socks5h://{authority}:1080"),
        _ => anyhow::bail!("the proxy's scheme must be http, https or socks5"),
    };
    Ok(url.parse()?)
}

/// Returns `true` for loopback and instance metadata addresses, which are never proxied. The proxy
/// would reach its own loopback interface, or the credentials of its own cloud instance.
fn is_local(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
        Ok(IpAddr::V4(ip)) => ip.is_loopback() || ip.is_link_local(),
        Ok(IpAddr::V6(ip)) => ip.is_loopback() || ip.segments()[..2] == [0xfd00, 0xec2],
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

fn is_exempt(server: &Uri, list: &str) -> bool {
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
    // Translate the entries that Go accepts and hyper-util's matcher does not: `*.domain`,
    // `host:port`, and a `*` that also matches IP addresses.
    let hosts = list.split(',').map(|entry| match entry.trim() {
        "*" => "*,0.0.0.0/0,::/0",
        entry if entry.parse::<IpAddr>().is_ok() => entry,
        entry => entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['*', '[', ']']),
    });
    let hosts = hosts.collect::<Vec<_>>().join(",");
    Matcher::builder().all("http://proxy").no(hosts).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(server: &str, proxy: &str, exempt: &str) -> Result<Option<String>, String> {
        let variable = |name: &str| match name {
            "https_proxy" => Some(proxy.into()),
            "NO_PROXY" => Some(exempt.into()),
            _ => Some(String::new()),
        };
        let found = from_variables(&server.parse().unwrap(), variable);
        found.map(|url| url.map(|url| url.to_string())).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_proxy_is_read_as_go_reads_it() {
        for (given, expected) in [
            ("proxy.test:3128", "http://proxy.test:3128/"),
            (" me:secret@proxy.test/ ", "http://me:secret@proxy.test/"),
            ("HTTPS://[2001:db8::1]:8", "https://[2001:db8::1]:8/"),
            ("socks5://proxy.test", "socks5h://proxy.test:1080/"),
            ("socks5h://proxy.test:9", "socks5h://proxy.test:9/"),
        ] {
            assert_eq!(proxy_for("https://a.test", given, ""), Ok(Some(expected.into())));
        }
        assert_eq!(proxy_for("https://a.test", " ", ""), Ok(None));
        for (given, expected) in [
            ("http://me:hunter2@[", "HTTPS_PROXY: the proxy's address is not a valid URL"),
            ("ftp://me:hunter2@p", "HTTPS_PROXY: the proxy's scheme must be http, https or socks5"),
        ] {
            assert_eq!(proxy_for("https://a.test", given, ""), Err(expected.into()));
        }
    }

    #[test]
    fn local_and_exempt_servers_are_reached_directly() {
        for (server, exempt, is_direct) in [
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2", "", true),
            ("https://[::1]", "", true),
            ("http://169.254.0.1", "", true),
            ("http://[fd00:ec2::1]", "", true),
            ("https://a.b.test", "other,b.test,", true),
            ("https://a.b.test", ",, other ,", false),
            ("https://a.b.test", "*.B.test", true),
            ("https://ab.test", "b.test", false),
            ("https://a.test:6443", "a.test:6443", true),
            ("https://a.test:6443", "a.test:443", false),
            ("https://192.0.2.1", "*", true),
            ("https://192.0.2.1", "not/a/range, 192.0.2.0/24", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://[2001:db8::1:443]", "2001:db8::1:443", true),
        ] {
            let proxy = proxy_for(server, "proxy.test", exempt).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{server} {exempt}");
        }
    }
}
