//! The three fabric formats, on small files and on generated fat trees.

mod cabling;
mod every_format;
mod properties;
mod slurm_formats;
mod text;

use std::io::Read;

use shared_informers::Text;

use self::cabling::Cabling;
use super::{Domain, Graph, GraphBuilder, Source, ibnetdiscover, slurm, ufm_ports};

fn read_slurm(text: &str) -> anyhow::Result<Graph> {
    read_slurm_with(text, None, false)
}

fn read_slurm_with(text: &str, name: Option<&str>, block_tiers: bool) -> anyhow::Result<Graph> {
    let options = slurm::Options { topology: name.map(Into::into), block_tiers };
    slurm::parse(&mut text.as_bytes(), &options, GraphBuilder::keeping_host_names())
}

fn read_ibnetdiscover(text: &str) -> anyhow::Result<Graph> {
    ibnetdiscover::parse(&mut text.as_bytes(), GraphBuilder::keeping_host_names())
}

fn read_ufm(body: impl Read, all_tiers: bool) -> anyhow::Result<Graph> {
    ufm_ports::parse(body, all_tiers, GraphBuilder::keeping_host_names())
}

fn tree(graph: &Graph) -> Vec<Domain> {
    let nodes: Vec<Text> =
        graph.host_names.iter().filter(|host| host.starts_with('n')).cloned().collect();
    graph.tree(Source::Slurm, nodes.iter())
}

/// Draws the tree, for example `"((n1 n2) (n3))"`. Hosts whose names start with `n` are the Nodes.
fn shape(graph: &Graph) -> String {
    let mut drawn: Vec<Option<String>> = Vec::new();
    for domain in tree(graph) {
        let mut parts: Vec<_> =
            domain.children.iter().map(|child| drawn[*child].take().unwrap()).collect();
        parts.extend(domain.nodes.iter().map(ToString::to_string));
        parts.sort();
        drawn.push(Some(format!("({})", parts.join(" "))));
    }
    let mut roots: Vec<_> = drawn.into_iter().flatten().collect();
    roots.sort();
    roots.join(" ")
}

#[test]
fn cables_become_tiers() {
    for (cables, expected) in [
        ("n1-A n2-A", "(n1 n2)"),
        ("n1-A n1-B n2-B n3-C A-S C-S", "((n1 n2) (n3))"),
        ("n1-A n2-B storage-A storage-B localhost-A localhost-B", "(n1) (n2)"),
        ("n1-A n2-B A-B A-A", "((n1) (n2))"),
        ("n1-A n2-B n3-C A-S B-S C-T S-R T-R", "(((n1) (n2)) ((n3)))"),
        ("n1-A n2-B n3-C A-S B-S C-T S-T", "(((n1) (n2)) ((n3)))"),
        ("n1-A n2-B n3-C A-S B-S S-R", "((n1) (n2)) (n3)"),
    ] {
        for graph in Cabling::of(cables).graphs() {
            assert_eq!(shape(&graph), expected, "{cables}");
        }
    }
}

#[test]
fn switches_form_a_leaf_only_if_they_share_most_nodes_of_each() {
    let racks = "n1-A n2-A n3-A n4-B n5-B n6-B";
    for (cables, expected, ambiguous) in [
        ("n1-A n2-A n3-A n1-B n2-B n4-B", "(n1 n2 n3 n4)", ""),
        ("n1-A n2-A n3-A n4-A n3-B n4-B n5-B", "(n1 n2) (n3 n4 n5)", "n3 n4"),
        ("n1-A n2-A n3-A n3-A n3-B n4-B", "(n1 n2 n3) (n4)", "n3"),
        // A spare switch on one Node, and then two similar switches that count as small racks.
        ("n1-A n2-A n3-A n3-B A-B", "(n1 n2 n3)", "n3"),
        ("n1-A n2-A n3-A n3-B other-B A-B", "((n1 n2) (n3))", "n3"),
        ("n1-A n2-A n3-A n3-B A-S B-S", "((n1 n2) (n3))", "n3"),
        // Each switch is like the next, but the first is not like the last.
        ("n1-A n2-A n3-A n2-B n3-B n4-B n3-C n4-C n5-C", "(n1 n2 n3) (n4 n5)", "n3 n4"),
        // A storage switch, which does not join the spines at their own tier either.
        (
            &format!("{racks} n1-X n2-X n3-X n4-X n5-X n6-X A-S B-T X-S X-T"),
            "(((n1 n2 n3)) ((n4 n5 n6)))",
            "n1 n2 n3 n4 n5 n6",
        ),
        ("n1-A n2-B n1-X n2-X n3-X A-S B-S", "((n1) (n2)) (n3)", "n1 n2"),
        ("n1-A n2-B n1-X n2-X", "(n1) (n2)", "n1 n2"),
    ] {
        for graph in Cabling::of(cables).graphs() {
            let mut named: Vec<_> =
                tree(&graph).into_iter().flat_map(|leaf| leaf.ambiguous).collect();
            named.sort();
            assert_eq!(
                (shape(&graph), named.join(" ")),
                (expected.into(), ambiguous.into()),
                "{cables}"
            );
        }
    }
}

