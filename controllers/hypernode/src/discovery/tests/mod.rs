//! Applies plans to an in-memory set of HyperNodes, and checks the tree after every write.

mod holds;
mod random_moves;
mod refusals;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use controllers_framework::{Change, input::names::is_dns_subdomain, testing::merged};
use jiff::Timestamp;
use serde_json::{Value, json};
use shared_informers::{Text, records::Node};

use super::{
    super::{
        hierarchy::Hierarchy,
        sources::{LabelTypes, Layout, SOURCE_LABEL, Source, slurm},
        testing::*,
    },
    config::{Entry, Input},
    decision::{Decision, Inputs},
    rewrite::doubtful_changes,
};

#[derive(Default)]
struct Cluster {
    hypernodes: BTreeMap<String, Value>,
    warnings: Vec<&'static str>,
    /// The message of the last `DiscoveryHeld`.
    hold: Option<String>,
    allow_shrink: bool,
    /// The HyperNodes that cannot be written.
    refusing: HashSet<Text>,
    /// The HyperNodes in `refusing` to which a write was attempted.
    refused: HashSet<Text>,
    now: Timestamp,
}

fn fabric(slurm_file: &str) -> Arc<Layout> {
    Arc::new(Layout::Fabric(
        slurm::parse(&mut slurm_file.as_bytes(), &Default::default(), Default::default()).unwrap(),
    ))
}

fn labels(types: &[(&str, &[&str])]) -> Arc<Layout> {
    let keys = |keys: &[&str]| {
        keys.iter().chain(&["kubernetes.io/hostname"]).map(|key| (*key).to_owned()).collect()
    };
    Arc::new(Layout::Labels(
        LabelTypes::new(
            types.iter().map(|(name, levels)| ((*name).to_owned(), keys(levels))).collect(),
        )
        .unwrap(),
    ))
}

/// `"n1:s1/l1"` is Node n1 with the labels spine=s1 and leaf=l1. A third level is `core`.
fn placed(places: &str) -> Vec<Arc<Node>> {
    let place = |text: &str| {
        let (name, path) = text.split_once(':').unwrap();
        let labels = ["leaf", "spine", "core"]
            .into_iter()
            .zip(path.rsplit('/'))
            .filter(|(_, value)| !value.is_empty());
        node(name, &labels.collect::<Vec<_>>())
    };
    places.split_whitespace().map(place).collect()
}

impl Cluster {
    fn add(&mut self, hypernode: Value) {
        self.hypernodes.insert(hypernode["metadata"]["name"].as_str().unwrap().into(), hypernode);
    }

    fn hierarchy(&self, nodes: &[Arc<Node>]) -> Hierarchy {
        Hierarchy::new(records(self.hypernodes.values()), nodes)
    }

    fn follow(&mut self, places: &str) -> Vec<String> {
        self.settle(Source::Label, &labels(&[("gpu", &["core", "spine", "leaf"])]), &placed(places))
    }

    /// Decides as a replica that has just started, and so remembers nothing.
    fn decide(
        &self,
        source: Source,
        layout: &Arc<Layout>,
        nodes: &[Arc<Node>],
        frozen: &HashSet<Text>,
    ) -> Decision {
        let (input, allow_shrink) = (Input::Labels(layout.clone()), self.allow_shrink);
        let inputs = Inputs {
            entry: &Entry { line: 1, source, interval: Duration::MAX, allow_shrink, input },
            config_map: &node("config", &[]).meta,
            newest: Some(layout.clone()),
            accepted: None,
            frozen: frozen.clone(),
            now: self.now,
        };
        inputs.decide(&records(self.hypernodes.values()), nodes)
    }

