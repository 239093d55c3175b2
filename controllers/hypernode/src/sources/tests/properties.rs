//! Seeded property tests: no parser panics on any input, and each reads back what was written.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, sample::Index};

use super::{
    super::host_list,
    every_format::read_in_every_format,
    slurm_formats::{PRINTED_BLOCKS, YAML},
    text::SLURM,
    *,
};
use crate::testing::seeded;

/// The number of hosts in each leaf of each spine. One root joins the spines.
#[derive(Debug)]
struct Fabric(Vec<Vec<u32>>);

/// A switch, with its hosts or with the switches below it.
struct Switch {
    name: String,
    level: u32,
    members: Vec<String>,
    list: String,
}

fn fabrics() -> impl Strategy<Value = Fabric> {
    vec(vec(1..12u32, 1..4), 2..4).prop_map(Fabric)
}

fn group(mut parts: Vec<String>) -> String {
    parts.sort();
    format!("({})", parts.join(" "))
}

impl Fabric {
    fn shape(&self) -> String {
        let spines = self.0.iter().enumerate().map(|(spine, leaves)| {
            let leaves = leaves.iter().enumerate().map(|(leaf, hosts)| {
                group((0..*hosts).map(|host| format!("n{spine}r{leaf}h{host:02}")).collect())
            });
            group(leaves.collect())
        });
        group(spines.collect())
    }

    /// Returns all switches, shuffled by `seed`.
    fn switches(&self, seed: u64) -> Vec<Switch> {
        let switch = |name, level, prefix: &str, count: usize| {
            let members = (0..count).map(|at| format!("{prefix}{at:02}")).collect();
            Switch { name, level, members, list: format!("{prefix}[00-{:02}]", count - 1) }
        };
        let mut all = vec![switch("ROOT".into(), 2, "S", self.0.len())];
        for (spine, leaves) in self.0.iter().enumerate() {
            all.push(switch(format!("S{spine:02}"), 1, &format!("L{spine}x"), leaves.len()));
            for (leaf, hosts) in leaves.iter().enumerate() {
                let prefix = format!("n{spine}r{leaf}h");
                all.push(switch(format!("L{spine}x{leaf:02}"), 0, &prefix, *hosts as usize));
            }
        }
        fastrand::Rng::with_seed(seed).shuffle(&mut all);
        all
    }

    fn cabling(&self, seed: u64) -> Cabling {
        let cables = |switch: Switch| {
            switch.members.into_iter().map(move |member| (member, switch.name.clone()))
        };
        Cabling(self.switches(seed).into_iter().flat_map(cables).collect())
    }

    /// As `topology.conf`, as `scontrol show topology` prints it, and as `topology.yaml`.
    fn slurm(&self, seed: u64) -> [String; 3] {
        let mut texts = ["", "", "- topology: t\n  tree:\n    switches:\n"].map(String::from);
        for Switch { name, level, members, list } in self.switches(seed) {
            let (key, field) =
                if level == 0 { ("Nodes", "nodes") } else { ("Switches", "children") };
            let below = if level == 0 { "" } else { "Nodes=n[0-3]r[0-3]h[00-11] " };
            texts[0] += &format!("SwitchName={name} {key}={}\n", members.join(","));
            texts[1] += &format!("SwitchName={name} Level={level} {below}{key}={list}\n");
            texts[2] += &format!("    - switch: {name}\n      {field}: {list}\n");
        }
        texts
    }
}