/// The leaves of a Slurm file with a switch for each of these lists of hosts.
fn leaves_of(lists: &str) -> String {
    let line = |(at, list)| format!("SwitchName=s{at} Nodes={list}\n");
    shape(&read_slurm(&lists.split(' ').enumerate().map(line).collect::<String>()).unwrap())
}

#[test]
fn storage_switches_merge_no_racks_however_few_nodes_those_have() {
    for (lists, expected) in [
        ("n[1-3] n4,x[5-6] n[1-4],x[5-6]", "(n1 n2 n3) (n4)"),
        ("n[1-3] n4 n[1-4] n[1-4]", "(n1 n2 n3) (n4)"),
        ("n[1-4] n[5-8] n[1-8] n[1-8]", "(n1 n2 n3 n4) (n5 n6 n7 n8)"),
        ("n[1-6] n[7-8] n[1-8] n[1-8]", "(n1 n2 n3 n4 n5 n6) (n7 n8)"),
        // With dead links, a stray cable, and a Node that is in no rack.
        ("n[1-5] n[5-8] n[2-9] n[1-7,9]", "(n1 n2 n3 n4) (n5 n6 n7 n8) (n9)"),
    ] {
        assert_eq!(leaves_of(lists), expected, "{lists}");
    }
}

#[test]
fn four_rails_are_one_leaf_over_smaller_switches() {
    assert_eq!(leaves_of("n[1-2] n[3-4] n[1-4] n[1-4] n[1-4] n[1-4]"), "(n1 n2 n3 n4)");
}

#[test]
fn adapters_that_name_no_host_are_left_out() {
    let text = Cabling::of("n1-A other-A").ibnetdiscover();
    let hosts = |description| {
        let graph = read_ibnetdiscover(&text.replace("other mlx5_1", description)).unwrap();
        graph.host_names.len()
    };
    for description in [
        "Mellanox Technologies Aggregation Node",
        "MT4129 ConnectX7   Mellanox Technologies",
        "localhost HCA-1",
        "",
    ] {
        assert_eq!(hosts(description), 1, "{description}");
    }
    assert_eq!(["MT01 HCA-1", "mellanox mlx5_0"].map(hosts), [2, 2]);
}

#[test]
fn a_long_chain_of_switches_ends_at_the_highest_tier() {
    let chain: String = (0..100).map(|at| format!("S{at}-S{} ", at + 1)).collect();
    let root = tree(&Cabling::of(&format!("n1-S0 n2-S100 {chain}")).graphs()[0]).pop().unwrap();
    assert_eq!((root.tier, root.children.len()), (16, 2));
}

#[test]
fn by_default_ufm_has_one_domain_over_all_leaves() {
    let flat = |cables| shape(&read_ufm(Cabling::of(cables).ufm().as_bytes(), false).unwrap());
    assert_eq!(flat("n1-A n2-B n3-C A-S B-S C-T S-R T-R"), "((n1) (n2) (n3))");
    assert_eq!(flat("n1-A n2-A"), "((n1 n2))");
    assert_eq!(flat("n1-A n2-A n2-B A-B"), "((n1 n2))", "a spare switch");
}

#[test]
fn an_unusable_ufm_answer_says_why() {
    let whole = Cabling::of("n1-A").ufm();
    for (body, expected) in [
        ("", "the answer is cut off"),
        (&whole[..whole.len() / 2], "the answer is cut off"),
        ("[]", "no host is connected to a switch"),
        ("<html>secret", "the answer is not a JSON array of ports, at line 1, column 1"),
    ] {
        assert_eq!(read_ufm(body.as_bytes(), false).unwrap_err().to_string(), expected);
    }
    let endless = b"[".chain(std::io::repeat(b' '));
    assert_eq!(
        read_ufm(endless, false).unwrap_err().to_string(),
        "a port in the answer is over 1 MiB"
    );
    let long = format!("[{}", format!("{{}},{}", " ".repeat(500_000)).repeat(201));
    assert_eq!(
        read_ufm(long.as_bytes(), false).unwrap_err().to_string(),
        "the answer is over 100 MB"
    );
}

