//! The INI file of kubernetes/cloud-provider-aws, as far as it concerns Nodes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use controllers_framework::input::parse_endpoint;
use tracing::{info, warn};

use super::ini::{self, Line};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    V4,
    V6,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Config {
    pub(super) cluster_id: Option<String>,
    pub(super) region: Option<String>,
    pub(super) role_arn: Option<String>,
    pub(super) source_arn: Option<String>,
    /// Empty for the default, IPv4.
    pub(super) families: Vec<Family>,
    /// A pattern for the instance types that wait for their topology.
    pub(super) topology_types: Option<String>,
    cluster_tag: Option<String>,
    zone: Option<String>,
    overrides: Vec<ServiceOverride>,
}

/// A custom endpoint for one service in one region.
#[derive(Debug, PartialEq)]
pub(super) struct ServiceOverride {
    /// The service's name, in lower case.
    service: String,
    region: String,
    pub(super) url: String,
    pub(super) signing_region: String,
    pub(super) signing_name: Option<String>,
}

/// Upstream's keys for load balancers and routes, which are ignored without a warning.
const OTHER_KEYS: &str = "VPC SubnetID RouteTableID ElbSecurityGroup NLBSecurityGroupMode \
    DisableSecurityGroupIngress DisableStrictZoneCheck ClusterServiceLoadBalancerHealthProbeMode \
    ClusterServiceSharedLoadBalancerHealthProbePort ClusterServiceSharedLoadBalancerHealthProbePath";

type Settings = BTreeMap<String, Option<String>>;