    /// Applies plans until none has a change, and returns the writes.
    fn settle(&mut self, source: Source, layout: &Arc<Layout>, nodes: &[Arc<Node>]) -> Vec<String> {
        let (mut writes, mut frozen) = (Vec::new(), HashSet::new());
        let was_valid = self.hierarchy(nodes).0.iter().all(|entry| entry.problems.is_empty());
        let mut was_interrupted = false;
        for _ in 0..5 + self.refusing.len() {
            let mut plan = self.decide(source, layout, nodes, &frozen).plan;
            self.warnings = plan.warning_reasons();
            self.warnings.retain(|reason| *reason != "LabelNotFound");
            self.hold = plan.warning("DiscoveryHeld");
            if plan.stages().is_empty() {
                let hierarchy = self.hierarchy(nodes);
                let problem = hierarchy.0.iter().flat_map(|entry| &entry.problems).next();
                if let Some(problem) = problem.filter(|_| was_valid && !was_interrupted) {
                    panic!("{} at the end of {writes:?}", problem.message);
                }
                self.refused = frozen;
                return writes;
            }
            let probed = doubtful_changes(&plan, &self.refused);
            let probed = probed.iter().map(|change| change.key().name.clone());
            let refused: Vec<_> = probed.filter(|name| self.refusing.contains(name)).collect();
            if !refused.is_empty() {
                frozen.extend(refused);
                continue;
            }
            let mut order = fastrand::Rng::with_seed(nodes.len() as u64);
            for stage in &mut plan.take_stages() {
                order.shuffle(stage);
                let frozen_before = frozen.len();
                for change in stage.iter() {
                    let name = &change.key().name;
                    if self.refusing.contains(name) {
                        assert!(frozen.insert(name.clone()), "{name} is tried again");
                        was_interrupted = true;
                        continue;
                    }
                    writes.push(format!("{} {name}", change.verb()));
                    self.apply(change);
                    if was_valid {
                        self.check_validity(nodes, &writes);
                    }
                }
                if frozen.len() > frozen_before {
                    break;
                }
            }
        }
        panic!("never settles: {writes:?}");
    }

    fn apply(&mut self, change: &Change) {
        let name = change.key().name.as_str();
        let before = self.hypernodes.remove(name);
        assert_eq!(before.is_none(), change.verb() == "create", "{} {name}", change.verb());
        if change.verb() != "delete" {
            assert!(is_dns_subdomain(name) && name.len() <= 63, "{name}");
            assert_ne!(change.body()["spec"]["members"], json!([]));
            self.add(merged(before.unwrap_or_default(), &change.body()));
        }
    }

    fn check_validity(&self, nodes: &[Arc<Node>], writes: &[String]) {
        // A leaf under an unwritable parent may list its last Nodes after another leaf gets them.
        let has_fixed_parent = self.refusing.iter().any(|name| !name.contains("-tier1-"))
            || self.hypernodes.values().any(|other| other["metadata"]["labels"].is_null());
        for problem in self.hierarchy(nodes).0.iter().flat_map(|entry| &entry.problems) {
            let is_unavoidable = has_fixed_parent && problem.reason == "NodeInMultipleLeaves";
            assert!(is_unavoidable, "{} after {writes:?}", problem.message);
        }
    }

    /// Draws the tree in sorted order, for example `"(n1 n2) ((n3))"`.
    fn shape(&self) -> String {
        let member_names = |hypernode: &Value| -> Vec<String> {
            let members = hypernode["spec"]["members"].as_array().unwrap();
            members
                .iter()
                .map(|member| member["selector"]["exactMatch"]["name"].as_str().unwrap().into())
                .collect()
        };
        fn draw(names: Vec<String>, members_of: &dyn Fn(&str) -> Option<Vec<String>>) -> String {
            let part = |name: String| {
                members_of(&name).map_or(name, |members| format!("({})", draw(members, members_of)))
            };
            names
                .into_iter()
                .map(part)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
                .join(" ")
        }
        let children: BTreeSet<_> = self.hypernodes.values().flat_map(member_names).collect();
        let roots =
            self.hypernodes.keys().filter(|name| !children.contains(*name)).cloned().collect();
        draw(roots, &|name| self.hypernodes.get(name).map(member_names))
    }

    fn named(&self, part: &str) -> String {
        self.hypernodes.keys().find(|name| name.contains(part)).unwrap().clone()
    }
}

fn after(places: &str) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.follow(places);
    cluster
}

fn volcanos(hypernode: Value, source: &str, label: Option<(&str, &str)>) -> Value {
    let mut hypernode = merged(hypernode, &json!({"metadata": {"labels": {SOURCE_LABEL: source}}}));
    if let Some((key, value)) = label {
        hypernode = merged(
            hypernode,
            &json!({"metadata": {"labels": {key: value}}, "spec": {"tierName": key}}),
        );
    }
    hypernode
}

