//! A real etcd on loopback, which can go back in time.

use std::{fs, process::Command};

use anyhow::Result;

use crate::{Process, Scratch, free_port, output, program};

pub(crate) struct Etcd {
    pub(crate) address: String,
    peer_url: String,
    process: Option<Process>,
    files: Scratch,
}

impl Etcd {
    pub(crate) fn start() -> Result<Self> {
        let mut etcd = Self {
            address: format!("127.0.0.1:{}", free_port()?),
            peer_url: format!("http://127.0.0.1:{}", free_port()?),
            process: None,
            files: Scratch::new()?,
        };
        etcd.run()?;
        Ok(etcd)
    }

    pub(crate) fn save(&self) -> Result<()> {
        let endpoints = format!("--endpoints={}", self.address);
        let mut save = Command::new(program("etcdctl")?);
        output(save.args([&endpoints, "snapshot", "save", &self.files.path("snapshot")])).map(drop)
    }

    pub(crate) fn restore(&mut self) -> Result<()> {
        self.process = None;
        fs::remove_dir_all(self.files.path("data"))?;
        // The command moved to etcdutl, which the pinned etcd does not have yet.
        let mut restore = Command::new(program("etcdutl").or_else(|_| program("etcdctl"))?);
        restore.args(["snapshot", "restore", &self.files.path("snapshot")]);
        output(restore.args(self.member_flags()))?;
        self.run()
    }

    fn member_flags(&self) -> [String; 3] {
        [
            format!("--data-dir={}", self.files.path("data")),
            format!("--initial-advertise-peer-urls={}", self.peer_url),
            format!("--initial-cluster=default={}", self.peer_url),
        ]
    }

    fn run(&mut self) -> Result<()> {
        let mut etcd = Command::new(program("etcd")?);
        etcd.env("ETCD_UNSUPPORTED_ARCH", "arm64").args(self.member_flags()).args([
            format!("--listen-client-urls=http://{}", self.address),
            format!("--advertise-client-urls=http://{}", self.address),
            format!("--listen-peer-urls={}", self.peer_url),
            "--quota-backend-bytes=8000000000".into(),
            "--unsafe-no-fsync".into(),
        ]);
        self.process = Some(Process::start(&mut etcd)?);
        Ok(())
    }
}
