//! The inventory's format.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use controllers_framework::input::{
    names::{is_dns_subdomain, is_label_key, is_label_value},
    parse_yaml,
};
use serde::{Deserialize, Deserializer, de};
use shared_informers::records::Address;

use super::table::{InstanceState, Inventory};
use crate::provider::Instance;

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct File {
    instances: Option<Instances>,
}

/// Validates and packs each entry as it is parsed, since holding all parsed entries at once would
/// take too much memory.
#[derive(Default, PartialEq)]
struct Instances {
    inventory: Inventory,
    first_error: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    name: String,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    instance_type: Option<String>,
    zone: Option<String>,
    region: Option<String>,
    addresses: Option<Vec<Address>>,
    labels: Option<BTreeMap<String, String>>,
    state: Option<InstanceState>,
}

pub(super) fn parse(text: &str) -> Result<Inventory> {
    // An editor may leave the file empty for a moment.
    let instances = parse_yaml::<Option<File>>(text)?.and_then(|file| file.instances);
    let Instances { inventory, first_error } = instances
        .context("it has no list under instances. For an empty inventory, write instances: []")?;
    first_error.map_or(Ok(inventory), |error| Err(anyhow!(error)))
}

impl<'de> Deserialize<'de> for Instances {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Instances {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of instances")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(mut entry) = entries.next_element::<Entry>()? {
            let name = std::mem::take(&mut entry.name);
            if self.first_error.is_none()
                && let Err(error) = self.add(&name, entry)
            {
                let name: String = name.escape_debug().take(64).collect();
                let number = self.inventory.len() + 1;
                self.first_error = Some(format!("instance {number} ({name}): {error:.1000}"));
            }
        }
        Ok(self)
    }
}

impl Instances {
    fn add(&mut self, name: &str, entry: Entry) -> Result<()> {
        ensure!(is_dns_subdomain(name), "this is not a valid Node name");
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let instance = Instance {
            provider_id: given(entry.provider_id).unwrap_or_else(|| format!("static://{name}")),
            instance_type: given(entry.instance_type),
            zone: given(entry.zone),
            region: given(entry.region),
            addresses: entry.addresses.unwrap_or_default(),
            labels: entry.labels.unwrap_or_default(),
            ..Instance::default()
        };
        for (field, value) in [
            ("instanceType", &instance.instance_type),
            ("zone", &instance.zone),
            ("region", &instance.region),
        ] {
            ensure!(
                value.as_deref().is_none_or(is_label_value),
                "its {field} is not a valid label value"
            );
        }
        for (key, value) in &instance.labels {
            ensure!(
                is_label_key(key) && is_label_value(value),
                "{key:?}: {value:?} is not a valid label"
            );
        }
        for Address { kind, address } in &instance.addresses {
            match kind.as_str() {
                "InternalIP" | "ExternalIP" => {
                    ensure!(address.parse::<IpAddr>().is_ok(), "{address:?} is not an IP address")
                }
                "Hostname" | "InternalDNS" | "ExternalDNS" => {
                    ensure!(!address.is_empty(), "its {kind} is empty")
                }
                _ => bail!(
                    "the address type {kind:?} is not InternalIP, ExternalIP, Hostname, \
                     InternalDNS or ExternalDNS"
                ),
            }
        }
        self.inventory.add(name, &instance, entry.state.unwrap_or(InstanceState::Running))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provider::{Lookup, Query};

    #[test]
    fn only_the_name_is_required_and_values_stay_text() {
        let inventory = parse("instances:\n- name: a\n- {name: 007, zone: 1.10, labels: {gpu: yes}, state: stopped}\n").unwrap();
        let second = Instance {
            provider_id: "static://007".into(),
            zone: Some("1.10".into()),
            labels: [("gpu".into(), "yes".into())].into(),
            ..Instance::default()
        };
        let first = Instance { provider_id: "static://a".into(), ..Instance::default() };
        let answers = ["a", "007"].map(|name| inventory.answer(&Query::new(name)));
        assert_eq!(answers, [Lookup::Running(first), Lookup::Stopped(second)]);
    }

    #[test]
    fn anchors_and_merges_share_settings() {
        let text = "instances:\n- &a {name: a, region: r, labels: &l {x: y}}\n- {<<: *a, name: b}\n\
                    - {name: c, providerID: 'p://c', labels: *l, addresses: [{type: Hostname, address: h}]}";
        let inventory = parse(text).unwrap();
        let labels = BTreeMap::from([("x".into(), "y".into())]);
        let b = Instance {
            region: Some("r".into()),
            labels: labels.clone(),
            ..Instance::new("static://b")
        };
        let c = Instance {
            addresses: vec![Address::new("Hostname", "h")],
            labels,
            ..Instance::new("p://c")
        };
        assert_eq!(inventory.answer(&Query::new("b")), Lookup::Running(b));
        assert_eq!(
            inventory.answer(&Query::new("b").with_provider_id("p://c")),
            Lookup::Running(c)
        );
    }

    #[test]
    fn errors_name_their_place() {
        for (text, expected) in [
            ("", "it has no list under instances"),
            ("instances:\n", "it has no list under instances"),
            ("instances:\n- name: a\n  zome: x\n", "line 3"),
            ("instances:\n- name: a\n  state: gone\n", "line 3"),
            ("instances:\n- zone: a\n", "name"),
            ("instances: [{name: Edge_1}]", "instance 1 (Edge_1): this is not a valid Node name"),
            (
                "instances: [{name: a}, {name: b, providerID: 'static://a'}]",
                "instance 2 (b): instance 1 has the same",
            ),
            ("instances: [{name: a, zone: hall a}]", "its zone is not a valid label value"),
            ("instances: [{name: a, labels: {a b: c}}]", "is not a valid label"),
            (
                "instances: [{name: a, addresses: [{type: InternalIP, address: 192.0.2}]}]",
                "is not an IP address",
            ),
            (
                "instances: [{name: a, addresses: [{type: IP, address: 192.0.2.1}]}]",
                "the address type \"IP\"",
            ),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn five_thousand_full_entries_fit() {
        let entry = |n| {
            format!(
                "- {{name: n{n}, zone: z, region: r, addresses: [{{type: Hostname, address: h}}], \
                 labels: {{a: b, c: d}}}}\n"
            )
        };
        let text = format!("instances:\n{}", (0..5000).map(entry).collect::<String>());
        assert_eq!(parse(&text).unwrap().len(), 5000);
    }
}