/// Random text, mixed with tokens that have a meaning in one of the formats.
const NOISE: &str =
    r#"(?s)([\[\]{}()"',:=\\#&*<|0-9 \t\n-]|Level=1|BlockSizes=|0x|\(null\)|.){0,6}"#;

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_fabric_reads_back_from_every_format(fabric in fabrics(), seed: u64) {
        let cabling = fabric.cabling(seed);
        let slurm = fabric.slurm(seed).map(|text| read_slurm(&text).unwrap());
        for graph in slurm.iter().chain(&cabling.graphs()) {
            prop_assert_eq!(shape(graph), fabric.shape());
        }
    }

    #[test]
    fn blocks_read_back_in_groups_of_their_size(
        blocks in 5..20usize,
        base in 1..99u64,
        shift in 1..3u32,
    ) {
        let names = Vec::from_iter((0..blocks).map(|n| format!("n{n}")));
        let sizes = format!("{base},{}", base << shift);
        let mut conf = format!("BlockSizes={sizes}\n");
        let mut yaml =
            format!("- topology: t\n  block:\n    block_sizes: [{sizes}]\n    blocks:\n");
        for name in &names {
            conf += &format!("BlockName=b{name} Nodes={name}\n");
            yaml += &format!("    - {{block: b{name}, nodes: {name}}}\n");
        }
        let larger = |names: &[String]| group(names.iter().map(|it| format!("({it})")).collect());
        let expected = group(names.chunks(1 << shift).map(larger).collect());
        for text in [conf, yaml] {
            prop_assert_eq!(&shape(&read_slurm_with(&text, None, true).unwrap()), &expected);
        }
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_host_list_expands_to_the_names_that_it_was_made_of(
        patterns in vec(
            ("[a-z][a-z.-]{0,3}", vec((0..120u32, 0..4u32, 0..4usize), 1..4), "[a-z]?"),
            1..4,
        ),
    ) {
        let (mut lists, mut expected) = (Vec::new(), Vec::new());
        for (prefix, ranges, suffix) in &patterns {
            let range = |&(first, more, width): &(u32, u32, usize)| {
                let name = |number| format!("{prefix}{number:0width$}{suffix}");
                expected.extend((first..=first + more).map(name));
                format!("{first:0width$}-{:0width$}", first + more)
            };
            let ranges = Vec::from_iter(ranges.iter().map(range)).join(",");
            lists.push(format!("{prefix}[{ranges}]{suffix}"));
        }
        let (mut names, mut budget) = (Vec::new(), 100);
        host_list::expand(&lists.join(","), &mut budget, |name| {
            names.push(name.to_owned());
            Ok(())
        }).unwrap();
        prop_assert_eq!((&names, budget), (&expected, 100 - expected.len() as u64));
    }

    #[test]
    fn no_host_list_exceeds_its_budget(
        list in r"([n\[\],-]|[0-9]{1,21}|\[[0-9]-[0-9]{1,2}\]|.){0,8}",
    ) {
        let mut visits = 0;
        let _ = host_list::expand(&list, &mut 50, |_| {
            visits += 1;
            Ok(())
        });
        prop_assert!(visits <= 50);
    }

    #[test]
    fn arbitrary_bytes_never_panic(
        start in "|- |SW 1 1 0x1 |SwitchName=|\\[",
        bytes in vec(any::<u8>(), 0..200),
    ) {
        read_in_every_format(&[start.as_bytes(), &bytes].concat());
    }

    #[test]
    fn damaged_files_never_panic(edits in vec((any::<Index>(), 0..30usize, NOISE), 1..3)) {
        let cabling = Cabling::of("n1-A n2-B A-S B-S");
        let ib = [cabling.ibnetdiscover(), cabling.port_list(), cabling.ufm()];
        for text in [SLURM, PRINTED_BLOCKS, YAML, &ib[0], &ib[1], &ib[2]] {
            let mut bytes = Vec::from(text);
            for (place, length, noise) in &edits {
                let at = place.index(bytes.len());
                bytes.splice(at..bytes.len().min(at + length), noise.bytes());
            }
            read_in_every_format(&bytes);
        }
    }
}

#[test]
fn both_outputs_of_ibnetdiscover_give_the_same_names() {
    let sections = "\
Switch 8 \"S-00000000000000ab\" # \"MF0;leaf:MQM9700/U1\"\n[1] \"H-0000000000000001\"[1]\n\
Ca 1 \"H-0000000000000001\" # \"n1 mlx5_0\"\n[1] \"S-00000000000000ab\"[1]\n";
    let ports = "\
SW 1 1 0x00000000000000ab 4x NDR - CA 2 1 0x2 ( 'MF0;leaf:MQM9700/U1' - 'n1 it's #1' )\n\
CA 2 1 0x2 4x NDR - SW 1 1 0x00000000000000AB ( 'n1 it's #1' - 'MF0;leaf:MQM9700/U1' )\n";
    let trees = [sections, ports].map(|text| tree(&read_ibnetdiscover(text).unwrap()));
    assert_eq!(trees[0], trees[1]);
    assert_eq!(BTreeSet::from_iter(trees[1].iter().map(|leaf| &*leaf.hint)), ["leaf"].into());
}
