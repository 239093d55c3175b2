//! Tests which layouts are held. Each decision is made as if the replica had just started.

use jiff::SignedDuration;

use super::*;
use crate::kinds::keys::DROPPED_NODES;

impl Cluster {
    fn configure(&mut self, keys: &[&str], places: &str) -> Vec<String> {
        self.settle(Source::Label, &labels(&[("gpu", keys)]), &placed(places))
    }

    /// Applies a file with one block for each of the first `blocks` hosts, of which only `nodes`
    /// are Nodes. Returns the number of Nodes in the tree.
    fn read_blocks(&mut self, blocks: usize, nodes: impl IntoIterator<Item = usize>) -> usize {
        let file: String = (0..blocks).map(|n| format!("BlockName=b{n} Nodes=n{n}\n")).collect();
        let nodes: Vec<_> = nodes.into_iter().map(|n| node(&format!("n{n}"), &[])).collect();
        self.settle(Source::Slurm, &fabric(&file), &nodes);
        self.shape().matches('n').count()
    }

    fn is_held_with(&self, text: &str) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.contains(text))
    }

    fn records_of_dropped_nodes(&self) -> usize {
        let all = self.hypernodes.values();
        all.filter(|one| one["metadata"]["annotations"][DROPPED_NODES].is_string()).count()
    }
}

fn shrunk_from_16_to_9() -> Cluster {
    let mut cluster = Cluster::default();
    assert_eq!((cluster.read_blocks(16, 0..16), cluster.records_of_dropped_nodes()), (16, 0));
    assert_eq!((cluster.read_blocks(9, 0..16), cluster.records_of_dropped_nodes()), (9, 1));
    cluster
}

#[test]
fn a_misspelt_spine_is_held_while_nodes_are_followed_by_the_stored_labels() {
    let mut cluster = after("a:s1/l1 b:s1/l2 c:s2/l3");
    assert_eq!(cluster.configure(&["spien", "leaf"], "a:s1/l1 b:s1/l2 c:s2/l3"), [""; 0]);
    assert!(
        cluster
            .is_held_with("3 of 3 Nodes would lose tier 2. If that is intended, add allowShrink")
    );

    let moved = "a:s1/l1 b:s2/l3 c:s2/l3 d:s3/l4";
    cluster.configure(&["spien", "leaf"], moved);
    assert!(cluster.hold.is_some());
    assert_eq!(cluster.hypernodes, after(moved).hypernodes);

    cluster.allow_shrink = true;
    cluster.configure(&["spien", "leaf"], moved);
    assert_eq!((cluster.shape().as_str(), cluster.hold), ("(a) (b c) (d)", None));
}

#[test]
fn changes_to_nodes_are_followed_to_the_last_label() {
    let mut cluster = after("a:s/l1 b:s/l2");
    for (places, shape) in [("a:l1 b:l2", "(a) (b)"), ("a: b:", "")] {
        cluster.follow(places);
        assert_eq!((cluster.shape().as_str(), &cluster.hold), (shape, &None));
    }
}

#[test]
fn a_configuration_is_held_if_over_half_of_the_existing_nodes_lose_a_tier() {
    let hold = |places| {
        let mut cluster = after("a:l1 b:l1 c:l2 d:l2");
        cluster.configure(&["spine"], places);
        cluster.hold
    };
    assert!(hold("a:s/l1 b:l1 c:l2 d:l2").unwrap().contains("drop 3 of the tree's 4 Nodes"));
    assert_eq!(hold("a:s/l1 b:s/l1 c:l2 d:l2"), None, "exactly half");
    assert_eq!(hold("a:s/l1"), None, "the others are gone");
}

