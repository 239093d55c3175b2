//! The `aws` provider behind a proxy, at other endpoints, and beside other clusters.

use super::{aws::start, ec2_stand_in::*, *};

#[test]
fn ec2_and_sts_are_called_at_their_overrides_through_the_proxy() -> Result<()> {
    let (cluster, proxy) = (empty_cluster()?, Ec2::start([0])?);
    let section = |label, service, region, host| {
        format!(
            "[ServiceOverride \"{label}\"]\n\tService = {service}\n\tRegion = {region}\n\
             \tURL = http://{host}.invalid\n\tSigningRegion = signing-{label}\n"
        )
    };
    let ini = [
        "[Global]\nRoleARN=arn:aws:iam::123456789012:role/nodes\nSourceARN=arn:aws:eks:::c\n"
            .into(),
        "KubernetesClusterName=c\n".into(),
        section(0, "ec2", "eu-west-1", "elsewhere"),
        section(1, "ec2", "us-east-1", "ec2"),
        section(2, "elasticloadbalancing", "us-east-1", "elb"),
        section(3, "STS", "us-east-1", "sts"),
    ];
    let mut command = command(&cluster)?;
    use_aws(&mut command, "http://127.0.0.1:0")
        .args(["--cloud-config", &cluster.files.write("cloud.conf", ini.concat())?])
        .envs([("HTTPS_PROXY", &proxy.server.url["http://".len()..]), ("NO_PROXY", "a.test,")]);
    let manager = Manager::spawn(&mut command)?.ready()?;
    manager.wait_for_log("ignoring the unknown key kubernetesclustername")?;
    cluster.kube.create(uninitialized_node("n", with_id(&provider_id(0))))?;
    wait_for_taints(&cluster.kube, "n", &[])?;

    let header =
        |action: &str, name: &str| proxy.state().headers[action][name].to_str().unwrap().to_owned();
    assert_eq!(header("DescribeInstances", "host"), "ec2.invalid");
    assert!(header("DescribeInstances", "authorization").contains("/signing-1/ec2/"));
    let [host, account, source, signature] =
        ["host", "x-amz-source-account", "x-amz-source-arn", "authorization"]
            .map(|name| header("AssumeRole", name));
    assert_eq!([host, account, source], ["sts.invalid", "123456789012", "arn:aws:eks:::c"]);
    assert!(signature.contains("/signing-3/sts/") && signature.contains(";x-amz-source-arn"));
    Ok(())
}

#[test]
fn without_a_cluster_id_the_other_nodes_show_which_instances_are_ours() -> Result<()> {
    let (cluster, ec2) = (empty_cluster()?, Ec2::start([])?);
    let (ours, theirs) = ("kubernetes.io/cluster/prod", "kubernetes.io/cluster/dev");
    let instances = [
        ("ip-0.a", ours),
        ("ip-1.a", theirs),
        ("ip-2.a", theirs),
        ("ip-2.a", ours),
        ("ip-4.a", ours),
        ("ip-5.a", theirs),
    ];
    ec2.state().instances.extend((0..).zip(instances.map(|(name, key)| Instance {
        name: Some(name),
        tag: Some((key, "owned")),
        ..Instance::default()
    })));
    let kube = &cluster.kube;
    let join = |name| kube.create(uninitialized_node(name, json!({})));
    join("ip-0.a")?;
    join("ip-5.a")?;
    let manager = start(&cluster, &ec2, &[])?;
    kube.wait_for_event("ip-5.a", "and the other Nodes for dev and prod")?;
    // The edit triggers a look-up in which this Node is alone in its batch.
    kube.patch("Node", "ip-5.a", labelled(json!({"again": "1"})))?;
    holds_for(3, "neither is initialised", || {
        cluster.writes()?.is_empty().then_some(()).context("one is")
    })?;
    join("ip-4.a")?;
    wait_for_taints(kube, "ip-0.a", &[])?;
    kube.create_all(["ip-1.a", "ip-2.a"].map(|name| uninitialized_node(name, json!({}))))?;
    kube.wait_for("Node", "ip-2.a", "/spec/providerID", provider_id(3))?;
    for name in ["ip-1.a", "ip-5.a"] {
        kube.wait_for_event(name, "is tagged for the cluster dev, and the other Nodes for prod")?;
        kube.check("Node", name, "/spec/providerID", Value::Null)?;
    }
    manager.wait_for_log("without a cluster ID")
}
