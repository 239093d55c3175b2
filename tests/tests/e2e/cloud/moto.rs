//! The `aws` provider against moto's server, with its checks of signatures and policies on.

use http::Request;
use regex::Regex;
use tests::{Process, Web, free_port, moto_server, repository};

use super::{conformance::*, *};

pub struct Moto {
    pub url: String,
    web: Web,
    key_id: String,
    secret: String,
    _process: Process,
}

fn field(xml: &str, name: &str) -> Result<String> {
    Ok(Regex::new(&format!("<{name}>([^<]*)</{name}>"))?
        .captures(xml)
        .with_context(|| format!("no {name} in {xml}"))?[1]
        .into())
}

impl Moto {
    /// Starts moto with a user that has the IAM policy from the manual. moto answers
    /// `DescribeInstanceTopology` with 500.
    pub fn start() -> Result<Self> {
        let port = free_port()?.to_string();
        let mut command = Command::new(moto_server()?);
        command
            .args(["-H", "127.0.0.1", "-p", &port])
            .envs([("AWS_EC2_METADATA_DISABLED", "true"), ("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")]);
        let (url, mut process) =
            (format!("http://127.0.0.1:{port}"), Process::start(&mut command)?);
        let web = Web::new(&url, None)?;
        process.wait_until("moto", |_| web.get("/moto-api/data.json"))?;
        let mut moto =
            Self { url, web, key_id: String::new(), secret: String::new(), _process: process };

        let manual = std::fs::read_to_string(repository().join("docs/cloud-node.md"))?;
        let policy = Regex::new(r#"(?s)```json\n(.*?)```"#)?
            .captures(&manual)
            .context("no policy in the manual")?[1]
            .to_owned();
        moto.call("iam", &[("Action", "CreateUser"), ("UserName", "u")])?;
        moto.call(
            "iam",
            &[
                ("Action", "PutUserPolicy"),
                ("UserName", "u"),
                ("PolicyName", "p"),
                ("PolicyDocument", &policy),
            ],
        )?;
        let key = moto.call("iam", &[("Action", "CreateAccessKey"), ("UserName", "u")])?;
        (moto.key_id, moto.secret) = (field(&key, "AccessKeyId")?, field(&key, "SecretAccessKey")?);
        Ok(moto)
    }

    /// The test's own calls are not signed, so moto's checks are off for their duration.
    fn call(&self, service: &str, parameters: &[(&str, &str)]) -> Result<String> {
        let check_after = |calls: &str| {
            self.web.send(
                Request::post("/moto-api/reset-auth")
                    .header("content-type", "text/plain")
                    .body(calls.into())?,
            )
        };
        let credential = format!(
            "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{service}/aws4_request, \
             SignedHeaders=host, Signature=0"
        );
        let request = Request::post("/")
            .header("authorization", credential)
            .header("content-type", "application/x-www-form-urlencoded");
        check_after("inf")?;
        let (status, body) = self.web.send(
            request.body(
                form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(parameters)
                    .finish()
                    .into(),
            )?,
        )?;
        check_after("0")?;
        ensure!(status == 200, "moto answered {status}: {body}");
        Ok(body)
    }

    fn act_on(&self, action: &str, machine: &Machine) -> Result<()> {
        self.call(
            "ec2",
            &[
                ("Action", action),
                ("InstanceId.1", machine.provider_id.rsplit('/').next().unwrap()),
            ],
        )
        .map(drop)
    }
}

impl Cloud for Moto {
    fn configure(&self, command: &mut Command) {
        use_aws(command, &self.url)
            .envs([("AWS_ACCESS_KEY_ID", &self.key_id), ("AWS_SECRET_ACCESS_KEY", &self.secret)]);
    }

    fn launch(&mut self) -> Result<Machine> {
        let xml = self.call(
            "ec2",
            &[
                ("Action", "RunInstances"),
                ("ImageId", "ami-1"),
                ("InstanceType", "m5.large"),
                ("MinCount", "1"),
                ("MaxCount", "1"),
                ("TagSpecification.1.ResourceType", "instance"),
                ("TagSpecification.1.Tag.1.Key", "kubernetes.io/cluster/test"),
                ("TagSpecification.1.Tag.1.Value", "owned"),
            ],
        )?;
        let provider_id =
            format!("aws:///{}/{}", field(&xml, "availabilityZone")?, field(&xml, "instanceId")?);
        Ok(Machine {
            name: field(&xml, "privateDnsName")?,
            provider_id,
            internal_ip: field(&xml, "privateIpAddress")?,
        })
    }

    fn stop(&mut self, machine: &Machine) -> Result<()> {
        self.act_on("StopInstances", machine)
    }

    fn destroy(&mut self, machine: &Machine) -> Result<()> {
        self.act_on("TerminateInstances", machine)
    }
}

#[test]
fn the_aws_provider_conforms() -> Result<()> {
    check(&mut Moto::start()?)
}

#[test]
fn a_wrong_key_deletes_nothing_and_the_right_one_gives_upstreams_node() -> Result<()> {
    let (cluster, mut moto) = (empty_cluster()?, Moto::start()?);
    let (kube, [alive, gone]) = (&cluster.kube, [moto.launch()?, moto.launch()?]);
    moto.destroy(&gone)?;
    kube.create_all([uninitialized_node(&alive.name, json!({})), down("gone", &gone.provider_id)])?;
    let start = |secret: &str| {
        let mut command = command(&cluster)?;
        moto.configure(&mut command);
        Manager::spawn(command.env("AWS_SECRET_ACCESS_KEY", secret))?.ready()
    };

    let mut manager = start("wrong")?;
    kube.wait_for_event(&alive.name, "the provider failed: AuthFailure")?;
    holds_for(4, "the Node stays", || kube.get("Node", "gone").map(drop))?;
    manager.stop("TERM")?;

    let _manager = start(&moto.secret)?;
    kube.wait_to_go("Node", "gone")?;
    let node = wait_for_taints(kube, &alive.name, &[])?;
    let (ip, name) = (&alive.internal_ip, &alive.name);
    let expected = Regex::new(&format!(
        r"^InternalIP={ip} ExternalIP=[\d.]+ InternalDNS={name} Hostname={name} ExternalDNS=ec2-\S+$"
    ))?;
    assert!(expected.is_match(&addresses(&node)), "{}", addresses(&node));
    assert!(
        node["metadata"]["labels"]["topology.k8s.aws/zone-id"]
            .as_str()
            .unwrap()
            .starts_with("use1-az")
    );
    Ok(())
}
