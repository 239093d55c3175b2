//! The programs that are measured, and how each is started.

use std::{
    env,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tests::{ControlPlane, Manager, Process, Usage, User, program};

use crate::{Flags, fill};

/// What Volcano's chart passes to its controller manager by default.
const CHART_ARGUMENTS: &str = "--logtostderr --enable-healthz=true --enable-metrics=true \
    --leader-elect=false --kube-api-qps=50 --kube-api-burst=100 --worker-threads=3 \
    --worker-threads-for-gc=5 --worker-threads-for-podgroup=5 \
    --sharding-configmap=volcano-sharding-configmap \
    --sharding-configmap-namespace=volcano-system -v=4";
const CHART_ENVIRONMENT: [(&str, &str); 2] =
    [("KUBE_POD_NAMESPACE", "volcano-system"), ("HELM_RELEASE_NAME", "volcano")];
const ON_LOOPBACK: [&str; 2] = ["--listen-address=127.0.0.1:0", "--healthz-address=127.0.0.1:0"];
const NO_RATE_LIMIT: [&str; 2] = ["--kube-api-qps=10000", "--kube-api-burst=10000"];
/// With only this controller, kube-controller-manager caches Pods and Nodes and nothing else.
const ONLY_TAINT_EVICTION: [&str; 3] =
    ["--controllers=taint-eviction-controller", "--leader-elect=false", "--secure-port=0"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    /// The drop-in, with the arguments of Volcano's chart
    DropIn,
    /// Volcano's controller manager, with the same arguments. Needs --volcano
    Volcano,
    /// The drop-in without the chart's rate limit
    DropInUnlimited,
    /// Volcano's controller manager without that limit. Needs --volcano
    VolcanoUnlimited,
    /// The manager with every controller, leader election and webhooks
    EveryController,
    /// kube-controller-manager, caching only Pods and Nodes
    KubeControllerManager,
    /// The commands given with --peer
    Peer,
}

pub struct Contender {
    pub name: String,
    pub role: Role,
    /// A file, or for a peer, a shell command.
    program: PathBuf,
}

pub struct Running {
    pub name: String,
    pub role: Role,
    child: Child,
}

enum Child {
    Ours(Box<Manager>),
    Other(Process),
}

impl Role {
    /// The heading of its column.
    pub fn title(self) -> &'static str {
        match self {
            Self::DropIn => "Drop-in",
            Self::Volcano => "Volcano",
            Self::DropInUnlimited => "Drop-in, no rate limit",
            Self::VolcanoUnlimited => "Volcano, no rate limit",
            Self::EveryController => "Every controller",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::Peer => "Peer",
        }
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::DropIn | Self::DropInUnlimited | Self::EveryController)
    }

    pub fn is_unlimited(self) -> bool {
        matches!(self, Self::DropInUnlimited | Self::VolcanoUnlimited)
    }

    /// Whether it is Volcano's controller manager or the drop-in for it.
    pub fn runs_under_volcanos_chart(self) -> bool {
        self.is_unlimited() || matches!(self, Self::DropIn | Self::Volcano)
    }
}

impl Contender {
    pub fn new(role: Role, program: &Path) -> Self {
        Self { name: role.title().into(), role, program: program.into() }
    }

