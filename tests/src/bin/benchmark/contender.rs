//! The programs that are measured.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tests::{ControlPlane, Manager, Process, Usage, User, program};

use crate::fill;

/// With these, it holds Pods and Nodes and nothing else.
const KUBE_CONTROLLER_MANAGER_FLAGS: &str = "--kubeconfig=\"$KUBECONFIG\" \
    --controllers=taint-eviction-controller --leader-elect=false --secure-port=0";

pub struct Contender {
    pub name: String,
    column: usize,
    program: Program,
}

enum Program {
    Ours(PathBuf),
    Peer(String),
}

pub struct Running {
    pub column: usize,
    child: Child,
}

enum Child {
    Ours(Box<Manager>),
    Peer(Process),
}

impl Contender {
    /// Ours comes first.
    pub fn all(binary: &Path, baseline: Option<&Path>, peers: &[String]) -> Result<Vec<Self>> {
        let default = program("kube-controller-manager")?.display().to_string();
        let default =
            format!("'{}' {KUBE_CONTROLLER_MANAGER_FLAGS}", default.replace('\'', r"'\''"));
        let mut programs = vec![
            ("controller-manager".to_owned(), Program::Ours(binary.into())),
            ("kube-controller-manager".to_owned(), Program::Peer(default)),
        ];
        if let Some(baseline) = baseline {
            programs.push(("baseline".into(), Program::Ours(std::path::absolute(baseline)?)));
        }
        for (command, number) in peers.iter().zip(1..) {
            let path = command.split_whitespace().next().context("a --peer is empty")?;
            let name = format!("peer {number} ({})", path.rsplit('/').next().unwrap_or(path));
            programs.push((name, Program::Peer(command.clone())));
        }
        let contender = |(column, (name, program))| Self { name, column, program };
        Ok(programs.into_iter().enumerate().map(contender).collect())
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.program, Program::Ours(_))
    }

    /// Its environment leads to this cluster and no other.
    pub fn command(&self, cluster: &ControlPlane) -> Result<Command> {
        match &self.program {
            Program::Ours(binary) => {
                let mut command = Manager::command_for(binary, cluster, User::Manager)?;
                command.args([
                    &format!("--hypernode-configmap={}", fill::DISCOVERY.join("/")),
                    "--cloud-provider=static",
                    &format!("--cloud-config={}", cluster.files.path(fill::INVENTORY)),
                    "--webhook-address=127.0.0.1:0",
                    &format!("--tls-cert-file={}", cluster.files.path("tls.crt")),
                    &format!("--tls-private-key-file={}", cluster.files.path("tls.key")),
                ]);
                Ok(command)
            }
            Program::Peer(line) => {
                let mut shell = Command::new("sh");
                shell.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
                shell
                    .env("HOME", "/nonexistent")
                    .env("KUBECONFIG", cluster.kubeconfig(User::Rival)?);
                // With exec, the shell's process becomes the peer's, and so is the one measured.
                shell.args(["-c", &format!("exec {line}")]);
                Ok(shell)
            }
        }
    }

    pub fn start(&self, cluster: &ControlPlane, flags: &[&str]) -> Result<Running> {
        let mut command = self.command(cluster)?;
        let child = if self.is_ours() {
            // The last one was killed, and this one would wait for its Leases to expire.
            cluster.kube.delete("Lease", "")?;
            let mut manager = Manager::spawn(command.args(flags))?;
            manager.quiet = true;
            Child::Ours(manager.into())
        } else {
            Child::Peer(Process::start(&mut command)?)
        };
        Ok(Running { column: self.column, child })
    }
}

impl Running {
    pub fn manager(&self) -> Option<&Manager> {
        if let Child::Ours(manager) = &self.child { Some(manager) } else { None }
    }

    pub fn usage(&self) -> Usage {
        match &self.child {
            Child::Ours(manager) => Usage(manager.process.id()),
            Child::Peer(process) => Usage(process.id()),
        }
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        let process = match &mut self.child {
            Child::Ours(manager) => &mut manager.process,
            Child::Peer(process) => process,
        };
        ensure!(process.status()?.is_none(), "the program has ended:\n{}", process.log());
        Ok(())
    }
}
