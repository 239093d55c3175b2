//! Tests files that were saved by different editors, truncated or damaged.

use super::*;
use crate::testing::respellings;

pub(super) const SLURM: &str = "\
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
    let cabling = Cabling::of("n1-A n2-B A-S B-S");
    let (fabric, ports) = (cabling.ibnetdiscover(), cabling.port_list());
    for (text, parse) in [
        (SLURM, read_slurm as fn(&str) -> _),
        (&fabric, read_ibnetdiscover),
        (&ports, read_ibnetdiscover),
    ] {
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
        ("SwitchName=a Node=n1", "line 1: it has an unknown key, and neither Nodes nor Switches"),
        ("SwitchName=a Level=1 Nodes=n1", "line 1: its Level is above 0, but it has no Switches"),
        ("\nSwitchName=a Nodes=n1 Switches=b", "line 2: a switch cannot have both"),
        ("SwitchName=a Nodes=n[1-", "line 1: a [ is not closed"),
        ("SwitchName=a Nodes=n1,", "line 1: a list ends with a comma"),
        ("SwitchName=a Nodes=n1\nSwitchNa", "line 2: expected Key=value"),
        ("Include other.conf", "line 1: Include is not supported"),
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
        ("BlockName=a Nodes=n1\nBlockName=b Switches=a", "line 2: blocks cannot have switches"),
        ("SwichName=a Nodes=n1", "line 1: it has no SwitchName, BlockName or RingName"),
        (
            "SwitchName=a Nodes=n[1-150000]\nSwitchName=b Nodes=m[1-150000]",
            "line 2: the lists expand to over",
        ),
        ("# nothing\n", "no host is connected to a switch"),
    ] {
        let error = format!("{:#}", read_slurm(text).unwrap_err());
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn ibnetdiscover_output_cut_anywhere_is_refused_or_complete() {
    let cabling = Cabling::of("n1-A n2-A n3-B A-S B-S");
    for (text, first_port) in [(cabling.ibnetdiscover(), "\n[1]"), (cabling.port_list(), "NDR")] {
        let whole = read_ibnetdiscover(&text).unwrap();
        for cut in text.find(first_port).unwrap() + 2..text.len() {
            match read_ibnetdiscover(&text[..cut]) {
                Ok(graph) => assert_eq!(graph, whole),
                Err(error) => assert!(error.to_string().starts_with("line "), "{error:#}"),
            }
        }
    }
}