    /// The programs that the flags select, in the order in which they take turns.
    pub fn selected(flags: &Flags, manager: &Path, drop_in: &Path) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        let is_selected = |role: &&Role| flags.programs.is_empty() || flags.programs.contains(role);
        for &role in Role::value_variants().iter().filter(is_selected) {
            match role {
                Role::DropIn | Role::DropInUnlimited => all.push(Self::new(role, drop_in)),
                Role::EveryController => all.push(Self::new(role, manager)),
                Role::Volcano | Role::VolcanoUnlimited => {
                    let is_missing = flags.volcano.is_none() && flags.programs.contains(&role);
                    ensure!(!is_missing, "--programs names Volcano, so --volcano is required");
                    all.extend(flags.volcano.iter().map(|file| Self::new(role, file)));
                }
                Role::KubeControllerManager => {
                    all.push(Self::new(role, &program("kube-controller-manager")?));
                }
                Role::Peer => all.extend(flags.peer.iter().zip(1..).map(|(line, number)| Self {
                    name: format!("Peer {number}"),
                    ..Self::new(role, line.as_ref())
                })),
            }
            if let Some(baseline) = flags.baseline.as_ref().filter(|_| role.is_ours()) {
                let name = format!("{} (baseline)", role.title());
                all.push(Self { name, ..Self::new(role, baseline) });
            }
        }
        Ok(all)
    }

    /// Its environment and arguments lead to this cluster and no other.
    pub fn command(&self, cluster: &ControlPlane) -> Result<Command> {
        if self.role == Role::EveryController {
            let mut command = Manager::command_for(&self.program, cluster, User::Manager)?;
            command.args([
                "--controllers=*,volcano",
                &format!("--hypernode-configmap={}", fill::DISCOVERY.join("/")),
                "--cloud-provider=static",
                &format!("--cloud-config={}", cluster.files.path(fill::INVENTORY)),
                "--webhook-address=127.0.0.1:0",
                &format!("--tls-cert-file={}", cluster.files.path("tls.crt")),
                &format!("--tls-private-key-file={}", cluster.files.path("tls.key")),
            ]);
            return Ok(command);
        }

        let kubeconfig = cluster.kubeconfig(User::Manager)?;
        let is_shell_command = self.role == Role::Peer;
        let mut command =
            Command::new(if is_shell_command { Path::new("sh") } else { &self.program });
        command.env_clear().env("HOME", "/nonexistent");
        if is_shell_command {
            command.env("PATH", env::var_os("PATH").unwrap_or_default());
            // With exec, the peer takes over the shell's process, which is the one measured.
            let line = format!("exec {}", self.program.display());
            command.env("KUBECONFIG", kubeconfig).args(["-c", &line]);
        } else if self.role.runs_under_volcanos_chart() {
            // Any build of the manager acts as the drop-in when it is started under this name.
            command.arg0("vc-controller-manager").envs(CHART_ENVIRONMENT);
            command.args(CHART_ARGUMENTS.split_whitespace()).args(ON_LOOPBACK);
            command.args(NO_RATE_LIMIT.iter().filter(|_| self.role.is_unlimited()));
            command.args(["--kubeconfig", &kubeconfig]);
        } else {
            command.args(ONLY_TAINT_EVICTION).args(["--kubeconfig", &kubeconfig]);
        }
        Ok(command)
    }

    pub fn start(&self, cluster: &ControlPlane, flags: &[&str]) -> Result<Running> {
        let mut command = self.command(cluster)?;
        let child = if self.role.is_ours() {
            // The previous manager was killed, and this one would wait for its Leases to expire.
            cluster.kube.delete("Lease", "")?;
            let mut manager = Manager::spawn(command.args(flags))?;
            manager.quiet = true;
            Child::Ours(manager.into())
        } else {
            Child::Other(Process::start(&mut command)?)
        };
        Ok(Running { name: self.name.clone(), role: self.role, child })
    }
}

impl Running {
    pub fn manager(&self) -> Result<&Manager> {
        let manager = if let Child::Ours(manager) = &self.child { Some(&**manager) } else { None };
        manager.with_context(|| format!("{} is not a build of this project", self.name))
    }

    pub fn usage(&self) -> Usage {
        match &self.child {
            Child::Ours(manager) => Usage(manager.process.id()),
            Child::Other(process) => Usage(process.id()),
        }
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        let process = match &mut self.child {
            Child::Ours(manager) => &mut manager.process,
            Child::Other(process) => process,
        };
        ensure!(process.status()?.is_none(), "{} has exited:\n{}", self.name, process.log());
        Ok(())
    }
}
