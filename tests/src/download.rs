//! The makers' own releases, for a machine with no conda.

use std::{env::consts, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{SHA256, digest};

use crate::{
    output,
    programs::{ETCD, HELM, KUBERNETES, PROMETHEUS},
};

pub(crate) struct Release {
    url: String,
    /// A bare SHA-256, or lines of `<SHA-256> <file>`.
    checksums_url: String,
    /// The program's path in the archive, if the download is one.
    member: Option<String>,
}

pub(crate) fn release_of(name: &str) -> Result<Release> {
    let platform = match (consts::OS, consts::ARCH) {
        ("linux", "x86_64") => "amd64",
        ("linux", "aarch64") => "arm64",
        _ => bail!(
            "Kubernetes releases its servers for Linux only. Set KUBEBUILDER_ASSETS to a folder \
             with {name}"
        ),
    };
    let on_github = |repository: &str, version: &str, stem: String, checksums: &str| {
        let folder = format!("https://github.com/{repository}/releases/download/v{version}");
        Release {
            url: format!("{folder}/{stem}.tar.gz"),
            checksums_url: format!("{folder}/{checksums}"),
            member: Some(format!("{stem}/{name}")),
        }
    };
    Ok(match name {
        "etcd" | "etcdctl" => {
            on_github("etcd-io/etcd", ETCD, format!("etcd-v{ETCD}-linux-{platform}"), "SHA256SUMS")
        }
        "prometheus" => on_github(
            "prometheus/prometheus",
            PROMETHEUS,
            format!("prometheus-{PROMETHEUS}.linux-{platform}"),
            "sha256sums.txt",
        ),
        "helm" => {
            let url = format!("https://get.helm.sh/helm-v{HELM}-linux-{platform}.tar.gz");
            Release {
                checksums_url: format!("{url}.sha256sum"),
                url,
                member: Some(format!("linux-{platform}/helm")),
            }
        }
        _ => {
            let url =
                format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/linux/{platform}/{name}");
            Release { checksums_url: format!("{url}.sha256"), url, member: None }
        }
    })
}

impl Release {
    /// Puts the program at `folder/bin/name`.
    pub(crate) fn install(&self, name: &str, folder: &Path) -> Result<()> {
        let fetch = |url: &str| {
            let mut curl = Command::new("curl");
            curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", url]);
            curl
        };
        fs::create_dir_all(folder.join("bin"))?;
        let (mut download, program) = (folder.join("download"), folder.join("bin").join(name));
        output(fetch(&self.url).arg("--output").arg(&download))?;

        let (checksums, file) = (
            output(&mut fetch(&self.checksums_url))?,
            self.url.rsplit('/').next().unwrap_or_default(),
        );
        let mut lines = checksums.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let expected = lines.find(|words| {
            words.len() == 1
                || words.get(1).is_some_and(|listed| listed.trim_start_matches('*') == file)
        });
        let expected = expected
            .with_context(|| format!("{} has no checksum for {file}", self.checksums_url))?[0];
        let actual: String = digest(&SHA256, &fs::read(&download)?)
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        ensure!(actual == expected, "{} has the SHA-256 {actual}, not {expected}", self.url);

        if let Some(member) = &self.member {
            output(
                Command::new("tar").arg("-xzf").arg(&download).arg("-C").arg(folder).arg(member),
            )?;
            fs::remove_file(std::mem::replace(&mut download, folder.join(member)))?;
        }
        fs::rename(download, &program)?;
        Ok(fs::set_permissions(program, fs::Permissions::from_mode(0o755))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scratch;

    #[test]
    fn a_download_is_installed_only_with_the_right_checksum() -> Result<()> {
        let (site, target) = (Scratch::new()?, Scratch::new()?);
        site.write("tool", "#!/bin/sh\necho works\n")?;
        output(
            Command::new("tar").args(["-czf", "tool.tar.gz", "tool"]).current_dir(site.path("")),
        )?;
        let sums = output(
            Command::new("sha256sum").args(["tool", "tool.tar.gz"]).current_dir(site.path("")),
        )?;
        let install = |file: &str, sums: &str, member: Option<&str>| {
            let (url, checksums_url) = (
                format!("file://{}", site.path(file)),
                format!("file://{}", site.write("sums", sums)?),
            );
            Release { url, checksums_url, member: member.map(Into::into) }
                .install("tool", target.path("").as_ref())?;
            output(Command::new("sh").args([
                "-c",
                "test -x \"$0\" && sh \"$0\"",
                &target.path("bin/tool"),
            ]))
        };
        assert!(
            install("tool", &"0".repeat(64), None)
                .unwrap_err()
                .to_string()
                .contains("has the SHA-256")
        );
        assert!(!Path::new(&target.path("bin/tool")).exists());
        assert_eq!(install("tool", &sums[..64], None)?, "works\n");
        assert_eq!(install("tool.tar.gz", &sums, Some("tool"))?, "works\n");
        Ok(())
    }
}
