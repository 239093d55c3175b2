//! Reports HyperNodes that were left behind by a source that is no longer enabled.

use std::sync::Arc;

use controllers_framework::Plan;
use shared_informers::{ObjectKey, records::HyperNode};

use super::config::Config;
use crate::sources::{SOURCE_LABEL, Source};

/// Returns a message for each disabled source that still has HyperNodes.
///
/// Returns none if all sources are disabled. The tree may then be frozen on purpose, and no other
/// tree competes with it.
pub(super) fn notices(config: &Config, existing: &[Arc<HyperNode>]) -> Vec<String> {
    let is_replaced =
        |source: &Source| !config.entries.is_empty() && config.entry(*source).is_none();
    let notice = |source: Source| {
        let count = existing.iter().filter(|hypernode| source.owns(hypernode)).count();
        (count > 0).then(|| {
            format!(
                "source {source} is not enabled, but its HyperNodes ({count} in total) remain, and \
                 the scheduler still uses them. To keep them and manage them yourself, remove \
                 their label {SOURCE_LABEL}. To delete them, run: kubectl delete hypernodes -l \
                 {SOURCE_LABEL}={source}"
            )
        })
    };
    Source::ALL.into_iter().filter(is_replaced).filter_map(notice).collect()
}

/// Tells the `plan` command that discovered HyperNodes would no longer be updated, because no
/// source is enabled. The usual cause is that the manager being replaced reads a different
/// ConfigMap.
pub(super) fn forecast(config_map: &ObjectKey, existing: &[Arc<HyperNode>]) -> Plan {
    let mut plan = Plan::default();
    for source in Source::ALL {
        let owned = || existing.iter().filter(|hypernode| source.owns(hypernode));
        if let Some(first) = owned().min_by_key(|hypernode| hypernode.meta.name()) {
            let message = format!(
                "the HyperNodes of source {source} ({} in total) will no longer be updated, since \
                 no source is enabled in ConfigMap {config_map}. If the configuration is \
                 elsewhere, set --hypernode-configmap",
                owned().count()
            );
            plan.forecast(&first.meta, message);
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::merged;
    use serde_json::json;

    use super::*;
    use crate::testing::{leaf, records};

    #[test]
    fn only_a_source_that_is_off_while_another_is_on_gets_a_notice() {
        let of = |source: &str| {
            merged(leaf(source, &["n"]), &json!({"metadata": {"labels": {SOURCE_LABEL: source}}}))
        };
        let existing = records(&[of("ufm"), of("slurm"), of("other-tool"), leaf("mine", &["n"])]);
        let with_slurm = |enabled| {
            let entry = json!({"source": "slurm", "enabled": enabled, "config": {"path": "/a"}});
            let text = json!({"networkTopologyDiscovery": [entry]}).to_string();
            notices(&Config::parse(&text, "home").unwrap(), &existing)
        };
        assert_eq!(with_slurm(false), [""; 0]);
        let [notice] = with_slurm(true).try_into().unwrap();
        assert!(notice.ends_with("-l volcano.sh/network-topology-source=ufm"), "{notice}");

        let plan = forecast(&ObjectKey::new("home", "config"), &existing);
        let about = Vec::from_iter(plan.forecasts().map(|(key, _)| key.name.as_str()));
        assert_eq!(about, ["ufm", "slurm"]);
    }
}