#[test]
fn the_order_of_ufms_ports_makes_no_new_graph() {
    let [one, other] =
        ["n1-A n2-B A-S B-S", "B-S n2-B A-S n1-A"].map(|cables| Cabling::of(cables).ufm());
    assert_eq!(read_ufm(one.as_bytes(), true).unwrap(), read_ufm(other.as_bytes(), true).unwrap());
}

#[test]
fn what_would_make_a_graph_large_is_refused_with_its_limit() {
    let numbered = |count, line: &dyn Fn(u32) -> String| (0..count).map(line).collect::<String>();
    let (long, section) = ("x".repeat(1 << 20), "Rt 1 \"r\" # \"\"\n");
    for (graph, expected) in [
        (
            read_slurm("SwitchName=a Switches=s[1-50000]"),
            "line 1: there are over 50,000 switches or blocks",
        ),
        (
            read_slurm(&numbered(5, &|n| format!("BlockName={long}{n}\n"))),
            "line 4: the names of the switches take over 4 MiB",
        ),
        (read_slurm(&format!("{long}\\\n").repeat(9)), "line 1: it is over 8 MiB"),
        (read_slurm(&numbered(101, &|n| format!("k{n}=1 "))), "line 1: it has over 100 keys"),
        (
            read_slurm(&format!("BlockName=a Nodes=n[{}1]", "1,".repeat(200_000))),
            "line 1: the lists expand to over 200000 names",
        ),
        (
            read_ibnetdiscover(
                &(section.to_owned() + &numbered(250_000, &|n| format!("[\"{n}\"\n"))),
            ),
            "line 250001: there are over 250,000 devices",
        ),
        (
            read_ibnetdiscover(&(section.to_owned() + &"[\"r\"\n".repeat(1_000_001))),
            "line 1000002: there are over 1,000,000 connected ports",
        ),
    ] {
        let error = format!("{:#}", graph.unwrap_err());
        assert!(error.starts_with(&format!("{expected} (the file was parsed as ")), "{error}");
    }
}

/// 6 pods of 4 units of 16 hosts, with 8 rails: 192 leaf, 96 spine and 32 core switches.
fn untidy_fat_tree(seed: u64) -> Cabling {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cables = Vec::new();
    for (pod, unit, rail) in (0..6)
        .flat_map(|pod| (0..4).flat_map(move |unit| (0..8).map(move |rail| (pod, unit, rail))))
    {
        let leaf = format!("L{pod}.{unit}.{rail}");
        cables.extend((0..16).map(|host| (format!("n{pod}u{unit}h{host}"), leaf.clone())));
        cables.extend(
            ["localhost".into(), format!("storage{rail}"), "mellanox".into()]
                .map(|host| (host, leaf.clone())),
        );
        cables.extend((0..16).map(|spine| (leaf.clone(), format!("S{pod}.{spine}"))));
    }
    for (pod, spine) in (0..6).flat_map(|pod| (0..16).map(move |spine| (pod, spine))) {
        cables.extend((0..2).map(|core| (format!("S{pod}.{spine}"), format!("C{spine}.{core}"))));
        cables.push((format!("S{pod}.{spine}"), format!("M{pod}")));
        cables.push((format!("ufm{pod}"), format!("M{pod}")));
    }
    cables.retain(|_| random.f32() > 0.05);
    random.shuffle(&mut cables);
    Cabling(cables)
}

#[test]
fn a_large_fat_tree_with_dead_links_and_other_hosts_has_three_tiers() {
    for graph in (0..3).flat_map(|seed| untidy_fat_tree(seed).graphs()) {
        let tree = tree(&graph);
        let sizes = |tier| {
            tree.iter()
                .filter(|domain| domain.tier == tier)
                .map(|domain| domain.nodes.len() + domain.children.len())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            (sizes(1), sizes(2), sizes(3), sizes(4)),
            (vec![16; 24], vec![4; 6], vec![6], vec![])
        );
        for spine in tree.iter().filter(|domain| domain.tier == 2) {
            let nodes: Vec<_> = spine.children.iter().flat_map(|leaf| &tree[*leaf].nodes).collect();
            assert!(nodes.iter().all(|node| node[..2] == nodes[0][..2]), "one pod per spine");
        }
    }
}

#[test]
fn names_do_not_depend_on_the_order_of_the_file() {
    let identities = |cables| {
        let mut all: Vec<_> = tree(&Cabling::of(cables).graphs()[1])
            .into_iter()
            .map(|domain| domain.identity)
            .collect();
        all.sort();
        all
    };
    assert_eq!(identities("n1-B n1-A n2-C C-T A-T A-S C-S"), ["A", "C", "S"]);
    assert_eq!(identities("C-S n2-C A-S n1-A n1-B A-T C-T other-Z"), ["A", "C", "S"]);
}