#[test]
fn a_large_type_does_not_hide_a_typo_in_a_small_one() {
    let mut nodes = placed("a:s/l b:s/l c:s/l");
    nodes.push(node("z", &[("row", "1"), ("tor", "1")]));
    let gpu = ("gpu", &["spine", "leaf"][..]);
    let mut cluster = Cluster::default();
    cluster.settle(Source::Label, &labels(&[gpu, ("NPU", &["row", "tor"])]), &nodes);
    let writes = cluster.settle(Source::Label, &labels(&[gpu, ("NPU", &["rwo", "tor"])]), &nodes);
    assert!(writes.is_empty() && cluster.is_held_with("1 of 1 Nodes out of hypernode-npu-tier2-*"));
    cluster.settle(Source::Label, &labels(&[gpu]), &nodes);
    assert_eq!(cluster.shape(), "((a b c))", "a small type may be taken out");
}

#[test]
fn a_label_list_that_has_lost_its_end_is_held_even_if_it_may_shrink() {
    let cut = LabelTypes::new(vec![("gpu".into(), vec!["spine".into(), "leaf".into()])]).unwrap();
    let mut cluster = Cluster { allow_shrink: true, ..after("a:s/l b:s/l") };
    let writes = cluster.settle(Source::Label, &Layout::Labels(cut).into(), &placed("a:s/l b:s/l"));
    assert!(writes.is_empty() && cluster.is_held_with("line 1: type gpu ends with leaf"));
}

#[test]
fn labels_that_no_node_has_are_named_on_a_first_install() {
    let nodes = [node("a", &[("leaf", "l"), ("kubernetes.io/hostname", "a")])];
    let warning = |keys| {
        let layout = labels(&[("gpu", keys)]);
        let decision = Cluster::default().decide(Source::Label, &layout, &nodes, &HashSet::new());
        decision.plan.warning("LabelNotFound")
    };
    assert!(warning(&["spien", "leaf"]).unwrap().ends_with(": spien"));
    assert_eq!(warning(&["leaf"]), None);
}

#[test]
fn a_file_that_shrinks_in_steps_is_held_until_that_is_allowed() {
    let mut cluster = shrunk_from_16_to_9();
    assert_eq!(cluster.read_blocks(5, 0..16), 9);
    assert!(cluster.is_held_with("lack 11 of the 16 Nodes that it recently had"));
    assert_eq!([3, 2].map(|blocks| cluster.read_blocks(blocks, 0..16)), [9, 9]);
    assert_eq!(cluster.read_blocks(2, 1..16), 8, "a deleted Node leaves all the same");
    cluster.allow_shrink = true;
    assert_eq!((cluster.read_blocks(2, 0..16), cluster.records_of_dropped_nodes()), (2, 0));
}

#[test]
fn the_record_is_written_before_the_nodes_are_dropped() {
    let mut cluster = Cluster::default();
    cluster.read_blocks(3, 0..3);
    let nodes = placed("n0: n1: n2:");
    let shorter = fabric("BlockName=b0 Nodes=n0\nBlockName=b1 Nodes=n1\n");
    let decision = cluster.decide(Source::Slurm, &shorter, &nodes, &HashSet::new());
    assert!(decision.shrinks);
    let record = r#"{"at":"1970-01-01T00:00:00Z","nodes":{"0480a93d":2}}"#;
    assert_eq!(
        decision.plan.bodies()[0],
        json!({"metadata": {"annotations": {DROPPED_NODES: record}}})
    );
}

#[test]
fn nodes_that_come_back_or_are_deleted_do_not_count_as_dropped() {
    let mut cluster = shrunk_from_16_to_9();
    assert_eq!((cluster.read_blocks(16, 0..16), cluster.records_of_dropped_nodes()), (16, 0));
    assert_eq!(shrunk_from_16_to_9().read_blocks(5, 0..9), 5);
}

#[test]
fn a_drop_is_forgotten_after_a_day_but_a_hold_does_not_run_out() {
    let mut cluster = shrunk_from_16_to_9();
    for _ in 0..3 {
        cluster.now += SignedDuration::from_hours(23);
        assert_eq!(cluster.read_blocks(5, 0..16), 9);
    }
    cluster.now += SignedDuration::from_hours(24);
    assert_eq!((cluster.read_blocks(9, 0..16), cluster.records_of_dropped_nodes()), (9, 0));
    assert_eq!(cluster.read_blocks(5, 0..16), 5);
}

