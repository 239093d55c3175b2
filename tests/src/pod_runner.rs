//! Stands in for the kubelets of all nodes. It reads a pod's command as text, and never runs it.

use std::{
    collections::HashMap,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use crate::{
    Kube,
    batch::{bind, delete_pod, key_of, report},
};

const SECOND: Duration = Duration::from_secs(1);

/// Starts bound pods, ends them as their commands say, and removes deleted ones, until it is dropped.
pub struct PodRunner(Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>);

/// Since when each pod has been in its present state.
type Seen = HashMap<(String, &'static str), Instant>;

impl PodRunner {
    /// With a `node`, it also stands in for the scheduler: it admits each Volcano Job's PodGroup, and
    /// binds the Job's pods to that node.
    pub fn start(kube: &Kube, node: Option<&'static str>) -> Self {
        let (kube, (stop, stopped)) = (kube.clone(), mpsc::channel());
        let thread = thread::spawn(move || {
            let mut seen = Seen::new();
            while stopped.recv_timeout(SECOND / 5) == Err(mpsc::RecvTimeoutError::Timeout) {
                // Like a kubelet, it rides out any error.
                node.map(|_| admit_groups(&kube));
                for pod in list_all(&kube, "/api/v1/pods").unwrap_or_default() {
                    tend(&kube, &pod, node, &mut seen).ok();
                }
            }
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for PodRunner {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

fn list_all(kube: &Kube, path: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(kube.send(Method::GET, path, &Value::Null)?["items"].take())?)
}

fn is_of_volcano_job(object: &Value) -> bool {
    object["metadata"]["ownerReferences"][0]["apiVersion"] == "batch.volcano.sh/v1alpha1"
}

fn admit_groups(kube: &Kube) -> Result<()> {
    for group in list_all(kube, "/apis/scheduling.volcano.sh/v1beta1/podgroups")? {
        if is_of_volcano_job(&group) && group["status"]["phase"].is_null() {
            kube.patch("PodGroup", &key_of(&group), json!({"status": {"phase": "Inqueue"}}))?;
        }
    }
    Ok(())
}

fn tend(kube: &Kube, pod: &Value, node: Option<&str>, seen: &mut Seen) -> Result<()> {
    if node.is_some() && !is_of_volcano_job(pod) {
        return Ok(());
    }
    if pod["spec"]["nodeName"].is_null() {
        return node.map_or(Ok(()), |node| bind(kube, &key_of(pod), node));
    }
    let mut time_in = |state| {
        seen.entry((pod["metadata"]["uid"].to_string(), state))
            .or_insert_with(Instant::now)
            .elapsed()
    };
    let container = &pod["spec"]["containers"][0];
    let words =
        ["command", "args"].into_iter().filter_map(|part| container[part].as_array()).flatten();
    let command = Vec::from_iter(words.filter_map(Value::as_str)).join(" ");
    let time_to_start = SECOND * if command.contains("ray start") { 6 } else { 1 };
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        if time_in("deleted") >= 2 * SECOND {
            delete_pod(kube, pod, true)?;
        }
    } else if pod["status"]["phase"] == "Pending" && time_in("bound") >= time_to_start {
        report(kube, pod, None)?;
    } else if pod["status"]["phase"] == "Running"
        && let Some((time, code)) = end_of(&command, pod)
        && time_in("running") >= time
    {
        report(kube, pod, Some(code))?;
    }
    Ok(())
}

/// After how long the command would end, and with which code. `None` if it runs on.
fn end_of(command: &str, pod: &Value) -> Option<(Duration, i32)> {
    let has = |texts: &[&str]| texts.iter().any(|text| command.contains(text));
    let number_after = |word: &str| {
        let digits = command.split_once(word)?.1.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse::<u32>().ok()
    };
    let is_parameter_server = pod["metadata"]["labels"]["volcano.sh/task-spec"] == "ps";
    if matches!(command.trim(), "" | "sh -c")
        || is_parameter_server
        || has(&["sshd -D", "ray start"])
    {
        return None;
    }
    if has(&["mpiexec", "mnist"]) {
        return Some((6 * SECOND, 0));
    }
    let code =
        if has(&["xxx", "xyz", "sh fake.sh"]) { 127 } else { number_after("exit ").unwrap_or(0) };
    Some((SECOND * number_after("sleep ").unwrap_or(0), code as i32))
}
