//! Who asked the API server for what, by its own account.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Scratch, User};

/// A request, as the API server's audit log has it.
#[derive(Debug)]
pub struct Request {
    /// Who made it.
    pub user: String,
    /// Such as `patch`.
    pub verb: String,
    /// Such as `nodes`.
    pub resource: String,
    /// The object's name, if it has one.
    pub name: String,
    /// The answer's status code.
    pub code: u64,
}

impl Request {
    /// Whether it asked for a change, successfully or not.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

/// The requests of everyone but the test and Kubernetes itself. The samples with which stores check
/// themselves come on a timer, so they are left out unless they fail.
pub struct AuditLog {
    path: String,
}

impl AuditLog {
    /// The log, and the API server's flags for it.
    pub(crate) fn new(files: &Scratch) -> Result<(Self, [String; 3])> {
        let unaudited =
            [User::Admin.name(), "system:apiserver", User::KubeControllerManager.name()];
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "None", "users": unaudited},
                {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
                {"level": "Metadata"},
            ],
        });
        let path = files.path("audit.log");
        let flags = [
            format!("--audit-policy-file={}", files.write("audit-policy", policy.to_string())?),
            format!("--audit-log-path={path}"),
            "--audit-log-maxsize=100000".into(),
        ];
        Ok((Self { path }, flags))
    }

    /// The finished requests after an offset in the log, which is then moved past them.
    pub fn requests_after(&self, offset: &mut u64) -> Result<Vec<Request>> {
        let entries = self.entries_after(offset)?.into_iter();
        Ok(entries.filter_map(|(request, is_finished)| is_finished.then_some(request)).collect())
    }

    /// Whether a watch on a resource that began since the log was emptied is still open.
    pub fn is_watched(&self, resource: &str) -> Result<bool> {
        let entries = self.entries_after(&mut 0)?.into_iter();
        let mut watches =
            entries.filter(|(request, _)| request.verb == "watch" && request.resource == resource);
        Ok(watches.next_back().is_some_and(|(_, is_finished)| !is_finished))
    }

    /// The most watches on a resource that a user has had open at once since the log was emptied.
    pub fn most_watches(&self, user: User, resource: &str) -> Result<i32> {
        let mut entries = self.entries_after(&mut 0)?;
        entries.retain(|(it, _)| {
            it.user == user.name() && it.verb == "watch" && it.resource == resource
        });
        let open = entries.iter().scan(0, |open, (_, is_finished)| {
            *open += if *is_finished { -1 } else { 1 };
            Some(*open)
        });
        Ok(open.max().unwrap_or(0))
    }

    pub(crate) fn clear(&self) -> Result<()> {
        Ok(fs::write(&self.path, "")?)
    }

    /// A watch has two entries: one when it opens, and one when it is finished.
    fn entries_after(&self, offset: &mut u64) -> Result<Vec<(Request, bool)>> {
        let (mut file, mut text) = (File::open(&self.path)?, String::new());
        file.seek(SeekFrom::Start(*offset))?;
        file.read_to_string(&mut text)?;
        // The last line may be half written.
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        *offset += text.len() as u64;
        let entry = |event: Value| {
            let text = |pointer| {
                event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
            };
            let request = Request {
                user: text("/user/username"),
                verb: text("/verb"),
                resource: text("/objectRef/resource"),
                name: text("/objectRef/name"),
                code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            };
            (request, event["stage"] != "ResponseStarted")
        };
        let events = text
            .lines()
            .filter_map(|line| serde_json::from_str(line.trim_start_matches('\0')).ok());
        let is_sample = |event: &Value| {
            event["requestURI"].as_str().is_some_and(|uri| uri.ends_with("limit=32"))
                && event["responseStatus"]["code"] == 200
        };
        Ok(events.filter(|event| !is_sample(event)).map(entry).collect())
    }
}
