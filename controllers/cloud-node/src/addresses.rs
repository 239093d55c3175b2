//! What a Node's `status.addresses` should be.

use std::net::IpAddr;

use shared_informers::records::{Address, Node};

use crate::{kinds::keys, provider::Instance};

const HOSTNAME: &str = "Hostname";
const INTERNAL_IP: &str = "InternalIP";

/// Returns the addresses that the Node should have, or `None` if it already has them. Fails if the
/// kubelet's `--node-ip` is invalid, or is unknown to the provider and not allowed.
pub(super) fn wanted(
    node: &Node,
    instance: &Instance,
    allows_unknown_node_ip: bool,
) -> Result<Option<Vec<Address>>, String> {
    let (node_ips, provided) = (node_ips(node)?, &instance.addresses);
    let addresses = if provided.iter().any(is_ip) {
        let mut own = Vec::new();
        if instance.keeps_internal_ips {
            let internal = node.addresses.iter().filter(|address| address.kind == INTERNAL_IP);
            own.extend(internal.filter_map(|address| parse_ip(&address.address)));
        }
        if instance.keeps_internal_ips || allows_unknown_node_ip {
            own.extend(&node_ips);
        }
        own.retain(|ip| provided.iter().all(|known| parse_ip(&known.address) != Some(*ip)));
        let own = own.iter().map(|ip| Address::new(INTERNAL_IP, &ip.to_string()));
        arrange(node, &Vec::from_iter(provided.iter().cloned().chain(own)), &node_ips)?
    } else {
        with_kubelets_ips(node, provided, &node_ips)
    };
    let mut unique: Vec<Address> = Vec::new();
    for address in addresses {
        // The API server refuses a list with a duplicate.
        if !unique.contains(&address) {
            unique.push(address);
        }
    }
    Ok((*node.addresses != unique).then_some(unique))
}

/// Returns the addresses for a Node whose provider knows no IP. The Node keeps its own IPs, since
/// nothing shows that they are wrong.
fn with_kubelets_ips(node: &Node, names: &[Address], node_ips: &[IpAddr]) -> Vec<Address> {
    let is_present =
        |ip: &IpAddr| node.addresses.iter().any(|known| parse_ip(&known.address) == Some(*ip));
    let mut addresses = node.addresses.to_vec();
    if !node_ips.iter().all(is_present) {
        addresses.retain(|address| address.kind != INTERNAL_IP);
        addresses.splice(..0, node_ips.iter().map(|ip| Address::new(INTERNAL_IP, &ip.to_string())));
    }
    if !names.is_empty() {
        addresses.retain(is_ip);
        addresses.extend(names.iter().chain(kubelets_hostname(node, names)).cloned());
    }
    addresses
}

fn arrange(node: &Node, provided: &[Address], node_ips: &[IpAddr]) -> Result<Vec<Address>, String> {
    let mut first = Vec::new();
    for &ip in node_ips {
        let known = first.len();
        first.extend(provided.iter().filter(|address| parse_ip(&address.address) == Some(ip)));
        if first.len() == known {
            let offered: Vec<_> = provided.iter().map(|address| address.address.as_str()).collect();
            return Err(format!(
                "its kubelet's node IP {ip} is not among the provider's addresses: {}. Correct \
                 the kubelet's --node-ip, or set --allow-unknown-node-ip if the IP is intended",
                offered.join(", ")
            ));
        }
    }
    let rest =
        provided.iter().filter(|address| first.iter().all(|chosen| chosen.kind != address.kind));
    Ok(first
        .iter()
        .copied()
        .chain(rest)
        .chain(kubelets_hostname(node, provided))
        .cloned()
        .collect())
}

fn kubelets_hostname<'a>(
    node: &'a Node,
    provided: &[Address],
) -> impl Iterator<Item = &'a Address> {
    let has_hostname = provided.iter().any(|address| address.kind == HOSTNAME);
    node.addresses.iter().filter(move |address| address.kind == HOSTNAME && !has_hostname)
}

fn is_ip(address: &Address) -> bool {
    matches!(address.kind.as_str(), INTERNAL_IP | "ExternalIP")
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    text.trim().parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}

