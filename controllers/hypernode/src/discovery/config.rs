//! Volcano's `networkTopologyDiscovery` configuration.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use controllers_framework::input::{go_duration, names, parse_endpoint, parse_yaml_up_to};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;
use shared_informers::ObjectKey;

use super::super::sources::{Fabric, LabelTypes, Layout, Source, Ufm, slurm};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(3600);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// The limit on YAML keys and values. A real configuration has a few dozen.
const MOST_VALUES: usize = 20_000;
/// Remarks are limited because each one becomes an Event.
const MOST_REMARKS: usize = 20;
const ENTRY_KEYS: [&str; 6] =
    ["source", "enabled", "interval", "credentials", "config", "allowShrink"];
const SLURM_KEYS: [&str; 3] = ["path", "topology", "blockTiers"];

#[derive(Debug, Default)]
pub(super) struct Config {
    /// The enabled entries.
    pub(super) entries: Vec<Entry>,
    /// Likely mistakes that Volcano would silently ignore, such as an unknown key.
    pub(super) remarks: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) line: u64,
    pub(super) source: Source,
    pub(super) interval: Duration,
    pub(super) allow_shrink: bool,
    pub(super) input: Input,
}

#[derive(Debug, PartialEq)]
pub(super) enum Input {
    Labels(Arc<Layout>),
    Fabric(Fabric),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    network_topology_discovery: Option<Vec<Spanned<Fields>>>,
}

/// Ignores positions, because they differ when the same text is parsed with different tab widths.
impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        self.entries().map(|entry| &entry.value).eq(other.entries().map(|entry| &entry.value))
    }
}

impl File {
    fn entries(&self) -> impl Iterator<Item = &Spanned<Fields>> {
        self.network_topology_discovery.iter().flatten()
    }
}

/// The fields of an entry. They are untyped because a disabled entry is not validated.
type Fields = Map<String, Value>;

impl Config {
    /// Parses the configuration. `namespace` is the default namespace for Secret references.
    pub(super) fn parse(text: &str, namespace: &str) -> Result<Self> {
        let mut config = Self::default();
        let Some(file) = parse_yaml_up_to::<Option<File>>(text, MOST_VALUES)? else {
            return Ok(config);
        };
        if file.network_topology_discovery.is_none() {
            config.remarks.push("there is no list under networkTopologyDiscovery".into());
        }
        for (entry, number) in file.entries().zip(1..) {
            let (fields, line) = (&entry.value, entry.referenced.line());
            let name = fields.get("source").and_then(Value::as_str).unwrap_or("no source");
            let place = format!("entry {number} ({name:.40}) at line {line}");
            let enabled = optional(fields, "enabled").context(place.clone())?;
            if enabled == Some(false) {
                continue;
            }
            let unknown = fields.keys().filter(|key| !ENTRY_KEYS.contains(&key.as_str()));
            // A misspelt Slurm option would silently produce a different tree.
            let options =
                fields.get("config").and_then(Value::as_object).filter(|_| name == "slurm");
            let options = options.into_iter().flat_map(Map::keys);
            let unknown = unknown.chain(options.filter(|key| !SLURM_KEYS.contains(&key.as_str())));
            config
                .remarks
                .extend(unknown.map(|key| format!("{place}: the key {key:.40} is unknown")));
            if enabled.is_none() {
                config.remarks.push(format!("{place} is ignored: it lacks enabled: true"));
                continue;
            }
            let entry = Entry::parse(fields, line, namespace).context(place.clone())?;
            match config.entry(entry.source) {
                Some(_) => config
                    .remarks
                    .push(format!("{place} is not used: an earlier entry has the same source")),
                None => config.entries.push(entry),
            }
        }
        config.remarks.truncate(MOST_REMARKS);
        Ok(config)
    }

    pub(super) fn entry(&self, source: Source) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.source == source)
    }
}

