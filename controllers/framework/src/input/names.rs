//! Kubernetes' rules for names and labels.

fn is_word(text: &str, longest: usize, at_ends: fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= longest
        && bytes.first().is_some_and(at_ends)
        && bytes.last().is_some_and(at_ends)
        && bytes.iter().all(|byte| at_ends(byte) || inside.contains(byte))
}

fn is_lower_alphanumeric(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

/// Returns `true` if `text` is a DNS label, as the name of a namespace must be.
pub fn is_dns_label(text: &str) -> bool {
    is_word(text, 63, is_lower_alphanumeric, b"-")
}

/// Returns `true` if `text` is a DNS subdomain, as the name of a Node, a Secret or a custom
/// resource must be.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, 253, is_lower_alphanumeric, b"-"))
}

/// Returns `true` if `text` is a valid value for a label or a taint.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, 63, u8::is_ascii_alphanumeric, b"-_.")
}

/// Returns `true` if `text` is a valid key for a label or a taint.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) =
        text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Parses the value of a flag that names a namespace.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    let problem = "a namespace has up to 63 lower-case letters, digits and inner dashes";
    is_dns_label(text).then(|| text.to_owned()).ok_or(problem)
}

/// Parses the value of a flag that names an object.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    let problem = "a name has up to 253 lower-case letters, digits, inner dashes and dots";
    is_dns_subdomain(text).then(|| text.to_owned()).ok_or(problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_values_follow_the_api_servers_rules() {
        for key in ["a", "A_b.c-d", "example.com/Rack"] {
            assert!(is_label_key(key), "{key}");
        }
        for key in
            ["", "/a", "a/", "a/b/c", "Example.com/a", "a..b/c", "a b", "-a", &"a".repeat(64)]
        {
            assert!(!is_label_key(key), "{key}");
        }
        assert!(is_label_value("") && !is_label_value("a/b") && !is_label_value("é"));
    }
}