#[test]
fn names_and_contents_are_a_stored_format() {
    let cluster = after("n2:S1/Rack_1 n1:S1/Rack_1");
    let expected = volcanos(
        leaf("hypernode-gpu-tier1-rack-1-c0d4298b", &["n1", "n2"]),
        "label",
        Some(("leaf", "Rack_1")),
    );
    assert_eq!(cluster.hypernodes.values().next(), Some(&expected));
    assert_eq!(cluster.named("tier2"), "hypernode-gpu-tier2-s1-0e51afd5");
}

#[test]
fn a_domain_is_its_whole_path() {
    assert_eq!(after("a:s1/1 b:s2/1").shape(), "((a)) ((b))");
}

#[test]
fn odd_label_values_get_valid_and_distinct_names() {
    let long = "x".repeat(62);
    let cluster = after(&format!("a:Rack b:rack c:r.1 d:r_1 e:r-1 f:{long}1 g:{long}2"));
    assert_eq!(cluster.shape(), "(a) (b) (c) (d) (e) (f) (g)");
    let mut cluster = Cluster::default();
    cluster.settle(
        Source::Label,
        &labels(&[("My_Type.A", &["leaf"])]),
        &[node("n", &[("leaf", "")])],
    );
    assert!(cluster.named("").starts_with("hypernode-my-type.a-tier1-"));
}

#[test]
fn a_node_with_missing_labels_joins_the_only_domain_with_its_value() {
    assert_eq!(after("a:s1/l1 b:l1").shape(), "((a b))");
    assert_eq!(after("a:c1/s1/l1 b:s1/l2").shape(), "(((a) (b)))");
    assert_eq!(after("a:s1/l1 b:s2/l1 c:l1").shape(), "((a)) ((b)) (c)");
    assert_eq!(after("a:c1//l1 b:s1/").shape(), "(a)");
}

#[test]
fn two_types_of_different_depth_give_two_trees() {
    let mut cluster = Cluster::default();
    let nodes = [node("a", &[("tor", "1")]), node("b", &[("spine", "1"), ("leaf", "1")])];
    cluster.settle(Source::Label, &labels(&[("a2", &["tor"]), ("a3", &["spine", "leaf"])]), &nodes);
    assert_eq!(cluster.shape(), "((b)) (a)");
}

#[test]
fn types_that_share_their_leaf_label_do_not_share_a_node() {
    let mut cluster = Cluster::default();
    cluster.settle(
        Source::Label,
        &labels(&[("deep", &["spine", "leaf"]), ("flat", &["leaf"])]),
        &placed("a:l1 b:s/l2"),
    );
    assert_eq!(cluster.shape(), "((b)) (a)");
    assert!(cluster.named("l1").starts_with("hypernode-flat-"));
}

#[test]
fn moving_one_node_writes_its_two_leaves_in_order() {
    let mut cluster = after("a:s/l1 b:s/l1 c:s/l2");
    let expected =
        [format!("patch {}", cluster.named("l1")), format!("patch {}", cluster.named("l2"))];
    assert_eq!(cluster.follow("a:s/l1 b:s/l2 c:s/l2"), expected);
}

#[test]
fn a_leaf_whose_only_node_is_replaced_is_not_deleted() {
    let mut cluster = after("old:c/s/l");
    assert_eq!(cluster.follow("new:c/s/l"), [format!("patch {}", cluster.named("tier1"))]);
}

#[test]
fn the_only_leaf_of_a_spine_moves_under_its_old_name() {
    let mut cluster = after("a:c/s1/l1 b:c/s2/l2");
    let [core, old, new] = ["tier3", "s1", "s2"].map(|part| cluster.named(part));
    assert_eq!(
        cluster.follow("a:c/s2/l1 b:c/s2/l2"),
        [format!("patch {core}"), format!("delete {old}"), format!("patch {new}")]
    );
    // The name that a new s1/l1 would get is now in use, and stays so.
    let moved = cluster.named("l1");
    cluster.follow("a:c/s2/l1 b:c/s2/l2 z:c/s1/l1");
    assert_eq!(cluster.hypernodes[&moved]["spec"]["members"], leaf("", &["a"])["spec"]["members"]);
}