#[test]
fn a_file_that_loses_its_top_switch_is_held_but_a_root_may_go_with_its_nodes() {
    let leaves = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\n";
    let whole = fabric(&format!("{leaves}SwitchName=top Switches=a,b\n"));
    let mut cluster = Cluster::default();
    cluster.settle(Source::Slurm, &whole, &placed("n1: n2: n3:"));
    assert_eq!(cluster.settle(Source::Slurm, &fabric(leaves), &placed("n1: n2: n3:")), [""; 0]);
    assert!(cluster.is_held_with("3 of 3 Nodes would lose tier 2"));
    cluster.settle(Source::Slurm, &whole, &placed("n1: n2:"));
    assert_eq!((cluster.shape().as_str(), cluster.hold), ("(n1 n2)", None));
}

#[test]
fn spines_that_are_lost_in_steps_are_held() {
    let nodes: Vec<_> = (0..16).map(|n| node(&format!("n{n}"), &[])).collect();
    let mut cluster = Cluster::default();
    let mut read = |spines: usize| {
        let leaves = (0..16).map(|n| format!("SwitchName=l{n} Nodes=n{n}\n"));
        let spines =
            (0..spines).map(|n| format!("SwitchName=s{n} Switches=l{},l{}\n", 2 * n, 2 * n + 1));
        cluster.settle(Source::Slurm, &fabric(&leaves.chain(spines).collect::<String>()), &nodes);
        let spines = cluster.hypernodes.keys().filter(|name| name.contains("tier2")).count();
        let is_held = cluster.is_held_with("tier 2 would lack 10 of the 16 Nodes");
        (spines, is_held, cluster.records_of_dropped_nodes())
    };
    assert_eq!([8, 5, 3].map(&mut read), [(8, false, 0), (5, false, 1), (5, true, 1)]);
    assert_eq!([2, 1].map(|spines| read(spines).0), [5, 5]);
    assert_eq!(read(8), (8, false, 0));
}

#[test]
fn a_file_that_may_be_cut_off_is_followed_but_deletes_no_hypernode() {
    let file = |end| fabric(&format!("BlockName=a Nodes=n[1-2]\nBlockName=b{end}"));
    let (mut cluster, nodes) = (Cluster::default(), placed("n1: n2: n3: n4:"));
    let mut read = |end| {
        cluster.settle(Source::Slurm, &file(end), &nodes);
        (cluster.shape(), cluster.is_held_with("its last line has no line break"))
    };
    assert_eq!(read(" Nodes=n[3-4]\nBlockName=c"), ("((n1 n2) (n3 n4))".into(), false));
    assert_eq!(read(" Nodes=n3\nBlockName=c"), ("((n1 n2) (n3))".into(), false));
    assert_eq!(read(""), ("((n1 n2) (n3))".into(), true));
    assert_eq!(read("\n"), ("((n1 n2))".into(), false));
}

#[test]
fn a_yaml_file_that_may_have_lost_its_default_topology_moves_no_node() {
    let topology = |name, is_default, [one, other]: [&str; 2]| {
        format!(
            "- topology: {name}\n  cluster_default: {is_default}\n  block:\n    blocks:\n    \
             - {{block: a, nodes: '{one}'}}\n    - {{block: b, nodes: '{other}'}}\n"
        )
    };
    let first = topology("nvl", false, ["n[1,3]", "n[2,4]"]);
    let whole = first.clone() + &topology("ib", true, ["n[1-2]", "n[3-4]"]);
    let (mut cluster, nodes) = (Cluster::default(), placed("n1: n2: n3: n4:"));
    for text in [&whole, &first, first.trim_end()] {
        cluster.settle(Source::Slurm, &fabric(text), &nodes);
        assert_eq!(cluster.shape(), "((n1 n2) (n3 n4))");
    }
    assert!(cluster.is_held_with("to another leaf"));
}
