//! Finds the instance of a Node whose name is not exactly the instance's, such as `web-1` for
//! `web-1.example.com`.

use std::{collections::HashMap, net::IpAddr};

use crate::provider::Lookup;

/// Returns whether two names may refer to the same machine. A rule is only tried on names with the
/// same first DNS label.
pub(super) type Rule = fn(&str, &str) -> bool;

/// Returns the name up to its first dot. An IP address is returned whole.
pub(super) fn first_label(name: &str) -> &str {
    name.split_once('.').filter(|_| name.parse::<IpAddr>().is_err()).map_or(name, |parts| parts.0)
}

/// Returns whether the names are equal, or one is the other without its domain. Case is ignored.
pub(super) fn are_similar(one: &str, other: &str) -> bool {
    [(one, other), (first_label(one), other), (one, first_label(other))]
        .iter()
        .any(|(one, other)| one.eq_ignore_ascii_case(other))
}

/// Like [`are_similar`], but also matches an EC2 name such as `ip-10-0-0-1` under two different
/// domains, because a VPC may replace the domain.
pub(super) fn are_similar_on_aws(one: &str, other: &str) -> bool {
    are_similar(one, other) || (one.starts_with("ip-") && first_label(one) == first_label(other))
}

/// Returns up to two candidates with a similar name for each wanted name, in one pass over the
/// candidates. Two are enough to show that a match is ambiguous.
pub(super) fn find_similar<'w, 'c, T: Clone>(
    wanted: impl IntoIterator<Item = &'w str>,
    candidates: impl IntoIterator<Item = (&'c str, T)>,
    rule: Rule,
) -> HashMap<&'w str, Vec<(&'c str, T)>> {
    let (mut found, mut by_label) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for name in wanted {
        if found.insert(name, Vec::new()).is_none() {
            by_label.entry(first_label(name).to_ascii_lowercase()).or_default().push(name);
        }
    }
    for (name, candidate) in candidates.into_iter().take_while(|_| !by_label.is_empty()) {
        let near = by_label.get(&first_label(name).to_ascii_lowercase()).into_iter().flatten();
        for wanted in near.filter(|wanted| rule(wanted, name)) {
            if let Some(list) = found.get_mut(wanted).filter(|list| list.len() < 2) {
                list.push((name, candidate.clone()));
            }
        }
    }
    found
}

/// Returns the answer for the single candidate in `similar`. Returns [`Lookup::Unmatched`] if there
/// are several, and `None` if there is none.
pub(super) fn only<T>(similar: &[(&str, T)], describe: impl Fn(&T) -> Lookup) -> Option<Lookup> {
    match similar {
        [] => None,
        [(name, candidate)] => {
            let mut lookup = describe(candidate);
            if let Lookup::Running(instance) | Lookup::Stopped(instance) = &mut lookup {
                instance.similar_name = Some((*name).into());
            }
            Some(lookup)
        }
        [(one, _), (other, _), ..] => Some(Lookup::Unmatched(format!(
            "no instance has its exact name, and both {one} and {other} have a similar name. Set \
             the Node's spec.providerID to choose one"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provider::Instance;

    #[test]
    fn only_a_bare_name_or_an_ec2_name_matches_under_another_domain() {
        for (one, other, expected) in [
            ("web", "web.example.com", [true, true]),
            ("web.example.com", "Web", [true, true]),
            ("web.example.com", "WEB.example.com", [true, true]),
            ("web.a.com", "web.b.com", [false, false]),
            ("web", "web-1.example.com", [false, false]),
            ("10", "10.0.0.1", [false, false]),
            ("ip-10-0-0-1.corp", "ip-10-0-0-1.ec2.internal", [false, true]),
            ("ip-10-0-0-1.corp", "ip-10-0-0-11.ec2.internal", [false, false]),
        ] {
            let verdicts = [are_similar, are_similar_on_aws].map(|rule| rule(one, other));
            assert_eq!(verdicts, expected, "{one} {other}");
        }
    }

    #[test]
    fn a_match_must_be_unique() {
        let candidates = [("a.x", 1), ("b.x", 2), ("B.y", 3), ("b.z", 4)];
        let found = find_similar(["a", "a", "b", "c"], candidates, are_similar);
        let answer = |name| only(&found[name], |id| Lookup::Running(Instance::new(id.to_string())));
        let first = Instance { similar_name: Some("a.x".into()), ..Instance::new("1") };
        assert_eq!(answer("a"), Some(Lookup::Running(first)));
        assert!(answer("b").unwrap().instance().unwrap_err().contains("both b.x and B.y"));
        assert_eq!(answer("c"), None);
    }
}
