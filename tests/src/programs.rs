//! Finds the programs that tests need, or installs pinned builds of them under `target/`.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use crate::{download, output, repository};

pub(crate) const KUBERNETES: &str = "1.34.3";
pub(crate) const ETCD: &str = "3.4.16";
pub(crate) const HELM: &str = "4.2.0";
pub(crate) const PROMETHEUS: &str = "2.34.0";
const MOTO: &str = "5.2.7";

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// The path of `etcd`, `etcdctl`, `helm`, `prometheus`, or a server such as `kube-apiserver`.
pub fn program(name: &str) -> Result<PathBuf> {
    let in_assets = env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(name));
    if let Some(path) = in_assets.filter(|path| path.is_file()).or_else(|| on_path(name)) {
        return Ok(path);
    }
    let (package, version) = match name {
        "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" => {
            ("kubernetes-server", KUBERNETES)
        }
        "etcd" | "etcdctl" => ("etcd", ETCD),
        "helm" => ("kubernetes-helm", HELM),
        "prometheus" => ("prometheus", PROMETHEUS),
        _ => bail!("{name} is not on PATH"),
    };
    let folder = match ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) {
        Some(conda) => install_once(&format!("{package}-{version}"), |folder| {
            let mut create = Command::new(conda);
            create.args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
            ]);
            output(create.arg(folder).arg(format!("{package}={version}"))).map(drop)
        }),
        None => install_once(&format!("{name}-{version}-release"), |folder| {
            download::release_of(name)?.install(name, folder)
        }),
    };
    Ok(folder?.join("bin").join(name))
}

/// The path of moto's server, which needs Python 3 to install.
pub fn moto_server() -> Result<PathBuf> {
    let folder = install_once(&format!("moto-{MOTO}"), |folder| {
        output(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        let requirement = format!("moto[server,ec2]=={MOTO}");
        output(Command::new(folder.join("bin/python")).args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            &requirement,
        ]))
        .map(drop)
    });
    Ok(folder?.join("bin/moto_server"))
}

/// Safe against other threads and processes, and against an install that was cut off.
fn install_once(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let tools = repository().join("target/tools");
    fs::create_dir_all(&tools)?;
    let lock = File::create(tools.join("lock"))?;
    let (folder, receipt) = (tools.join(name), tools.join(name).join("installed"));
    if !receipt.exists() {
        lock.lock()?;
    }
    if !receipt.exists() {
        eprintln!("Installing {name} under target/tools");
        fs::remove_dir_all(&folder).ok();
        install(&folder).with_context(|| format!("cannot install {name}"))?;
        fs::write(receipt, "")?;
    }
    Ok(folder)
}
