//! Tests the `explain` command's arguments and text output, and the binary as a kubectl plugin.

use std::{fs, os::unix::fs::symlink};

use tests::{manager_command, output};

use crate::support::*;

#[test]
fn as_a_kubectl_plugin_it_takes_the_namespace_and_context_as_kubectl_does() -> Result<()> {
    let cluster = empty_cluster()?;
    cluster.kube.create(pod("plain", json!({"spec": {"schedulerName": null}})))?;
    cluster.kube.patch_status("Pod", "plain", json!({"phase": "Succeeded"}))?;
    let lost = annotated(json!({"scheduling.k8s.io/group-name": "absent\u{1b}[2J"}));
    cluster.kube.create(pod("lost", lost))?;

    let mut config: Value = serde_json::from_slice(&fs::read(cluster.kubeconfig(User::Manager)?)?)?;
    let here = config["contexts"][0].clone();
    let elsewhere = json!({"name": "elsewhere", "context": {"namespace": "kube-system"}});
    config["contexts"] =
        json!([merged(here.clone(), json!({"name": "here"})), merged(here, elsewhere)]);
    config["current-context"] = "elsewhere".into();
    let kubeconfig = cluster.files.write("two-contexts", config.to_string())?;
    let program = cluster.files.path(&format!("kubectl-cm{}", fastrand::u32(..)));
    symlink(manager_command()?.get_program(), &program)?;
    let run = |arguments: &str| {
        let mut command = std::process::Command::new(&program);
        command.env_clear().env("KUBECONFIG", &kubeconfig).args(arguments.split_whitespace());
        output(&mut command).map_err(|error| error.to_string())
    };

    for arguments in [
        "explain pod plain -n default",
        "explain pod default/plain",
        "--context here explain po plain",
        "--scheduler-name explain explain Pod/plain --context=here",
    ] {
        let nothing = "Pod default/plain\n  kubernetes: It has succeeded.\n\n\
            These controllers found nothing that blocks this object.\n";
        assert_eq!(run(arguments).as_deref(), Ok(nothing), "{arguments}");
    }
    let text = run("explain pod default/lost").unwrap();
    assert!(text.starts_with("Pod default/lost\n! podgroup: "), "{text}");
    assert!(text.contains("\n  kubernetes: It has no node."), "a symptom has no mark: {text}");
    assert!(text.contains("\n    To do: ") && !text.contains('\x1b'), "{text}");

    for (arguments, expected) in [
        ("explain pod plain", "there is no Pod kube-system/plain"),
        ("explain job default/plain", "there is no Job default/plain"),
        ("explain pod plain --context=nowhere", "it has no context \"nowhere\""),
        ("explain pod ../x", "a namespace has up to 63"),
        ("explain node default/a", "a Node has no namespace"),
        ("explain queue a", "expected pod, job or node"),
        ("explain pod", "expected a kind and a name"),
        ("cleanup", "unrecognized subcommand"),
        // Without a subcommand, the plugin must not start a manager.
        ("", "Usage: kubectl cm"),
        ("--controllers=podgroup", "requires a subcommand"),
    ] {
        let error = run(arguments).unwrap_err();
        assert!(error.contains(expected), "{arguments}: {error}");
    }
    let mut refused = Manager::command(&cluster, User::Limited)?;
    let error = output(refused.args(["explain", "pod", "plain"])).unwrap_err().to_string();
    assert!(
        error.contains("cannot read Pod default/plain") && error.contains("forbidden"),
        "{error}"
    );
    assert_eq!(cluster.writes()?, [""; 0]);
    Ok(())
}
