//! Explains why discovery has not placed a Node in any HyperNode.
//!
//! No fabric is read, because its file or UFM may be reachable only from the manager. Whether a
//! layout is held depends on all Nodes, so holds are taken from the controller's Events.

use std::{slice, sync::Arc};

use anyhow::Result;
use controllers_framework::{Explanation, Question};
use shared_informers::{
    Api, ObjectKey,
    records::{HyperNode, Node},
};

use super::config::{Config, Entry, Input};
use crate::{
    kinds::{CONFIG_MAPS, keys},
    sources::{Fabric, Layout, Source},
};

const OUTSIDE: &str = "It is in no HyperNode";
const IF_ELSEWHERE: &str =
    "If the manager reads another ConfigMap, pass its --hypernode-configmap.";
/// The Warnings on the ConfigMap which say that the tree lags behind its sources.
const OBSTACLES: [&str; 5] =
    ["DiscoveryHeld", "DiscoveryFailed", "NoNodeFound", "WriteRefused", "TwoOwners"];

pub(crate) async fn explain_unplaced(
    node: &Arc<Node>,
    hypernodes: &[Arc<HyperNode>],
    key: ObjectKey,
    api: &Api,
    explanation: &mut Explanation,
) -> Result<()> {
    let question = match Question::read(api, CONFIG_MAPS.resource, key.clone()).await {
        Ok(Some(question)) => question,
        Ok(None) => {
            without_discovery(hypernodes, &format!("ConfigMap {key} does not exist"), explanation);
            return Ok(());
        }
        Err(error) => {
            if !hypernodes.is_empty() {
                explanation.symptom("NotSelected", format!("{OUTSIDE}."));
            }
            let message = format!(
                "Discovery was not checked, since ConfigMap {key} cannot be read: {error}."
            );
            explanation.unknown("NotChecked", message);
            return Ok(());
        }
    };
    let config_map = CONFIG_MAPS.decode(question.json())?;
    let text = config_map.data.get(keys::DISCOVERY_CONFIG).map_or("", |text| text.as_str());
    match Config::parse(text, &key.namespace) {
        Ok(config) if config.entries.is_empty() => {
            without_discovery(
                hypernodes,
                &format!("ConfigMap {key} enables no source"),
                explanation,
            );
            return Ok(());
        }
        Ok(config) => config.entries.iter().for_each(|entry| by_source(entry, node, explanation)),
        Err(error) => {
            let message =
                format!("{OUTSIDE}, and the discovery configuration is invalid: {error:#}.");
            let advice = format!("Correct {} in ConfigMap {key}.", keys::DISCOVERY_CONFIG);
            explanation.problem("InvalidConfiguration", message).advise(advice);
        }
    }

    let reported = question.reported_by("hypernode").await.unwrap_or_else(|error| {
        let message =
            format!("Whether discovery is held was not checked. ConfigMap {key}: {error:#}.");
        explanation.unknown("NotChecked", message);
        Vec::new()
    });
    for reason in OBSTACLES {
        if let Some(warning) = reported.iter().find(|warning| warning.reason == reason) {
            let message =
                format!("At {:.0} the controller reported: {}.", warning.at, warning.message);
            explanation.problem(reason, message).advise(format!(
                "If that is still true, fix it first. The configuration is in ConfigMap {key}."
            ));
        }
    }
    Ok(())
}

fn without_discovery(hypernodes: &[Arc<HyperNode>], cause: &str, explanation: &mut Explanation) {
    let has_made_some = |source: &Source| hypernodes.iter().any(|it| source.owns(it));
    if let Some(source) = Source::ALL.into_iter().find(has_made_some) {
        let message = format!("{OUTSIDE}. Source {source} has made HyperNodes, but {cause}.");
        let advice = format!("{IF_ELSEWHERE} Otherwise enable the source again.");
        explanation.problem("DiscoveryOff", message).advise(advice);
    } else if !hypernodes.is_empty() {
        let message = format!("{OUTSIDE}: no HyperNode's members select it, and {cause}.");
        let advice = "Add it to spec.members of a leaf, or give it the labels that a leaf selects.";
        explanation.symptom("NotSelected", message).advise(advice);
    }
}

fn by_source(entry: &Entry, node: &Arc<Node>, explanation: &mut Explanation) {
    match &entry.input {
        Input::Labels(layout) => by_labels(layout, node, explanation),
        Input::Fabric(fabric) => by_fabric(entry.source, fabric, node.meta.name(), explanation),
    }
}

fn by_labels(layout: &Layout, node: &Arc<Node>, explanation: &mut Explanation) {
    let Layout::Labels(types) = layout else { return };
    let tree = layout.tree(Source::Label, slice::from_ref(node));
    if let Some((key, value)) = tree.first().and_then(|leaf| leaf.label.as_ref()) {
        let message =
            format!("{OUTSIDE} yet, though source label would place it by {key}={value}.");
        explanation.problem("NotPlacedYet", message).advise(
            "Check that the hypernode controller runs, and look for Warnings on the HyperNodes.",
        );
        return;
    }
    let keys = Vec::from_iter(types.leaf_keys());
    let (any, first) = (keys.join(" or "), keys.first().copied().unwrap_or_default());
    let message = format!("{OUTSIDE}, since it lacks the label {any}, which discovery needs.");
    let command = format!("kubectl label node {} {first}=VALUE", node.meta.name());
    let advice = format!("If it belongs in the tree, run: {command}");
    explanation.symptom("LabelMissing", message).advise(advice);
}

fn by_fabric(source: Source, fabric: &Fabric, name: &str, explanation: &mut Explanation) {
    let (hosts, advice) = match fabric.path().map(|path| path.display()) {
        Some(path) => (
            format!("the hosts in the manager's file {path}"),
            format!(
                "Check that the file has a host called {name}. The topology command \
                 previews a copy of it with --from-file."
            ),
        ),
        None => (
            "the hosts that UFM reports".into(),
            format!("Check that UFM shows a connected port of a host called {name}."),
        ),
    };
    let message =
        format!("{OUTSIDE}. Source {source} places only {hosts}, and it may not be among them.");
    explanation.symptom("NotInFabric", message).advise(advice);
}
