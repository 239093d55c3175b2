//! Hetzner's dedicated servers, against a stand-in for Robot.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{conformance::Cloud, hetzner_stand_in::Hetzner, *};
use crate::support::server::{Server, answer};

/// The `Authorization` header for the user `me` with the password `secret`.
const LOGIN: &str = "Basic bWU6c2VjcmV0";

struct Robot {
    server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Each server's name, by number.
    servers: BTreeMap<u32, &'static str>,
    off: Vec<u32>,
    is_over_limit: bool,
    calls: Vec<String>,
}

impl Robot {
    fn start(servers: &[(u32, &'static str)]) -> Result<Self> {
        let servers = servers.iter().copied().collect();
        let state = Arc::new(Mutex::new(State { servers, ..State::default() }));
        let shared = state.clone();
        let server = Server::start(None, move |request, _| {
            let (mut state, path) = (shared.lock(), request.uri.path());
            state.calls.push(path.into());
            let failure = |status, code| {
                answer(status, json!({"error": {"status": status, "code": code, "message": "no"}}))
            };
            match path.strip_prefix("/reset/").map(|number| number.parse().unwrap()) {
                _ if request.headers["authorization"] != LOGIN => failure(401, "UNAUTHORIZED"),
                _ if state.is_over_limit => failure(403, "RATE_LIMIT_EXCEEDED"),
                Some(number) => {
                    let status = if state.off.contains(&number) { "shut off" } else { "running" };
                    answer(200, json!({"reset": {"type": ["hw"], "operating_status": status}}))
                }
                None if state.servers.is_empty() => failure(404, "SERVER_NOT_FOUND"),
                None => answer(200, Value::from_iter(state.servers.iter().map(entry))),
            }
        })?;
        Ok(Self { server, state })
    }

    fn command(&self, cluster: &ControlPlane, cloud: &Hetzner) -> Result<Command> {
        let mut command = command(cluster)?;
        cloud.configure(&mut command);
        command.envs([
            ("ROBOT_ENABLED", "true"),
            ("ROBOT_ENDPOINT", &self.server.url),
            ("ROBOT_USER", "me"),
            ("ROBOT_PASSWORD_FILE", &cluster.files.write("robot-password", "secret\n")?),
        ]);
        Ok(command)
    }
}

fn entry((number, name): (&u32, &&str)) -> Value {
    json!({"server": {
        "server_ip": format!("203.0.113.{number}"),
        "server_ipv6_net": format!("2001:db8:{number}::"),
        "server_number": number,
        "server_name": name,
        "product": "Server Auction",
        "dc": "FSN1-DC10",
        "status": "ready",
        "subnet": null,
    }})
}

#[test]
fn dedicated_servers_are_initialised_stopped_and_deleted_in_few_requests() -> Result<()> {
    let (cluster, cloud) = (empty_cluster()?, Hetzner::start([1, 2])?);
    let robot =
        Robot::start(&[(1, "big"), (2, "server-2"), (3, "off"), (4, "renamed"), (5, "db.test")])?;
    robot.state.lock().off.push(3);
    let (kube, mut command) = (&cluster.kube, robot.command(&cluster, &cloud)?);
    let vswitch =
        json!({"status": {"addresses": [{"type": "InternalIP", "address": "198.51.100.9"}]}});
    kube.create(uninitialized_node("big", vswitch))?;
    kube.create_all(
        ["server-1", "server-2", "db"].map(|name| uninitialized_node(name, json!({}))),
    )?;
    kube.create_all([
        down("off", "hcloud://bm-3"),
        down("old", "hrobot://4"),
        down("gone", "hrobot://9"),
    ])?;
    let _manager =
        Manager::spawn(command.env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack"))?.ready()?;

    let node = kube.wait_for("Node", "big", "/spec/providerID", "hrobot://1")?;
    assert_eq!(
        addresses(&node),
        "Hostname=big ExternalIP=2001:db8:1::1 ExternalIP=203.0.113.1 InternalIP=198.51.100.9"
    );
    for (key, value) in [
        ("instance.hetzner.cloud/provided-by", "robot"),
        ("node.kubernetes.io/instance-type", "Server-Auction"),
        ("topology.kubernetes.io/region", "fsn1"),
        ("topology.kubernetes.io/zone", "fsn1-dc10"),
    ] {
        assert_eq!(node["metadata"]["labels"][key], value);
    }
    kube.wait_for("Node", "server-1", "/spec/providerID", "hcloud://1")?;
    kube.wait_for("Node", "db", "/spec/providerID", "hrobot://5")?;
    kube.wait_for_event("server-2", "both a Cloud server and a dedicated one have this name")?;
    wait_for_taints(kube, "off", &[SHUTDOWN])?;
    kube.wait_to_go("Node", "gone")?;

    robot.state.lock().calls.clear();
    holds_for(2, "the renamed server's Node stays", || kube.get("Node", "old").map(drop))?;
    assert_eq!(deletions(&cluster)?, ["gone"]);
    assert_eq!(robot.state.lock().calls, [""; 0], "the list and the power states are kept");

    // This Node makes the manager cache both lists of servers. The servers that matter for the next
    // two Nodes are added afterwards, so the manager must list again.
    robot.state.lock().servers.insert(8, "twin.a.test");
    kube.create(uninitialized_node("unknown", json!({})))?;
    kube.wait_for_event("unknown", "does not find its instance")?;
    cloud.state().servers.extend([(7, "running"), (9, "running")]);
    cloud.state().names.extend([(7, "web.test"), (9, "twin.b.test")]);
    robot.state.lock().servers.insert(7, "web");
    kube.create_all(["web", "twin"].map(|name| uninitialized_node(name, json!({}))))?;
    kube.wait_for("Node", "web", "/spec/providerID", "hrobot://7")?;
    kube.wait_for_event("twin", "both twin.b.test and twin.a.test")?;

    // This server is missing from the cached list for longer than the grace period, but its Node
    // must not be deleted.
    robot.state.lock().servers.insert(10, "late");
    kube.create_all([down("late", "hrobot://10"), down("later", "hrobot://11")])?;
    kube.wait_to_go("Node", "later")?;
    assert_eq!(deletions(&cluster)?, ["gone", "later"]);
    Ok(())
}

#[test]
fn robots_account_is_judged_by_itself_and_holds_up_no_cloud_server() -> Result<()> {
    let (cluster, cloud, robot) = (empty_cluster()?, Hetzner::start(1..=12)?, Robot::start(&[])?);
    let kube = &cluster.kube;
    kube.create_all(
        (1..=12).map(|id| node(&format!("n{id}"), with_id(&format!("hcloud://{id}")))),
    )?;
    kube.create_all([node("up", with_id("hrobot://1")), down("dedicated", "hrobot://2")])?;
    kube.create(down("a", "hcloud://98"))?;
    let mut manager = Manager::spawn(&mut robot.command(&cluster, &cloud)?)?.ready()?;
    kube.wait_to_go("Node", "a")?;
    kube.wait_for_event("dedicated", "misses 1 of 1 Ready Nodes. Check the Robot account")?;

    robot.state.lock().is_over_limit = true;
    kube.create(uninitialized_node("new", json!({})))?;
    manager.wait_for_metric("controller_manager_cloud_calls_total", &["throttled"], 1.0)?;
    robot.state.lock().calls.clear();
    cloud.state().servers.insert(13, "running");
    kube.create_all([uninitialized_node("server-13", json!({})), down("b", "hcloud://99")])?;
    wait_for_taints(kube, "server-13", &[])?;
    kube.wait_to_go("Node", "b")?;
    assert_eq!(robot.state.lock().calls, [""; 0], "the limit is waited out");
    manager.stop("TERM")?;

    let _manager = Manager::spawn(robot.command(&cluster, &cloud)?.env("ROBOT_PASSWORD", "wrong"))?;
    kube.wait_for_event("new", "UNAUTHORIZED")?;
    assert_eq!(robot.state.lock().calls, ["/server"], "a failed login is not repeated");
    assert_eq!(deletions(&cluster)?, ["a", "b"]);
    Ok(())
}
