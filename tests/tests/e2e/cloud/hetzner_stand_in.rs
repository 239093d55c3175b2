//! The part of Hetzner Cloud's API that the provider calls, with its paging and rate limit.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use parking_lot::{Mutex, MutexGuard};

use super::*;
use crate::support::server::{Server, answer};

pub const TOKEN: &str = "t0ken";
const CREATED: &str = "2026-01-01T00:00:00Z";

pub struct Hetzner {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each server's status, by ID. Server 7 is called `server-7`, unless it is in `names`.
    pub servers: BTreeMap<u32, &'static str>,
    pub names: BTreeMap<u32, &'static str>,
    /// Requests left before 429, or `None` for plenty.
    pub remaining: Option<u32>,
    pub calls: Vec<(String, Instant)>,
}

impl Hetzner {
    pub fn start(ids: impl IntoIterator<Item = u32>) -> Result<Self> {
        let state = Arc::new(Mutex::new(State {
            servers: ids.into_iter().map(|id| (id, "running")).collect(),
            ..State::default()
        }));
        let shared = state.clone();
        let server = Server::start(None, move |request, _| {
            let mut state = shared.lock();
            state.calls.push((request.uri.to_string(), Instant::now()));
            let remaining = state.remaining.unwrap_or(3500);
            let (status, body) =
                match request.headers["authorization"].to_str().unwrap().strip_prefix("Bearer ") {
                    Some(TOKEN) if remaining == 0 => failure(429, "rate_limit_exceeded"),
                    Some(TOKEN) => state.answer(
                        request.uri.path(),
                        form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                            .into_owned()
                            .collect(),
                    ),
                    _ => failure(401, "unauthorized"),
                };
            let mut response = answer(status, body)?;
            // The quota refills by one request each second.
            let reset = jiff::Timestamp::now().as_second() + i64::from(3600 - remaining);
            for (name, value) in [
                ("ratelimit-limit", 3600),
                ("ratelimit-remaining", remaining.into()),
                ("ratelimit-reset", reset),
            ] {
                response.headers_mut().insert(name, value.into());
            }
            Some(response)
        })?;
        Ok(Self { server, state })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

fn failure(status: u16, code: &str) -> (u16, Value) {
    (status, json!({"error": {"code": code, "message": "no", "details": {}}}))
}

impl State {
    fn answer(&self, path: &str, query: BTreeMap<String, String>) -> (u16, Value) {
        let list = |key: &str, mut items: Vec<Value>| {
            items.retain(|item| query.get("name").is_none_or(|name| item["name"] == *name));
            let number = |name, default: usize| {
                query.get(name).map_or(default, |value: &String| value.parse().unwrap())
            };
            let (page, size) = (number("page", 1), number("per_page", 25).min(50));
            let last = items.len().div_ceil(size).max(1);
            let pagination = json!({
                "page": page, "per_page": size, "last_page": last, "total_entries": items.len(),
                "previous_page": (page > 1).then(|| page - 1),
                "next_page": (page < last).then(|| page + 1),
            });
            (
                200,
                json!({
                    key: items.chunks(size).nth(page - 1).unwrap_or_default(),
                    "meta": {"pagination": pagination},
                }),
            )
        };
        let server = |(id, status): (&u32, &&str)| {
            let name = self.names.get(id).map_or(format!("server-{id}"), ToString::to_string);
            server(*id, &name, status)
        };
        let by_id = path
            .strip_prefix("/v1/servers/")
            .and_then(|id| self.servers.get_key_value(&id.parse().ok()?));
        match (path, by_id) {
            ("/v1/servers", _) => list("servers", self.servers.iter().map(server).collect()),
            ("/v1/networks", _) => list("networks", vec![network()]),
            (_, Some(found)) => (200, json!({"server": server(found)})),
            _ => failure(404, "not_found"),
        }
    }
}

fn network() -> Value {
    json!({
        "id": 42,
        "name": "my net",
        "created": CREATED,
        "ip_range": "198.51.100.0/24",
        "labels": {},
        "protection": {"delete": false},
        "routes": [], "servers": [], "subnets": [], "expose_routes_to_vswitch": false,
    })
}

fn server(id: u32, name: &str, status: &str) -> Value {
    let location = json!({
        "id": 1,
        "name": "fsn1",
        "description": "",
        "country": "DE",
        "city": "",
        "latitude": 50.5,
        "longitude": 12.4,
        "network_zone": "eu-central",
    });
    let server_types = json!({"available": [], "available_for_migration": [], "supported": []});
    let server_type = json!({
        "id": 1,
        "name": "cx22",
        "description": "",
        "architecture": "x86",
        "cores": 2,
        "cpu_type": "shared",
        "deprecated": false,
        "disk": 40,
        "memory": 4, "locations": [], "prices": [], "storage_type": "local",
    });
    let ipv4 = json!({"ip": format!("192.0.2.{id}"), "blocked": false, "dns_ptr": "example.com"});
    let ipv6 = json!({"ip": format!("2001:db8:{id}::/64"), "blocked": false, "dns_ptr": []});
    json!({
        "id": id,
        "name": name,
        "status": status,
        "created": CREATED,
        "server_type": server_type,
        "location": location,
        "datacenter": {
            "id": 1,
            "name": "fsn1-dc14",
            "description": "",
            "location": location,
            "server_types": server_types,
        },
        "public_net": {"ipv4": ipv4, "ipv6": ipv6, "floating_ips": []},
        "private_net": [{"network": 42, "ip": format!("198.51.100.{id}")}],
        "backup_window": null,
        "image": null,
        "iso": null,
        "included_traffic": 0,
        "ingoing_traffic": 0,
        "outgoing_traffic": 0,
        "labels": {},
        "locked": false, "primary_disk_size": 40, "protection": {
            "delete": false,
            "rebuild": false,
        }, "rescue_enabled": false,
    })
}