impl Entry {
    fn parse(fields: &Fields, line: u64, namespace: &str) -> Result<Self> {
        let name: String = required(fields, "source")?;
        let source = Source::ALL.into_iter().find(|source| source.name() == name);
        let source = source.context("the source must be label, ufm, ibnetdiscover or slurm")?;
        let config: Fields = required(fields, "config")?;
        let path = || -> Result<PathBuf> {
            let path: PathBuf = required(&config, "path")?;
            ensure!(!path.as_os_str().is_empty(), "path is empty");
            Ok(path)
        };
        let input = match source {
            Source::Label => Input::Labels(Arc::new(Layout::Labels(label_types(&config)?))),
            Source::Ufm => Input::Fabric(Fabric::Ufm(ufm(fields, &config, namespace)?)),
            Source::Ibnetdiscover => Input::Fabric(Fabric::Ibnetdiscover(path()?)),
            Source::Slurm => Input::Fabric(Fabric::Slurm(path()?, slurm_options(&config)?)),
        };
        let interval = match fields.get("interval") {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => go_duration(text),
            Some(other) => go_duration(&other.to_string()),
        };
        let interval = interval.map_err(|problem| anyhow!("interval: {problem}"))?;
        Ok(Self {
            line,
            source,
            interval: interval.unwrap_or(DEFAULT_INTERVAL).max(SHORTEST_INTERVAL),
            allow_shrink: optional(fields, "allowShrink")?.unwrap_or(false),
            input,
        })
    }
}

fn label_types(config: &Fields) -> Result<LabelTypes> {
    let types: BTreeMap<String, Vec<Fields>> = required(config, "networkTopologyTypes")?;
    let mut keys_by_type = Vec::new();
    for (name, levels) in types {
        let keys: Result<Vec<String>> =
            levels.iter().map(|level| required(level, "nodeLabel")).collect();
        let keys = keys.with_context(|| format!("type {name:.40}"))?;
        keys_by_type.push((name, keys));
    }
    LabelTypes::new(keys_by_type)
}

fn slurm_options(config: &Fields) -> Result<slurm::Options> {
    Ok(slurm::Options {
        topology: optional::<String>(config, "topology")?.filter(|name| !name.is_empty()),
        block_tiers: optional(config, "blockTiers")?.unwrap_or(false),
    })
}

fn ufm(entry: &Fields, config: &Fields, default_namespace: &str) -> Result<Ufm> {
    let reference: Fields = required(&required(entry, "credentials")?, "secretRef")?;
    let namespace =
        optional::<String>(&reference, "namespace")?.filter(|namespace| !namespace.is_empty());
    let (namespace, name) = (
        namespace.as_deref().unwrap_or(default_namespace),
        required::<String>(&reference, "name")?,
    );
    if !names::is_dns_label(namespace) || !names::is_dns_subdomain(&name) {
        bail!("secretRef has an invalid namespace or name");
    }
    Ok(Ufm {
        endpoint: parse_endpoint(&required::<String>(config, "endpoint")?)?,
        secret: ObjectKey::new(namespace, name),
        insecure_skip_verify: optional(config, "insecureSkipVerify")?.unwrap_or(false),
        all_tiers: optional(config, "allTiers")?.unwrap_or(false),
    })
}

fn optional<T: DeserializeOwned>(fields: &Fields, key: &str) -> Result<Option<T>> {
    Option::deserialize(fields.get(key).unwrap_or(&Value::Null)).map_err(|error| {
        // Keep only the end of serde's message. Its start quotes the value, which may be a secret.
        let error = error.to_string();
        anyhow!(
            "{key} must be {}",
            error.rsplit_once("expected ").map_or("of another type", |(_, expected)| expected)
        )
    })
}

