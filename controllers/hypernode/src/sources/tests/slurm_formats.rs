//! `topology.yaml`, what `scontrol` prints, and block sizes.

use super::{super::graph::Doubt, *};

pub(super) const YAML: &str = "\
# Two ways to see the same nodes.
---
- topology: a
  block:
    block_sizes: [2, 4]
    blocks:
      - block: b1
        nodes: n[1-2]
      - block: b2
        nodes: n[3-4]
      - {block: b3, nodes: \"n5,n6\"}
- topology: none
  flat: true
- topology: rings
  ring:
    rings:
      - {ring: 1, nodes: \"n[3,1,2]\"}
      - {ring: 01, nodes: n4}
- topology: pods
  torus3d:
    toruses:
      - {name: p, dims: {x: 2, y: 1, z: 1}, nodes: \"n[1-2]\", placements: [{dims: {x: 1}}]}
      - {name: q, regions: [{anchor: {x: 0}, nodes: n3}, {nodes: n4}]}
- topology: ib
  cluster_default: true
  tree:
    switches:
      - switch: top
        children: l[0-2]
      - switch: l2
      - switch: l0
        nodes: n[1-3]
      - switch: l1
        nodes: n[4-6]
";

const TOPOCONF: &str = "\
%YAML 1.1
---
- topology: ib
  cluster_default: false
  block: {}
  flat: false
  ring: {}
  tree:
    switches:
    - switch: top
      children: l[0-2]
      nodes:
    - switch: l0
      children: ''
      nodes: n[1-3]
    - switch: l1
      children: null
      nodes: n[4-6]
    - switch: l2
      children:
      nodes: (null)
...
";

pub(super) const PRINTED_BLOCKS: &str = "\
BlockName=b1 BlockIndex=0 Nodes=n[1-2] BlockSize=2
BlockName=b3 BlockIndex=2 Nodes=n[5-6] BlockSize=2
BlockName=b2 BlockIndex=1 Nodes=n[3-4] BlockSize=2
BlockName=b4 BlockIndex=3 Nodes= BlockSize=2
AggregatedBlock=b[1-2] BlockIndex=4 Nodes=n[1-4] BlockSize=4
AggregatedBlock=b[3-4] BlockIndex=5 Nodes=n[5-6] BlockSize=4
";

const TWO_LEAVES: &str = "((n1 n2 n3) (n4 n5 n6))";

fn drawn(text: &str, topology: Option<&str>, block_tiers: bool) -> String {
    read_slurm_with(text, topology, block_tiers)
        .map_or_else(|error| format!("{error:#}"), |graph| shape(&graph))
}

#[test]
fn the_default_topology_is_read_unless_another_is_named() {
    for (name, expected) in [
        (None, TWO_LEAVES),
        (Some("a"), "((n1 n2) (n3 n4) (n5 n6))"),
        (Some("rings"), "((n1 n2 n3) (n4))"),
        (Some("pods"), "((n1 n2) (n3 n4))"),
    ] {
        for text in crate::testing::respellings(YAML).iter().map(String::as_str).chain([YAML]) {
            assert_eq!(drawn(text, name, false), expected, "{text:?}");
        }
    }
    let json = r#"[{"topology": "t", "ring": {"rings": [{"ring": "r", "nodes": "n1"}]}}]"#;
    assert_eq!(drawn(json, None, false), "((n1))");
}

#[test]
fn what_scontrol_prints_is_read_as_the_file_behind_it() {
    let tree = "\
SwitchName=l0 Level=0 LinkSpeed=1 Nodes=n[1-3]
SwitchName=l1 Level=0 LinkSpeed=1 Nodes=n[4-6] Switches=(null)
SwitchName=l2 Level=0 LinkSpeed=1
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-6] Switches=l[0-2]
";
    let toruses = "\
TorusName=p Dims=3x1x1 Nodes=n[1-3]
  TorusName=p PlacementDims=1x1x1(1) Anchors=3
TorusName=q Dims=3x1x1 Nodes=n[4-6]
";
    let tagged = TOPOCONF.replace("ib\n", "!!str ib\n").replace("false", "!!bool false");
    let tagged = tagged.replace(" null", " !!null null").replace("- switch:", "- !!str switch:");
    let rings = "RingName=a Nodes=n[1-3] RingSize=3\nRingName=b Nodes=n[4-6] RingSize=3\n";
    for text in [TOPOCONF, &tagged, tree, toruses, rings] {
        let graph = read_slurm(text).unwrap();
        assert_eq!((shape(&graph).as_str(), graph.doubt), (TWO_LEAVES, None), "{text}");
    }
}

#[test]
fn block_sizes_give_tiers_only_when_asked_to() {
    let conf = "BlockSizes=2,4\nBlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n[3-4]\n\
                BlockName=b3 Nodes=n[5-6]\n";
    for (text, name) in [(conf, None), (PRINTED_BLOCKS, None), (YAML, Some("a"))] {
        assert_eq!(drawn(text, name, false), "((n1 n2) (n3 n4) (n5 n6))");
        assert_eq!(drawn(text, name, true), "(((n1 n2) (n3 n4)) ((n5 n6)))");
    }
    assert_eq!(drawn(YAML, None, true), TWO_LEAVES, "a tree has no blocks");

    let blocks = String::from_iter((1..=6).map(|n| match n {
        2 => "BlockName=empty\n".into(),
        _ => format!("BlockName=b{n} Nodes=n{n}\n"),
    }));
    for (sizes, expected) in [
        ("18", "((n1) (n3) (n4) (n5) (n6))"),
        ("18,144,288", "((n1) (n3) (n4) (n5) (n6))"),
        ("18,72", "(((n1) (n3) (n4)) ((n5) (n6)))"),
        ("18,36,72,144", "((((n1)) ((n3) (n4))) (((n5) (n6))))"),
        ("18,54", "each block size must be the smallest times a power of two"),
        ("0,2", "each block size must be the smallest times a power of two"),
        ("18,x", "line 7: BlockSizes is not a whole number"),
    ] {
        let text = format!("{blocks}BlockSizes={sizes}\n");
        assert!(drawn(&text, None, true).starts_with(expected), "{}", drawn(&text, None, true));
        assert_eq!(drawn(&text, None, false), "((n1) (n3) (n4) (n5) (n6))");
    }
    assert!(drawn(&blocks, None, true).contains("the file has no block sizes"));
    let (_, with_a_gap) = PRINTED_BLOCKS.split_once('\n').unwrap();
    assert!(drawn(with_a_gap, None, true).contains("need every BlockIndex"));
}

#[test]
fn errors_in_yaml_name_the_cause_and_the_format() {
    let choices = r#"Set the option topology to one of ["a", "rings", "pods", "ib"]"#;
    for (from, to, name, expected) in [
        ("", "", Some("none"), r#"line 12: the topology "none" is flat or empty"#),
        ("", "", Some("IB"), &format!(r#"it has no topology "IB". {choices}"#)),
        ("default: true", "defualt: true", None, &format!("cluster_default: true. {choices}")),
        ("topology: a", "topology: ib", Some("ib"), "line 24: its name is defined at line 3"),
        ("  tree:", "  tre:", None, r#"line 24: the topology "ib" has no switches"#),
        ("  tree:", "  ring: {rings: [{ring: r}]}\n  tree:", None, "has more than one of tree"),
        ("nodes: n[4-6]", "node: n[4-6]", None, "unknown field `node`"),
        ("nodes: n[4-6]", "nodes: [n4, n5]", None, "line 34"),
        ("        nodes: n[4-6]", "    nodes: n[4-6]", None, "must be indented like the name"),
        ("        nodes: n[4-6]", "  children: l0", None, "must be indented like the name"),
        ("n[4-6]", "n[4-", None, "line 33: a [ is not closed"),
        ("n[4-6]", "n4,", None, "line 33: a list ends with a comma"),
        ("l[0-2]", "l[0-2]\n        nodes: n9", None, "line 28: a switch cannot have both"),
        ("switch: l1", "switch: L1", None, r#""l1". Is it a misspelling of "L1" at line 33"#),
        ("---\n- ", "", None, r#"line 2: expected a list, whose entries start with "- topology:""#),
        ("# Two", &format!("- {}", "x".repeat(4 << 20)), None, "it is over 4 MiB"),
    ] {
        let error = drawn(&YAML.replacen(from, to, 1), name, false);
        assert!(error.contains(expected) && error.ends_with("as topology.yaml)"), "{error}");
    }
    let error = drawn("BlockName=a Nodes=n1\n", Some("a"), false);
    assert!(
        error.ends_with("needs a topology.yaml (the file was parsed as topology.conf)"),
        "{error}"
    );
}

#[test]
fn errors_quote_nothing_of_a_file_that_is_no_topology() {
    for text in ["token: hunter2", "- hunter2", "- hunter2: hunter2", r#"{"hunter2": 1}"#] {
        let error = drawn(text, None, false);
        assert!(error.contains("line 1") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_misspelt_switch_is_named_and_not_taken_for_a_cut() {
    let text = "SwitchName=top Switches=leaf1,leaf2\nSwitchName=leaf1 Nodes=n1\n";
    for (last, advice) in [
        ("SwitchName=laef2 Nodes=n2\n", r#"Is it a misspelling of "laef2" at line 3"#),
        ("SwitchName=other Nodes=n2\n", "Check its spelling, and that the file is complete"),
    ] {
        let error = drawn(&format!("{text}{last}"), None, false);
        let expected =
            format!(r#"line 1: it lists a switch that is not defined, "leaf2". {advice}"#);
        assert!(error.starts_with(&expected) && !error.contains("cut off"), "{error}");
    }
}

#[test]
fn a_list_that_runs_into_the_name_is_not_taken_for_an_empty_switch() {
    for line in ["SwitchName=b\\\nNodes=n2", "SwitchName=b,Nodes=n2", "SwitchName=top,Switches=a"] {
        let error = drawn(&format!("SwitchName=a Nodes=n1\n{line}\n"), None, false);
        assert!(error.starts_with("line 2: it is empty, and its name seems to run"), "{error}");
    }
    assert_eq!(drawn("SwitchName=a Level=1 Nodes=n1\n", None, false), "(n1)");
    let spine = "SwitchName=a Nodes=n1\nSwitchName=top Level=1 Nodes=n1 Switchs=a\n";
    assert!(drawn(spine, None, false).contains("but it has no Switches"));
}

#[test]
fn a_file_that_ends_as_a_cut_one_would_is_doubted() {
    let leaf = "SwitchName=a Nodes=n1\n";
    let only = "- topology: a\n  ring: {rings: [{ring: r, nodes: n1}]}\n";
    for (text, expected) in [
        (format!("{leaf}SwitchName=b"), Some(Doubt::NoLastLineBreak)),
        (format!("{leaf}SwitchName=b\n"), None),
        (leaf.trim_end().into(), None),
        (PRINTED_BLOCKS.trim_end().into(), Some(Doubt::NoLastLineBreak)),
        (YAML.into(), None),
        (YAML.trim_end().into(), Some(Doubt::NoLastLineBreak)),
        (format!("{YAML}      - switch: l3\n"), Some(Doubt::EmptyLastEntry)),
        (format!("{YAML}      - switch: l3\n..."), None),
        (TOPOCONF.replace("...\n", "").replace("t: false", "t: true"), Some(Doubt::NoDocumentEnd)),
        (only.into(), Some(Doubt::NoDefault)),
    ] {
        assert_eq!(read_slurm(&text).unwrap().doubt, expected, "{text}");
    }
}

#[test]
fn a_yaml_tree_cut_anywhere_is_refused_or_doubted() {
    let whole = read_slurm(YAML).unwrap();
    for cut in 0..YAML.len() {
        if let Ok(graph) = read_slurm(&YAML[..cut]) {
            assert!(graph.doubt.is_some() || graph == whole, "{}", &YAML[..cut]);
        }
    }
}
