//! The INI file of kubernetes/cloud-provider-aws, as far as it concerns Nodes.

use anyhow::{Context, Result, bail, ensure};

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
    /// Empty for the default, IPv4.
    pub(super) families: Vec<Family>,
    /// A pattern for the instance types that wait for their topology.
    pub(super) topology_types: Option<String>,
    cluster_tag: Option<String>,
    zone: Option<String>,
}

impl Config {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (mut config, mut is_global) = (Self::default(), false);
        for (line, number) in text.lines().zip(1..) {
            config.read(line, &mut is_global).with_context(|| format!("line {number}"))?;
        }
        config.cluster_id = config.cluster_id.take().or(config.cluster_tag.take());
        config.region =
            config.region.take().or(config.zone.take().as_deref().and_then(region_of_zone));
        Ok(config)
    }

    fn read(&mut self, line: &str, is_global: &mut bool) -> Result<()> {
        let mut in_quotes = false;
        let starts_comment = |c| {
            in_quotes ^= c == '"';
            !in_quotes && (c == '#' || c == ';')
        };
        let line = line.split(starts_comment).next().unwrap_or_default().trim();
        ensure!(!in_quotes, "a quote is not closed");
        if let Some(header) = line.strip_prefix('[') {
            let section =
                header.strip_suffix(']').context("a [ is not closed")?.trim().to_ascii_lowercase();
            ensure!(
                !section.starts_with("serviceoverride"),
                "[ServiceOverride] is not supported. Set AWS_ENDPOINT_URL_EC2 or \
                 AWS_ENDPOINT_URL_STS"
            );
            ensure!(section == "global", "the only section is [Global]");
            *is_global = true;
            return Ok(());
        }
        if line.is_empty() {
            return Ok(());
        }
        ensure!(*is_global, "a setting comes before [Global]");
        // A key alone is a boolean that is true.
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        ensure!(
            key.trim().bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-'),
            "expected Key = value"
        );
        let value = Some(value.trim().replace('"', "")).filter(|value| !value.is_empty());
        match key.trim().to_ascii_lowercase().as_str() {
            "kubernetesclusterid" => self.cluster_id = value,
            "kubernetesclustertag" => self.cluster_tag = value,
            "region" => self.region = value,
            "zone" => self.zone = value,
            "rolearn" => self.role_arn = value,
            "supportedtopologyinstancetypepattern" => {
                // Upstream's INI dialect writes a backslash as two.
                self.topology_types = value.map(|pattern| pattern.replace(r"\\", r"\"))
            }
            "sourcearn" => ensure!(value.is_none(), "SourceARN is not supported"),
            "nodeipfamilies" => {
                self.families.push(match value.unwrap_or_default().to_ascii_lowercase().as_str() {
                    "ipv4" => Family::V4,
                    "ipv6" => Family::V6,
                    _ => bail!("NodeIPFamilies takes ipv4 or ipv6, one a line"),
                })
            }
            // The rest is for load balancers and routes.
            _ => {}
        }
        Ok(())
    }
}

/// `us-east-1` for `us-east-1a`, and for a local zone such as `us-east-1-bos-1a`.
pub(super) fn region_of_zone(zone: &str) -> Option<String> {
    let number = zone.find(|c: char| c.is_ascii_digit())?;
    let end = zone[number..]
        .find(|c: char| !c.is_ascii_digit())
        .map_or(zone.len(), |length| number + length);
    Some(zone[..end].into())
}

#[cfg(test)]
mod tests {
    use super::*;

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
            (
                "[Global]\n[ServiceOverride \"1\"]\nService=ec2",
                "line 2: [ServiceOverride] is not supported",
            ),
            ("[Global]\nSourceARN=arn:x", "line 2: SourceARN is not supported"),
            ("[Global]\nNodeIPFamilies=ipv4,ipv6", "line 2: NodeIPFamilies takes ipv4 or ipv6"),
            ("Region=x", "line 1: a setting comes before [Global]"),
            ("[Global]\nRegion: x", "line 2: expected Key = value"),
            ("[Globl]", "line 1: the only section is [Global]"),
        ] {
            let error = format!("{:#}", Config::parse(text).unwrap_err());
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
