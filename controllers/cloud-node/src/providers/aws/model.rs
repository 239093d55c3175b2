//! The fields of EC2's responses that are needed to set up a Node.

use std::collections::BTreeSet;

use serde::Deserialize;
use shared_informers::records::Address;

use super::config::Family;

#[derive(Deserialize)]
pub(super) struct Items<T> {
    #[serde(default = "Vec::new")]
    pub(super) item: Vec<T>,
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

/// One page of a response to `DescribeInstances`, `DescribeInstanceTopology` or
/// `DescribeAvailabilityZones`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page<T> {
    #[serde(
        default = "Items::default",
        alias = "reservationSet",
        alias = "instanceSet",
        alias = "availabilityZoneInfo"
    )]
    pub(super) items: Items<T>,
    pub(super) next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reservation {
    pub(super) instances_set: Items<Ec2Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Topology {
    pub(super) instance_id: String,
    /// The network nodes above the instance, from the top layer down.
    #[serde(default)]
    pub(super) network_node_set: Items<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Zone {
    pub(super) zone_name: String,
    pub(super) zone_id: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Ec2Instance {
    pub(super) instance_id: String,
    pub(super) instance_type: String,
    pub(super) instance_state: State,
    pub(super) placement: Placement,
    pub(super) private_dns_name: String,
    dns_name: String,
    ip_address: String,
    network_interface_set: Items<Interface>,
    tag_set: Items<Tag>,
}

#[derive(Deserialize, Default)]
pub(super) struct State {
    pub(super) name: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Placement {
    pub(super) availability_zone: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Tag {
    key: String,
    value: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    status: String,
    attachment: Option<Attachment>,
    private_ip_addresses_set: Items<PrivateAddress>,
    ipv6_addresses_set: Items<Ipv6Address>,
}

#[derive(Deserialize, Default, PartialEq, Eq, PartialOrd, Ord)]
#[serde(default, rename_all = "camelCase")]
struct Attachment {
    device_index: u32,
    /// An instance with several network cards repeats its device indexes.
    network_card_index: u32,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct PrivateAddress {
    private_ip_address: String,
    primary: bool,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Ipv6Address {
    ipv6_address: String,
}

impl Ec2Instance {
    pub(super) fn is_terminated(&self) -> bool {
        self.instance_state.name == "terminated"
    }

    /// Returns the IDs of the clusters that the instance is tagged for.
    pub(super) fn clusters(&self) -> BTreeSet<&str> {
        let tags = self.tag_set.item.iter();
        tags.filter_map(|tag| match tag.key.as_str() {
            "KubernetesCluster" => Some(tag.value.as_str()),
            key => key.strip_prefix("kubernetes.io/cluster/"),
        })
        .collect()
    }

    pub(super) fn addresses(&self, families: &[Family]) -> Vec<Address> {
        let mut interfaces: Vec<_> = self
            .network_interface_set
            .item
            .iter()
            .filter(|interface| interface.status == "in-use")
            .collect();
        interfaces.sort_by_key(|interface| (interface.attachment.is_none(), &interface.attachment));
        let mut addresses = Vec::new();
        for family in if families.is_empty() { &[Family::V4] } else { families } {
            if *family == Family::V6 {
                let firsts = interfaces
                    .iter()
                    .filter_map(|interface| interface.ipv6_addresses_set.item.first());
                addresses.extend(firsts.map(|first| ("InternalIP", &first.ipv6_address)));
                continue;
            }
            for interface in &interfaces {
                let mut private: Vec<_> = interface.private_ip_addresses_set.item.iter().collect();
                private.sort_by_key(|address| !address.primary);
                addresses.extend(
                    private.iter().map(|address| ("InternalIP", &address.private_ip_address)),
                );
            }
            let name = &self.private_dns_name;
            addresses.extend([
                ("ExternalIP", &self.ip_address),
                ("InternalDNS", name),
                ("Hostname", name),
                ("ExternalDNS", &self.dns_name),
            ]);
        }
        // An IPv6-only Node gets no `Hostname` here, so it keeps the kubelet's, as it does with
        // upstream's manager.
        if !families.is_empty() && !families.contains(&Family::V4) {
            addresses.push(("InternalDNS", &self.private_dns_name));
        }
        addresses
            .into_iter()
            .filter(|(_, address)| !address.is_empty())
            .map(|(kind, address)| Address::new(kind, address))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interfaces_go_by_device_index_and_families_in_the_configured_order() {
        let interface = |status, device: u8| {
            format!(
                "<item><status>{status}</status><attachment><deviceIndex>{device}</deviceIndex></attachment>\
                 <privateIpAddressesSet><item><privateIpAddress>{device}b</privateIpAddress></item>\
                 <item><privateIpAddress>{device}a</privateIpAddress><primary>true</primary></item></privateIpAddressesSet>\
                 <ipv6AddressesSet><item><ipv6Address>{device}::1</ipv6Address></item><item><ipv6Address>{device}::2</ipv6Address></item>\
                 </ipv6AddressesSet></item>"
            )
        };
        let interfaces =
            [interface("in-use", 10), interface("detaching", 1), interface("in-use", 2)].concat();
        let xml = format!(
            "<item><privateDnsName>in</privateDnsName><dnsName/><networkInterfaceSet>{interfaces}</networkInterfaceSet></item>"
        );
        let instance: Ec2Instance = quick_xml::de::from_str(&xml).unwrap();
        let listed = |families| {
            instance
                .addresses(families)
                .iter()
                .map(|address| address.address.to_string())
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(listed(&[]), "2a 2b 10a 10b in in");
        assert_eq!(listed(&[Family::V6, Family::V4]), "2::1 10::1 2a 2b 10a 10b in in");
        assert_eq!(listed(&[Family::V6]), "2::1 10::1 in");
        assert_eq!(instance.addresses(&[Family::V6])[2].kind, "InternalDNS");
    }
}