fn node_ips(node: &Node) -> Result<Vec<IpAddr>, String> {
    let Some(text) = node.annotations.get(keys::PROVIDED_NODE_IP).filter(|text| !text.is_empty())
    else {
        return Ok(Vec::new());
    };
    let ips: Option<Vec<_>> = text.split(',').map(parse_ip).collect();
    let ips = ips.filter(|ips| match ips[..] {
        [_] => true,
        [one, other] => one.is_ipv4() != other.is_ipv4(),
        _ => false,
    });
    // `0.0.0.0` and `::` only tell the kubelet which family to prefer.
    let ips = ips.map(|ips| ips.into_iter().filter(|ip| !ip.is_unspecified()).collect());
    ips.ok_or_else(|| {
        format!(
            "the annotation {} is {text:?}, which is not one IP or a pair of an IPv4 and an IPv6 \
             address. Correct the kubelet's --node-ip",
            keys::PROVIDED_NODE_IP
        )
    })
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::record;
    use serde_json::json;

    use super::*;
    use crate::kinds::NODES;

    fn list(text: &str) -> Vec<Address> {
        text.split_whitespace()
            .map(|pair| {
                pair.split_once('=').map(|(kind, address)| Address::new(kind, address)).unwrap()
            })
            .collect()
    }

    fn addresses(
        present: &str,
        node_ip: &str,
        provided: &str,
    ) -> Result<Option<Vec<Address>>, String> {
        addresses_with([false; 2], present, node_ip, provided)
    }

    fn addresses_with(
        [keeps_internal_ips, allows_unknown]: [bool; 2],
        present: &str,
        node_ip: &str,
        provided: &str,
    ) -> Result<Option<Vec<Address>>, String> {
        let node = json!({
            "metadata": {"annotations": {keys::PROVIDED_NODE_IP: node_ip}},
            "status": {"addresses": list(present)},
        });
        let instance =
            Instance { addresses: list(provided), keeps_internal_ips, ..Instance::default() };
        wanted(&record(NODES, &node), &instance, allows_unknown)
    }

    #[test]
    fn an_ip_that_the_provider_does_not_know_can_be_allowed_or_kept() {
        let (kept, allowed, public) = ([true, false], [false, true], "ExternalIP=192.0.2.9");
        for (options, present, node_ip, provided, expected) in [
            (allowed, "", "10.9.0.1", "InternalIP=192.0.2.1", "InternalIP=10.9.0.1"),
            (allowed, "", "192.0.2.9,::2", public, "ExternalIP=192.0.2.9 InternalIP=::2"),
            (allowed, "InternalIP=10.9.0.1", "", public, public),
            (kept, "", "10.9.0.1", public, "InternalIP=10.9.0.1 ExternalIP=192.0.2.9"),
            (kept, "InternalIP=10.9.0.1", "", public, "ExternalIP=192.0.2.9 InternalIP=10.9.0.1"),
            (kept, "InternalIP=192.0.2.9", "192.0.2.9", public, public),
        ] {
            assert_eq!(
                addresses_with(options, present, node_ip, provided),
                Ok(Some(list(expected)))
            );
            assert_eq!(addresses_with(options, expected, node_ip, provided), Ok(None));
        }
    }

    #[test]
    fn the_providers_order_is_kept_and_the_kubelets_hostname_fills_a_gap() {
        let provided = "ExternalIP=192.0.2.9 InternalIP=192.0.2.1 InternalIP=192.0.2.1";
        let expected = "ExternalIP=192.0.2.9 InternalIP=192.0.2.1 Hostname=k";
        assert_eq!(
            addresses("InternalIP=192.0.2.7 Hostname=k", "", provided),
            Ok(Some(list(expected)))
        );
        assert_eq!(addresses(expected, "", provided), Ok(None));
        assert_eq!(addresses("Hostname=k", "", "Hostname=p"), Ok(Some(list("Hostname=p"))));
    }

    #[test]
    fn a_provider_without_ips_leaves_them_to_the_kubelet() {
        for (present, node_ip, provided, expected) in [
            ("Hostname=k", "192.0.2.1", "", Some("InternalIP=192.0.2.1 Hostname=k")),
            ("", "::2,192.0.2.1", "", Some("InternalIP=::2 InternalIP=192.0.2.1")),
            ("Hostname=k", "192.0.2.1", "Hostname=p", Some("InternalIP=192.0.2.1 Hostname=p")),
            ("InternalIP=192.0.2.7", "192.0.2.1", "", Some("InternalIP=192.0.2.1")),
            ("InternalIP=192.0.2.7", "", "Hostname=p", Some("InternalIP=192.0.2.7 Hostname=p")),
            ("Hostname=k InternalIP=192.0.2.7 InternalIP=192.0.2.1", "192.0.2.1", "", None),
            ("Hostname=k InternalIP=192.0.2.7", "", "", None),
            ("Hostname=k", "0.0.0.0", "", None),
        ] {
            assert_eq!(addresses(present, node_ip, provided), Ok(expected.map(list)));
            if let Some(written) = expected {
                assert_eq!(addresses(written, node_ip, provided), Ok(None));
            }
        }
    }

    #[test]
    fn node_ips_go_first_and_displace_their_type() {
        let provided = "Hostname=p InternalIP=192.0.2.1 InternalIP=192.0.2.2 \
            InternalIP=2001:db8::1 ExternalIP=192.0.2.9";
        let expected =
            "InternalIP=2001:db8::1 InternalIP=192.0.2.2 Hostname=p ExternalIP=192.0.2.9";
        assert_eq!(addresses("", "2001:DB8:0::1,192.0.2.2", provided), Ok(Some(list(expected))));
    }

    #[test]
    fn a_node_ip_that_is_wrong_is_an_error_that_shows_both_sides() {
        let error = addresses("", "192.0.2.3", "InternalIP=192.0.2.1").unwrap_err();
        assert!(error.contains("192.0.2.3") && error.contains("192.0.2.1"), "{error}");
        for invalid in ["eth0", "192.0.2.1,192.0.2.2", "192.0.2.1,"] {
            assert!(
                addresses("", invalid, "InternalIP=192.0.2.1").unwrap_err().contains("not one IP")
            );
        }
    }
}
