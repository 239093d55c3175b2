//! The inventory's format.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use anyhow::{Context, Result, bail, ensure};
use controllers_framework::input::{
    names::{is_dns_subdomain, is_label_key, is_label_value},
    parse_yaml,
};
use serde::Deserialize;
use shared_informers::records::Address;

use crate::provider::{Instance, Lookup, Query};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Inventory {
    answers: Vec<Lookup>,
    by_name: HashMap<String, usize>,
    by_id: HashMap<String, usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct File {
    instances: Option<Vec<Entry>>,
}

#[derive(Deserialize, PartialEq)]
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

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum InstanceState {
    Running,
    Stopped,
    Terminated,
}

impl Inventory {
    pub(super) fn parse(text: &str) -> Result<Self> {
        // An editor may leave the file empty for a moment.
        let entries = parse_yaml::<Option<File>>(text)?.and_then(|file| file.instances);
        let entries =
            entries.context("it has no list under instances. For none, write instances: []")?;
        let mut inventory = Self { answers: Vec::with_capacity(entries.len()), ..Self::default() };
        for (entry, number) in entries.into_iter().zip(1..) {
            let place =
                format!("instance {number} ({:.64})", entry.name.escape_debug().to_string());
            inventory.add(entry).context(place)?;
        }
        Ok(inventory)
    }

    pub(super) fn len(&self) -> usize {
        self.answers.len()
    }

    pub(super) fn answer(&self, query: &Query) -> Lookup {
        let listed = match &query.provider_id {
            Some(id) => self.by_id.get(id.as_str()).ok_or("its providerID is not in the inventory"),
            None => self.by_name.get(query.name.as_str()).ok_or("its name is not in the inventory"),
        };
        listed.map_or_else(Lookup::Unknown, |at| self.answers[*at].clone())
    }

    pub(super) fn id_for_name(&self, name: &str) -> Option<&str> {
        Some(&self.answers[*self.by_name.get(name)?].instance().ok()?.provider_id)
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        ensure!(is_dns_subdomain(&entry.name), "no Node can have this name");
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let instance = Instance {
            provider_id: given(entry.provider_id)
                .unwrap_or_else(|| format!("static://{}", entry.name)),
            instance_type: given(entry.instance_type),
            zone: given(entry.zone),
            region: given(entry.region),
            addresses: entry.addresses.unwrap_or_default(),
            labels: entry.labels.unwrap_or_default(),
        };
        for (field, value) in [
            ("instanceType", &instance.instance_type),
            ("zone", &instance.zone),
            ("region", &instance.region),
        ] {
            ensure!(
                value.as_deref().is_none_or(is_label_value),
                "its {field} is no valid label value"
            );
        }
        for (key, value) in &instance.labels {
            ensure!(
                is_label_key(key) && is_label_value(value),
                "{key:?}: {value:?} is no valid label"
            );
        }
        for Address { kind, address } in &instance.addresses {
            match kind.as_str() {
                "InternalIP" | "ExternalIP" => {
                    ensure!(address.parse::<IpAddr>().is_ok(), "{address:?} is no IP address")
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
        let at = self.answers.len();
        if let Some(earlier) = self
            .by_name
            .insert(entry.name, at)
            .or(self.by_id.insert(instance.provider_id.clone(), at))
        {
            bail!("instance {} has the same name or providerID", earlier + 1);
        }
        self.answers.push(match entry.state {
            None | Some(InstanceState::Running) => Lookup::Running(instance),
            Some(InstanceState::Stopped) => Lookup::Stopped(instance),
            Some(InstanceState::Terminated) => Lookup::Terminated,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_is_required_and_values_stay_text() {
        let inventory = Inventory::parse("instances:\n- name: a\n- {name: 007, zone: 1.10, labels: {gpu: yes}, state: stopped}\n").unwrap();
        let second = Instance {
            provider_id: "static://007".into(),
            zone: Some("1.10".into()),
            labels: [("gpu".into(), "yes".into())].into(),
            ..Instance::default()
        };
        let first = Instance { provider_id: "static://a".into(), ..Instance::default() };
        assert_eq!(inventory.answers, [Lookup::Running(first), Lookup::Stopped(second)]);
    }

    #[test]
    fn errors_name_their_place() {
        for (text, expected) in [
            ("", "it has no list under instances"),
            ("instances:\n", "it has no list under instances"),
            ("instances:\n- name: a\n  zome: x\n", "line 3"),
            ("instances:\n- name: a\n  state: gone\n", "line 3"),
            ("instances:\n- zone: a\n", "name"),
            ("instances: [{name: Edge_1}]", "instance 1 (Edge_1): no Node can have this name"),
            (
                "instances: [{name: a}, {name: b, providerID: 'static://a'}]",
                "instance 2 (b): instance 1 has the same",
            ),
            ("instances: [{name: a, zone: hall a}]", "its zone is no valid label value"),
            ("instances: [{name: a, labels: {a b: c}}]", "is no valid label"),
            (
                "instances: [{name: a, addresses: [{type: InternalIP, address: 192.0.2}]}]",
                "is no IP address",
            ),
            (
                "instances: [{name: a, addresses: [{type: IP, address: 192.0.2.1}]}]",
                "the address type \"IP\"",
            ),
        ] {
            let error = format!("{:#}", Inventory::parse(text).unwrap_err());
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
        assert_eq!(Inventory::parse(&text).unwrap().answers.len(), 5000);
    }
}
