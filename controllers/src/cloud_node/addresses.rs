//! What a Node's `status.addresses` should be.

use std::net::IpAddr;

use shared_informers::records::{Address, Node, keys};

const HOSTNAME: &str = "Hostname";

/// `None` if they are right already, or if the provider has none to offer.
pub(super) fn wanted(node: &Node, provided: &[Address]) -> Result<Option<Vec<Address>>, String> {
    if provided.is_empty() {
        return Ok(None);
    }
    let mut first = Vec::new();
    for ip in node_ips(node)? {
        let known = first.len();
        first.extend(provided.iter().filter(|address| parse_ip(&address.address) == Some(ip)));
        if first.len() == known {
            let offered: Vec<_> = provided.iter().map(|address| address.address.as_str()).collect();
            return Err(format!(
                "its kubelet's node IP {ip} is not among the provider's addresses: {}",
                offered.join(", ")
            ));
        }
    }
    let rest =
        provided.iter().filter(|address| first.iter().all(|chosen| chosen.kind != address.kind));
    let has_hostname = provided.iter().any(|address| address.kind == HOSTNAME);
    let kubelets =
        node.addresses.iter().filter(|address| address.kind == HOSTNAME && !has_hostname);

    let mut addresses: Vec<Address> = Vec::new();
    for address in first.iter().copied().chain(rest).chain(kubelets) {
        // The API server refuses a list with a duplicate.
        if !addresses.contains(address) {
            addresses.push(address.clone());
        }
    }
    Ok((*node.addresses != addresses).then_some(addresses))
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
    ips.ok_or_else(|| {
        format!("{} is {text:?}, and not one IP or one of each family", keys::PROVIDED_NODE_IP)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shared_informers::records::NODES;

    use super::*;
    use crate::framework::testing::record;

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
        let node = json!({
            "metadata": {"annotations": {keys::PROVIDED_NODE_IP: node_ip}},
            "status": {"addresses": list(present)},
        });
        wanted(&record(NODES, &node), &list(provided))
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
        assert_eq!(addresses("Hostname=k", "192.0.2.1", ""), Ok(None));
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
