//! Child processes and folders that never outlive this process, however it ends.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use anyhow::{Context, Result, ensure};

use crate::eventually;

/// A shell that runs one command once its standard input closes, as it does when we die.
/// Destructors would not run after Ctrl-C, SIGKILL, or for a static.
struct Undertaker(Child);

impl Undertaker {
    fn new(command: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read _; {command}"), "sh"]).arg(argument);
        // In a group of its own, so that Ctrl-C does not reach it.
        Ok(Self(
            shell
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?,
        ))
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    _undertaker: Undertaker,
}

impl Scratch {
    /// An empty one.
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("controller-manager-").tempdir()?;
        Ok(Self { _undertaker: Undertaker::new("sleep 1; rm -rf \"$1\"", folder.path())?, folder })
    }

    /// The path of a name in it.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Replaces a file in one step, as a mounted volume does, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<String> {
        let (draft, path) = (self.path(&format!("{name}.draft")), self.path(name));
        fs::write(&draft, contents)?;
        fs::rename(draft, &path)?;
        Ok(path)
    }
}

/// A running program, which is killed when this is dropped.
pub struct Process {
    child: Child,
    undertaker: Option<Undertaker>,
    log: PathBuf,
    _folder: Scratch,
}

impl Process {
    /// Starts a program, with its output going to a log.
    pub fn start(command: &mut Command) -> Result<Self> {
        let folder = Scratch::new()?;
        let log = PathBuf::from(folder.path("log"));
        let file = File::create(&log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let child =
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self {
            undertaker: Some(Undertaker::new("kill -KILL \"$1\"", child.id().to_string())?),
            child,
            log,
            _folder: folder,
        })
    }

    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Sends a signal such as `TERM`.
    pub fn signal(&self, name: &str) -> Result<()> {
        ensure!(self.undertaker.is_some(), "the process has ended");
        output(Command::new("sh").args([
            "-c",
            "kill -s \"$1\" \"$2\"",
            "sh",
            name,
            &self.id().to_string(),
        ]))
        .map(drop)
    }

    /// Its exit status, if it has ended.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        // Its ID may now be given to another process.
        self.undertaker.take_if(|_| status.is_some());
        Ok(status)
    }

    /// Waits for `check` to succeed, and fails at once, with the log, if the program ends first.
    pub fn wait_until<T>(
        &mut self,
        what: &str,
        mut check: impl FnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        let outcome = eventually(what, || {
            if self.status()?.is_some() { Ok(None) } else { check(self).map(Some) }
        });
        outcome.and_then(|value| value.context("the program has ended")).with_context(|| {
            let log = self.log();
            format!(
                "waiting for {what}. The log ends:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            )
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.undertaker = None;
        self.child.wait().ok();
    }
}

/// Runs a command to its end, and returns what it printed. An error holds its standard error.
pub fn output(command: &mut Command) -> Result<String> {
    let name = Path::new(command.get_program()).display().to_string();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// A loopback port below the ephemeral range, so that no outgoing connection takes it meanwhile.
pub fn free_port() -> Result<u16> {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..10_000).into());
    let mut candidates =
        (0..10_000).map(|_| 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 10_000) as u16);
    candidates
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .context("no port is free")
}
