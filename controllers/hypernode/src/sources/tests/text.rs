//! Files as people save, cut and damage them.

use proptest::prelude::*;

use super::*;
use crate::testing::{respellings, seeded};

const SLURM: &str = "\
# A comment = with [ odd text
SwitchName=top Switches=mid,c LinkSpeed=200
switchname = mid SWITCHES=a,b  # trailing
SwitchName=a Nodes=n[1-2],\\
  n3
SwitchName=b \\
  Nodes=\"n[04-05]\"
SwitchName=c Nodes=n6,login
";

#[test]
fn slurm_switches_and_blocks_become_tiers() {
    assert_eq!(shape(&read_slurm(SLURM).unwrap()), "(((n04 n05) (n1 n2 n3)) ((n6)))");
    let blocks =
        "BlockName=a Nodes=n[1-2]\nBlockName=empty\nBlockName=b Nodes=n3\nBlockSizes=2,4\n";
    assert_eq!(shape(&read_slurm(blocks).unwrap()), "((n1 n2) (n3))");
}

#[test]
fn line_endings_marks_tabs_and_blanks_change_nothing() {
    let fabric = Cabling::of("n1-A n2-B A-S B-S").ibnetdiscover();
    for (text, parse) in [(SLURM, read_slurm as fn(&str) -> _), (&fabric, read_ibnetdiscover)] {
        for variant in
            respellings(text).into_iter().chain([text.replace(' ', "\t"), text.replace('\t', "  ")])
        {
            assert_eq!(parse(&variant).unwrap(), parse(text).unwrap(), "{variant:?}");
            assert_eq!(ibnetdiscover::recognizes(variant.as_bytes()).unwrap(), text != SLURM);
        }
    }
}

#[test]
fn slurm_errors_name_the_line() {
    for (text, expected) in [
        ("SwitchName=a Nodes=n1\nSwitchName=b", "line 2: a switch needs either Nodes or Switches"),
        ("\nSwitchName=a Nodes=n1 Switches=b", "line 2: a switch needs either Nodes or Switches"),
        ("SwitchName=a Nodes=n[1-", "line 1: a [ is not closed"),
        ("SwitchName=a Nodes=n1,", "line 1: a list ends with a comma"),
        ("SwitchName=a Nodes=n1\nSwitchNa", "line 2: expected Key=value"),
        ("Include other.conf", "line 1: expected Key=value"),
        ("SwitchName=a \\\n", "line 1: it is continued, but the file ends"),
        (
            "SwitchName=t Switches=a,b\nSwitchName=a Nodes=n1",
            "line 1: it lists a switch that is not defined",
        ),
        (
            "SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2",
            "line 2: its name is defined at line 1 already",
        ),
        (
            "SwitchName=a Switches=b\nSwitchName=b Switches=a",
            "line 1: the switches below this one form a cycle",
        ),
        (
            "SwitchName=a Nodes=n1\nBlockName=b Nodes=n2",
            "line 2: switches and blocks cannot be mixed",
        ),
        ("BlockName=a Nodes=n1\nBlockName=b", "line 2: a block needs Nodes"),
        ("SwichName=a Nodes=n1", "line 1: it has no SwitchName or BlockName"),
        (
            "SwitchName=a Nodes=n[1-150000]\nSwitchName=b Nodes=m[1-150000]",
            "line 2: the lists expand to over",
        ),
        ("# nothing\n", "it has no host on a switch"),
    ] {
        let error = format!("{:#}", read_slurm(text).unwrap_err());
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn ibnetdiscover_output_cut_anywhere_is_refused_or_complete() {
    let text = Cabling::of("n1-A n2-A n3-B A-S B-S").ibnetdiscover();
    let whole = read_ibnetdiscover(&text).unwrap();
    for cut in text.find("\n[1]").unwrap() + 2..text.len() {
        match read_ibnetdiscover(&text[..cut]) {
            Ok(graph) => assert_eq!(graph, whole),
            Err(error) => assert!(error.to_string().starts_with("line "), "{error:#}"),
        }
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn damaged_files_never_panic(cut in 0.0..1.0, length in 0..40usize, noise in r#"(?s)([\[\]",=\\#0-9 \n-]|.){0,8}"#) {
        let cabling = Cabling::of("n1-A n2-B A-S B-S");
        for text in [SLURM, &cabling.ibnetdiscover(), &cabling.ufm()] {
            let at = (text.len() as f64 * cut) as usize;
            let text = format!(
                "{}{noise}{}",
                &text[..at],
                text.get(at + length..).unwrap_or_default(),
            );
            for graph in [
                read_slurm(&text),
                read_ibnetdiscover(&text),
                read_ufm(text.as_bytes(), true),
            ].iter().flatten() {
                prop_assert!(tree(graph).iter().all(|domain| domain.nodes.is_empty() != domain.children.is_empty()));
            }
        }
    }
}