fn required<T: DeserializeOwned>(fields: &Fields, key: &str) -> Result<T> {
    optional(fields, key)?.with_context(|| format!("{key} is missing"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::super::testing::respellings, *};
    use crate::testing::seeded;

    const SAMPLE: &str = "\
networkTopologyDiscovery:
  - source: ufm
    enabled: true
    interval: 10m
    credentials: {secretRef: {name: ufm}}
    config: {endpoint: ufm.example.com, insecureSkipVerify: true}
  - source: roce
    enabled: false
    interval: [not, checked]
  - source: label
    enabled: true
    config:
      networkTopologyTypes:
        gpu:
          - nodeLabel: example.com/spine
          - nodeLabel: example.com/leaf
          - nodeLabel: kubernetes.io/hostname
";

    fn meaning(text: &str) -> Vec<(Source, Duration, Input)> {
        let config = Config::parse(text, "home").unwrap();
        assert_eq!(config.remarks, [""; 0]);
        config
            .entries
            .into_iter()
            .map(|entry| (entry.source, entry.interval, entry.input))
            .collect()
    }

    #[test]
    fn enabled_entries_are_read_with_their_defaults() {
        let ufm = Ufm {
            endpoint: "https://ufm.example.com".parse().unwrap(),
            secret: ObjectKey::new("home", "ufm"),
            insecure_skip_verify: true,
            all_tiers: false,
        };
        let entries = meaning(SAMPLE);
        assert_eq!(
            entries[0],
            (Source::Ufm, Duration::from_secs(600), Input::Fabric(Fabric::Ufm(ufm)))
        );
        assert_eq!(
            (entries.len(), entries[1].0, entries[1].1),
            (2, Source::Label, DEFAULT_INTERVAL)
        );
        assert!(meaning("").is_empty() && meaning("# nothing yet\n").is_empty());
    }

    #[test]
    fn line_endings_marks_tabs_and_blanks_change_nothing() {
        let tabbed =
            [SAMPLE.replace("  ", "\t"), SAMPLE.replace("    ", "\t"), SAMPLE.replace(": ", ":\t")];
        for text in respellings(SAMPLE).into_iter().chain(tabbed) {
            assert_eq!(meaning(&text), meaning(SAMPLE), "{text:?}");
        }
    }

    #[test]
    fn errors_name_the_entry_and_its_line() {
        for (from, to, expected) in [
            (
                "enabled: false",
                "enabled: true",
                "entry 2 (roce) at line 7: the source must be label, ufm",
            ),
            ("10m", "10", "entry 1 (ufm) at line 2: interval: expected a duration"),
            ("{name: ufm}", "{name: ../x}", "entry 1 (ufm) at line 2: secretRef has an invalid"),
            ("Verify: true", "Verify: hunter2", "at line 2: insecureSkipVerify must be a boolean"),
            (
                "com/spine",
                "com/leaf",
                "entry 3 (label) at line 10: type gpu: example.com/leaf is listed twice",
            ),
            ("com/spine", "com/sp ine", "type gpu: level 1 is not a valid label key"),
            ("gpu:", "a-name-of-21-letters-:", "is not 1 to 20 characters"),
            (
                "- nodeLabel: example.com/leaf",
                "- nodeLable: example.com/leaf",
                "type gpu: nodeLabel is missing",
            ),
            ("{name: ufm}}", "{name: ufm}", "line "),
        ] {
            let error =
                format!("{:#}", Config::parse(&SAMPLE.replace(from, to), "home").unwrap_err());
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn likely_mistakes_that_volcano_accepts_get_a_remark() {
        let remarks = |text: &str| Config::parse(text, "home").unwrap().remarks.join("\n");
        assert!(
            remarks(&SAMPLE.replace("interval: 10m", "intervall: 10m"))
                .contains("the key intervall is unknown")
        );
        assert!(
            remarks("networkTopologyDiscovery:\n- source: label\n").contains("lacks enabled: true")
        );
        let slurm = "- {source: slurm, enabled: true, config: {path: /a, topolgy: ib}}";
        assert!(remarks(&format!("{SAMPLE}  {slurm}")).ends_with("the key topolgy is unknown"));
        assert!(remarks("networkTopologyDiscovry: []").contains("no list under"));
        let twice = SAMPLE.to_owned() + SAMPLE.split_once('\n').unwrap().1;
        assert!(remarks(&twice).contains("entry 4 (ufm) at line 18 is not used"));
    }

    #[test]
    fn aliases_cannot_blow_a_configuration_up() {
        let (maps, text) = ("{a},".repeat(1000), "x".repeat(100_000));
        for anchored in [format!("[{maps}]"), text] {
            let text = format!(
                "networkTopologyDiscovery:\n- {{a: &a {anchored}, b: [{}]}}",
                "*a,".repeat(100)
            );
            let error = Config::parse(&text, "home").unwrap_err().to_string();
            assert!(error.contains("too large"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn damaged_text_never_panics_and_errors_name_a_line(
            cut in 0..SAMPLE.len(),
            length in 0..400usize,
            noise in "(?s).{0,6}",
        ) {
            let text = format!(
                "{}{noise}{}",
                &SAMPLE[..cut],
                SAMPLE.get(cut + length..).unwrap_or_default(),
            );
            if let Err(error) = Config::parse(&text, "home") {
                let error = format!("{error:#}");
                prop_assert!(error.contains("line "), "{}", error);
            }
        }
    }
}
