//! Tells the tests which of their optional inputs are there, so that the others show as ignored.

const INPUTS: [&str; 9] = [
    "EARLIER_RELEASE",
    "UPSTREAM_CRDS",
    "UPSTREAM_DATA",
    "VOLCANO_CONTROLLER_MANAGER",
    "VOLCANO_SCHEDULER",
    "VOLCANO_WEBHOOK_MANAGER",
    "VOLCANO_CHART",
    "VOLCANO_E2E",
    "AWS_CLOUD_CONTROLLER_MANAGER",
];

fn main() {
    for variable in INPUTS {
        println!("cargo::rerun-if-env-changed={variable}");
        println!("cargo::rustc-check-cfg=cfg({variable})");
        if std::env::var_os(variable).is_some() {
            println!("cargo::rustc-cfg={variable}");
        }
    }
}