impl Config {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (mut config, mut overrides) = (Self::default(), BTreeMap::<String, Settings>::new());
        // `None` before the first section, `Some(None)` in `[Global]`, and `Some(Some(label))` in a
        // `[ServiceOverride]`.
        let mut section: Option<Option<String>> = None;
        for (line, number) in text.lines().zip(1..) {
            let mut read = || {
                match (ini::parse_line(line)?, &section) {
                    (Line::Blank, _) => {}
                    (Line::Section { name, label }, _) if name == "serviceoverride" => {
                        section = Some(Some(label));
                    }
                    (Line::Section { name, label }, _) => {
                        ensure!(
                            name == "global" && label.is_empty(),
                            "the only sections are [Global] and [ServiceOverride \"NAME\"]"
                        );
                        section = Some(None);
                    }
                    (Line::Setting { .. }, None) => bail!("a setting comes before [Global]"),
                    (Line::Setting { key, value }, Some(None)) => config.set(&key, value)?,
                    (Line::Setting { key, value }, Some(Some(label))) => {
                        overrides.entry(label.clone()).or_default().insert(key, value);
                    }
                }
                Ok(())
            };
            read().with_context(|| format!("line {number}"))?;
        }
        for (label, settings) in overrides {
            config
                .add_override(settings)
                .with_context(|| format!("[ServiceOverride {label:?}]"))?;
        }
        config.cluster_id = config.cluster_id.take().or(config.cluster_tag.take());
        config.region =
            config.region.take().or(config.zone.take().as_deref().and_then(region_of_zone));
        Ok(config)
    }

    pub(super) fn override_for(&self, service: &str, region: &str) -> Option<&ServiceOverride> {
        self.overrides.iter().find(|it| it.service == service && it.region == region)
    }

    /// Warns about services that have overrides only for other regions. A misspelt region would
    /// otherwise send the calls to the public endpoint unnoticed.
    pub(super) fn warn_of_unused_overrides(&self, region: &str) {
        for unused in
            self.overrides.iter().filter(|it| self.override_for(&it.service, region).is_none())
        {
            let ServiceOverride { service, region: other, .. } = unused;
            warn!(
                "ignoring the override for {service} in {other:.40}, since the region is {region}"
            );
        }
    }

    fn add_override(&mut self, mut settings: Settings) -> Result<()> {
        let mut take = |key: &str| settings.remove(&key.to_ascii_lowercase()).flatten();
        let mut require = |key| take(key).with_context(|| format!("it has no {key}"));
        let service = require("Service")?.to_ascii_lowercase();
        if service == "ec2imds" {
            warn!(
                "ignoring the override for ec2imds; set AWS_EC2_METADATA_SERVICE_ENDPOINT instead"
            );
        }
        // Upstream uses the other services for load balancers and volumes.
        if service != "ec2" && service != "sts" {
            info!("ignoring the override for {service:.40}: only ec2 and sts are called");
            return Ok(());
        }
        let (region, url) = (require("Region")?, parse_endpoint(&require("URL")?)?.to_string());
        ensure!(
            self.override_for(&service, &region).is_none(),
            "another section overrides {service} in {region} too"
        );
        let signing_region = take("SigningRegion").unwrap_or(region.clone());
        let signing_name = take("SigningName");
        for key in settings.keys().filter(|key| *key != "signingmethod") {
            warn!("ignoring the unknown key {key:.40} in the override for {service}");
        }
        self.overrides.push(ServiceOverride { service, region, url, signing_region, signing_name });
        Ok(())
    }

    fn set(&mut self, key: &str, value: Option<String>) -> Result<()> {
        match key {
            "kubernetesclusterid" => self.cluster_id = value,
            "kubernetesclustertag" => self.cluster_tag = value,
            "region" => self.region = value,
            "zone" => self.zone = value,
            "rolearn" => self.role_arn = value,
            "supportedtopologyinstancetypepattern" => {
                // Upstream's INI dialect writes a backslash as two.
                self.topology_types = value.map(|pattern| pattern.replace(r"\\", r"\"))
            }
            "sourcearn" => self.source_arn = value,
            "nodeipfamilies" => {
                self.families.push(match value.unwrap_or_default().to_ascii_lowercase().as_str() {
                    "ipv4" => Family::V4,
                    "ipv6" => Family::V6,
                    _ => bail!("NodeIPFamilies takes ipv4 or ipv6. For both, repeat the key"),
                })
            }
            _ if OTHER_KEYS.split_whitespace().any(|known| known.eq_ignore_ascii_case(key)) => {}
            _ => warn!("ignoring the unknown key {key:.40} in --cloud-config"),
        }
        Ok(())
    }
}

/// Returns a zone's region: `us-east-1` for `us-east-1a`, and also for a local zone such as
/// `us-east-1-bos-1a`.
pub(super) fn region_of_zone(zone: &str) -> Option<String> {
    let number = zone.find(|c: char| c.is_ascii_digit())?;
    let end = zone[number..]
        .find(|c: char| !c.is_ascii_digit())
        .map_or(zone.len(), |length| number + length);
    Some(zone[..end].into())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn spacing_quotes_comments_and_case_change_nothing(
            id in "[a-z0-9=#;é\\[\\]]([ -!#-~]{0,12}[a-z])?",
            space in "[ \t]{0,2}",
            comment in "([#;][ -~]{0,12})?",
            end in "\r?\n(\r?\n)?",
            is_upper: bool,
        ) {
            let word = |word: &str| if is_upper { word.to_uppercase() } else { word.into() };
            let line = |text: String| format!("{space}{text}{space}{comment}{end}");
            let set = |key, value: &str| line(format!("{}{space}={space}{value}", word(key)));
            let text = [
                line(format!("[{space}{}{space}\"0\"]", word("ServiceOverride"))),
                set("Service", "ec2"),
                set("Region", "r"),
                line(format!("[{}{space}]", word("Global"))),
                set("KubernetesClusterID", &format!("\"{id}\"")),
                line("[ServiceOverride \"0\"]".into()),
                set("URL", "https://ec2.test"),
            ];
            let config = Config::parse(&text.concat()).unwrap();
            prop_assert_eq!(&config.override_for("ec2", "r").unwrap().url, "https://ec2.test/");
            prop_assert_eq!(config.cluster_id, Some(id));
        }

        #[test]
        fn any_text_is_read_or_refused_with_its_place(
            text in r#"(\[Global\]|\[ServiceOverride|Zone=|Service=ec2|URL=|[\n\n\]"=;1 ]|\PC){0,30}"#,
        ) {
            if let Err(error) = Config::parse(&text) {
                let place = error.to_string();
                prop_assert!(place.starts_with("line ") || place.starts_with("[Service"), "{place}");
            }
        }
    }

    #[test]
    fn keys_are_read_in_any_case_and_others_are_passed_over() {
        let text = "; comment\r\n[ global ]\r\nkubernetesclustertag=old\r\nKubernetesClusterID = \"a#b\" # why\r\n\tZone=us-east-1-bos-1a\r\n\
            NodeIPFamilies=ipv6\r\nNODEIPFAMILIES = IPv4\r\nDisableSecurityGroupIngress\r\nRoleARN=arn:x\r\n";
        let expected = Config {
            cluster_id: Some("a#b".into()),
            region: Some("us-east-1".into()),
            role_arn: Some("arn:x".into()),
            families: vec![Family::V6, Family::V4],
            ..Config::default()
        };
        assert_eq!(Config::parse(text).unwrap(), expected);
        assert_eq!(
            Config::parse("[Global]\nKubernetesClusterTag=old").unwrap().cluster_id.unwrap(),
            "old"
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_with_its_line() {
        for (text, expected) in [
            ("[ServiceOverride \"1\"]\nURL=x", "[ServiceOverride \"1\"]: it has no Service"),
            (
                "[ServiceOverride \"a\"]\nService=ec2\nRegion=r\nURL=ftp://x",
                "[ServiceOverride \"a\"]: the endpoint is not a valid HTTP",
            ),
            (
                "[ServiceOverride \"a\"]\nService=ec2\nRegion=r\nURL=x\n\
                 [ServiceOverride \"b\"]\nService=EC2\nRegion=r\nURL=y",
                "[ServiceOverride \"b\"]: another section overrides ec2 in r too",
            ),
            ("[Global]\nNodeIPFamilies=ipv4,ipv6", "line 2: NodeIPFamilies takes ipv4 or ipv6"),
            ("Region=x", "line 1: a setting comes before [Global]"),
            ("[Global]\nRegion: x", "line 2: expected Key = value"),
            ("[Globl]", "line 1: the only sections are [Global] and"),
        ] {
            let error = format!("{:#}", Config::parse(text).unwrap_err());
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