#[test]
fn volcanos_label_hypernodes_are_adopted_first_by_name() {
    let mut cluster = Cluster::default();
    cluster.add(volcanos(
        leaf("hypernode-gpu-tier1-bbbbb", &["b", "a"]),
        "label",
        Some(("leaf", "l")),
    ));
    cluster.add(volcanos(
        parent("hypernode-gpu-tier2-zzzzz", 2, &["hypernode-gpu-tier1-bbbbb"]),
        "label",
        Some(("spine", "s")),
    ));
    assert_eq!(cluster.follow("a:s/l b:s/l"), [""; 0]);
    cluster.add(volcanos(
        leaf("hypernode-gpu-tier1-ccccc", &["a", "b"]),
        "label",
        Some(("leaf", "l")),
    ));
    assert_eq!(cluster.follow("a:s/l b:s/l"), ["delete hypernode-gpu-tier1-ccccc"]);
    assert_eq!(cluster.follow("y:s/l z:s/l"), ["patch hypernode-gpu-tier1-bbbbb"]);
}

#[test]
fn a_fabric_adopts_the_hypernode_that_shares_most_nodes() {
    let mut cluster = Cluster::default();
    cluster.add(volcanos(leaf("leaf-hn-0", &["n3", "n4", "n5"]), "slurm", None));
    cluster.add(volcanos(leaf("leaf-hn-1", &["n1", "n2"]), "slurm", None));
    cluster.add(volcanos(parent("spine-hn", 2, &["leaf-hn-0", "leaf-hn-1"]), "slurm", None));
    let layout = fabric("BlockName=a Nodes=n[1-3]\nBlockName=b Nodes=n[4-5]\n");
    let writes = cluster.settle(Source::Slurm, &layout, &placed("n1: n2: n3: n4: n5:"));
    assert_eq!(writes, ["patch leaf-hn-0", "patch leaf-hn-1"]);
    assert_eq!(cluster.shape(), "((n1 n2 n3) (n4 n5))");
}

#[test]
fn edits_are_undone_and_what_others_added_stays() {
    let mut cluster = after("a:s/l");
    let name = cluster.named("tier1");
    let mut right = cluster.hypernodes[&name].clone();
    right["metadata"]["labels"]["team"] = "x".into();
    let by_pattern = selecting("", "Node", &json!({"regexMatch": {"pattern": "."}}));
    for edit in [
        json!({"spec": by_pattern["spec"]}),
        json!({"spec": {"tier": 0}}),
        json!({"metadata": {"labels": {"leaf": null}}}),
    ] {
        cluster.add(merged(right.clone(), &edit));
        assert_eq!(cluster.follow("a:s/l"), [format!("patch {name}")]);
        assert_eq!(cluster.hypernodes[&name], right);
    }
}

#[test]
fn what_a_hand_written_parent_lists_is_kept_and_gets_no_second_parent() {
    let mut cluster = after("a:s/l1 b:s/l2");
    cluster.add(parent("mine", 2, &[&cluster.named("l1")]));
    cluster.follow("a:s/l1 b:s/l2");
    assert_eq!(
        (cluster.shape().as_str(), &cluster.warnings[..]),
        ("((a)) ((b))", &["StillListed"][..])
    );
    assert_eq!(cluster.follow("b:s/l2"), [""; 0]);
    assert_eq!(cluster.warnings, ["StillListed"]);
    cluster.hypernodes.remove("mine");
    cluster.follow("b:s/l2");
    assert_eq!(cluster.shape(), "((b))");
}

#[test]
fn the_nodes_to_read_live_are_those_that_leave_a_hypernode() {
    let cluster = after("a:s1/l1 b:s1/l1 c:s1/l2 d:s2/l3");
    let displaced = |places| {
        let layout = labels(&[("gpu", &["spine", "leaf"])]);
        let decision = cluster.decide(Source::Label, &layout, &placed(places), &HashSet::new());
        decision.displaced.iter().map(Text::as_str).collect::<String>()
    };
    assert_eq!(displaced("a:s1/l1 b:s1/l1 c:s1/l2 d:s2/l3 new:s1/l1"), "");
    assert_eq!(displaced("a:s1/l1 b:s1/l2 c:s1/l2 d:s2/l3"), "b");
    assert_eq!(displaced("a:s2/l1 b:s2/l1 c:s1/l2 d:s2/l3"), "ab", "their leaf leaves its spine");
    assert_eq!(displaced("a:s1/l1 b:s1/l1 c:s1/l2 d:l3"), "d", "its spine is deleted");
    assert_eq!(displaced("a:s1/l1"), "bcd");
}
