//! Lists HyperNodes, and partly decodes any that are malformed.
//!
//! A malformed HyperNode cannot simply be skipped, because its children must not be deleted or get
//! a second parent.

use serde_json::{Value, json};
use shared_informers::{
    Api, ApiError, DecodeError, Decoder, Kind, Meta, Record, Scope, records::HyperNode,
};

use crate::kinds::{HYPER_NODE_FIELDS, HYPER_NODES};

const MAYBE_PARTIAL: Kind<MaybePartial> =
    Kind::new(HYPER_NODES.resource).keeping(HYPER_NODE_FIELDS);

#[derive(Debug, PartialEq)]
pub(super) struct MaybePartial {
    pub(super) hypernode: HyperNode,
    /// Whether only its metadata, its tier and its `exactMatch` members were read.
    pub(super) is_partial: bool,
}

pub(super) async fn list(api: &Api) -> Result<Vec<MaybePartial>, ApiError> {
    api.list_live(MAYBE_PARTIAL, &Scope::All, "").await
}

impl Record for MaybePartial {
    fn decode(json: &[u8], decoder: &mut Decoder) -> Result<Self, DecodeError> {
        if let Ok(hypernode) = HyperNode::decode(json, decoder) {
            return Ok(Self { hypernode, is_partial: false });
        }
        let object: Value = serde_json::from_slice(json)?;
        let spec = &object["spec"];
        let members = spec["members"].as_array().into_iter().flatten().map(|member| {
            match (member["type"].as_str(), member["selector"]["exactMatch"]["name"].as_str()) {
                (Some(kind @ ("Node" | "HyperNode")), Some(name)) => {
                    json!({"type": kind, "selector": {"exactMatch": {"name": name}}})
                }
                _ => json!({"type": "Node"}),
            }
        });
        let readable = json!({
            "metadata": object["metadata"],
            "spec": {
                "tier": spec["tier"].as_u64().unwrap_or_default(),
                "tierName": spec["tierName"].as_str().unwrap_or_default(),
                "members": Vec::from_iter(members),
            },
        });
        let hypernode = HyperNode::decode(readable.to_string().as_bytes(), decoder)?;
        Ok(Self { hypernode, is_partial: true })
    }

    fn meta(&self) -> &Meta {
        &self.hypernode.meta
    }
}

#[cfg(test)]
mod tests {
    use controllers_framework::testing::{merged, record};
    use shared_informers::records::MemberKind;

    use super::{super::testing::parent, *};

    #[test]
    fn a_hypernode_that_cannot_be_decoded_still_lists_its_children() {
        let good = parent("odd", 2, &["leaf"]);
        let members = json!([{"type": "Rack"}, 7, good["spec"]["members"][0]]);
        for (flaw, tier) in [
            (json!({"spec": {"tier": -1}}), 0),
            (json!({"spec": {"members": members}}), 2),
            (json!({"status": {"nodeCount": -1}}), 2),
        ] {
            let MaybePartial { hypernode, is_partial } =
                &*record(MAYBE_PARTIAL, &merged(good.clone(), &flaw));
            assert!(*is_partial && hypernode.tier == tier, "{flaw}");
            let children = hypernode.exact_members(MemberKind::HyperNode);
            assert_eq!(Vec::from_iter(children.map(|name| name.as_str())), ["leaf"]);
        }
        assert!(!record(MAYBE_PARTIAL, &good).is_partial);
    }
}
