//! Volcano as its own chart installs it, with the programs run as processes on loopback.

use std::os::unix::process::CommandExt;

use http::Method;
use tests::{PodRunner, batch, free_port, manager_command, output, program};

use super::*;

const NAMESPACE: &str = "volcano-system";

pub struct Installation {
    /// Declared first, so that the programs stop before the control plane does.
    running: Vec<Box<dyn Send>>,
    pub cluster: ControlPlane,
    objects: Vec<Value>,
}

impl Installation {
    /// Installs the chart's CRDs, roles and configuration, but starts none of its programs.
    /// `custom` is the chart value of that name.
    pub fn new(custom: Value) -> Result<Self> {
        let cluster = ControlPlane::start_without_crds()?;
        let (kube, files) = (&cluster.kube, &cluster.files);
        let mut helm = Command::new(program("helm")?);
        helm.env_clear().env("HOME", files.path("helm"));
        helm.args(["template", "volcano", "--namespace", NAMESPACE])
            .arg(upstream("VOLCANO_CHART")?);
        helm.args([
            "--values",
            &files.write("values.json", json!({"custom": custom}).to_string())?,
        ]);
        let objects: Vec<Value> = serde_saphyr::from_multiple(&output(&mut helm)?)?;

        kube.create(json!({"kind": "Namespace", "metadata": {"name": NAMESPACE}}))?;
        let kinds = [
            "CustomResourceDefinition",
            "ServiceAccount",
            "ClusterRole",
            "ClusterRoleBinding",
            "ConfigMap",
        ];
        kube.create_all(
            objects.iter().filter(|it| kinds.iter().any(|kind| it["kind"] == *kind)).cloned(),
        )?;
        for kind in tests::BATCH_KINDS.into_iter().chain(["PodGroup", "HyperNode"]) {
            eventually("a CRD to be served", || kube.list(kind))?;
        }
        Ok(Self { running: Vec::new(), cluster, objects })
    }

    /// Installs Volcano on four nodes, and starts everything except Volcano's controller manager.
    pub fn whole(custom: Value) -> Result<Self> {
        let mut this = Self::new(custom)?;
        let (cluster, kube) = (&this.cluster, &this.cluster.kube);
        let room = json!({"cpu": "8", "memory": "16Gi", "pods": "110"});
        let status = json!({"status": {"capacity": room, "allocatable": room}});
        kube.create_all((0..4).map(|number| node(&format!("kwok-node-{number}"), status.clone())))?;

        let controllers = "namespace,garbagecollector,serviceaccount,replicationcontroller,replicaset,pvc-protection,pv-protection";
        let mut kube_scheduler = Command::new(program("kube-scheduler")?);
        kube_scheduler.args(["--secure-port=0", "--leader-elect=false", "--kubeconfig"]);
        this.running = vec![
            Box::new(this.start_admission()?),
            Box::new(this.start_scheduler()?),
            Box::new(cluster.start_controllers(controllers, &[])?),
            Box::new(Process::start(kube_scheduler.arg(cluster.kubeconfig(User::Admin)?))?),
            Box::new(PodRunner::start(kube, None)),
        ];
        this.cluster.kube.wait_to_exist("Queue", "default")?;
        Ok(this)
    }

    fn find(&self, kind: &str, name: &str) -> &Value {
        self.objects.iter().find(|it| it["kind"] == kind && name_of(it) == name).unwrap()
    }

    fn start_admission(&self) -> Result<Process> {
        let (cluster, port) = (&self.cluster, free_port()?);
        let (url, mut paths) = (format!("https://127.0.0.1:{port}"), Vec::new());
        for configuration in self.objects.iter().filter(|object| object["webhooks"].is_array()) {
            let mut configuration = configuration.clone();
            let client = &mut configuration["webhooks"][0]["clientConfig"];
            paths.push(client["service"]["path"].as_str().unwrap().to_owned());
            *client = json!({"url": format!("{url}{}", paths.last().unwrap())});
            cluster.kube.create(configuration)?;
        }
        let mut command = Command::new(upstream("VOLCANO_WEBHOOK_MANAGER")?);
        command.env_clear().args(["--kubeconfig", &cluster.kubeconfig(User::Admin)?]);
        command.args([
            "--listen-address=127.0.0.1",
            "--port",
            &port.to_string(),
            "--webhook-url",
            &url,
        ]);
        command.args(["--enabled-admission", &paths.join(",")]);
        command.args(["--tls-cert-file", &cluster.files.path("tls.crt")]);
        command.args(["--tls-private-key-file", &cluster.files.path("tls.key")]);
        command.args(["--ca-cert-file", &cluster.files.write("ca.crt", &cluster.certificate.ca)?]);
        let mut admission = Process::start(&mut command)?;
        admission.wait_until("admission", |_| {
            let job = batch::job("probe", &[batch::task("a", 1, "")], json!({"queue": "none"}));
            let refusal =
                cluster.kube.create_with(job, "?dryRun=All").err().context("it is not called")?;
            ensure!(refusal.to_string().contains("denied the request"), refusal);
            cluster.kube.create_with(batch::object("Queue", "root", json!({})), "?dryRun=All")
        })?;
        Ok(admission)
    }

    fn start_scheduler(&self) -> Result<Process> {
        let files = &self.cluster.files;
        let configuration = &self.find("ConfigMap", "volcano-scheduler-configmap")["data"];
        let configuration = configuration["volcano-scheduler.conf"].as_str().unwrap();
        let mut command = Command::new(upstream("VOLCANO_SCHEDULER")?);
        command.env_clear().env("DEBUG_SOCKET_DIR", files.path("sockets"));
        command.args(["--leader-elect=false", "--cache-dumper=false"]);
        command.args(["--scheduler-conf", &files.write("scheduler.conf", configuration)?]);
        Process::start(command.args(["--kubeconfig", &self.cluster.kubeconfig(User::Admin)?]))
    }

    /// Gives a command the arguments, environment and ServiceAccount of the chart's Deployment.
    /// Only the addresses differ, so that it stays on loopback.
    fn as_deployment(&self, mut command: Command) -> Result<Command> {
        let pod = &self.find("Deployment", "volcano-controllers")["spec"]["template"]["spec"];
        let (container, text) =
            (&pod["containers"][0], |value: &Value| value.as_str().unwrap().to_owned());
        let account =
            Kube::path("ServiceAccount", &format!("{NAMESPACE}/{}", text(&pod["serviceAccount"])))?;
        let token =
            self.cluster.kube.send(Method::POST, &format!("{account}/token"), &json!({}))?;
        command.env_clear().args(container["args"].as_array().unwrap().iter().map(text));
        command.envs(
            container["env"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| (text(&it["name"]), text(&it["value"]))),
        );
        command.args(["--listen-address=127.0.0.1:0", "--healthz-address=127.0.0.1:0"]);
        command.args([
            "--kubeconfig",
            &self.cluster.kubeconfig_for(&text(&token["status"]["token"]))?,
        ]);
        Ok(command)
    }

    pub fn start_ours(&self, flags: &[&str]) -> Result<Manager> {
        let mut command = self.as_deployment(manager_command()?)?;
        Manager::spawn(command.arg0("/vc-controller-manager").args(flags))?.ready()
    }

    pub fn start_theirs(&self) -> Result<Process> {
        Process::start(&mut self.as_deployment(Command::new(upstream(CONTROLLER_MANAGER)?))?)
    }
}
