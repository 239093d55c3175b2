//! Works out from a request's method and path what the request would change.

use std::fmt;

use futures::FutureExt;
use http::{Method, Request, header};
use kube::client::Body;
use serde::Deserialize;

/// API groups whose resources, such as TokenReview, are created with POST but never stored.
const GROUPS_THAT_ONLY_ANSWER: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];

/// A request that may change something. The fields that the request does not specify are empty.
#[derive(Clone, Default)]
pub(super) struct Write {
    /// `create`, `update`, `patch`, `delete`, or `connect` for an exec, attach or port-forward.
    pub(super) verb: &'static str,
    /// Such as `/api/v1/namespaces/default/pods`.
    pub(super) collection_path: String,
    pub(super) api_version: String,
    pub(super) namespace: String,
    pub(super) plural: String,
    pub(super) name: String,
    pub(super) subresource: String,
    pub(super) field_manager: String,
    pub(super) is_server_dry_run: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Named {
    name: String,
    generate_name: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Named,
}

impl Write {
    /// Parses a request. Returns `None` if the request only reads.
    pub(super) fn of(request: &Request<Body>) -> Option<Self> {
        let verb = match *request.method() {
            _ if request.headers().contains_key(header::UPGRADE) => "connect",
            Method::GET | Method::HEAD | Method::OPTIONS => return None,
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "connect",
        };
        let segments: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let (api_version, in_group) = match &segments[..] {
            ["apis", group, ..] if verb == "create" && GROUPS_THAT_ONLY_ANSWER.contains(group) => {
                return None;
            }
            ["api", version, rest @ ..] => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => Default::default(),
        };
        let (namespace, resource) = match in_group {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", in_group),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", in_group),
        };
        let part = |position: usize| resource.get(position).copied().unwrap_or_default().to_owned();
        let collection = &segments[..segments.len() - resource.len().saturating_sub(1)];
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let parameter = |wanted| query.into_iter().find(|(name, _)| name == wanted).map(|it| it.1);
        let mut write = Self {
            verb,
            collection_path: format!("/{}", collection.join("/")),
            api_version,
            namespace: namespace.into(),
            plural: part(0),
            name: part(1),
            subresource: part(2),
            field_manager: parameter("fieldManager").unwrap_or_default().into(),
            is_server_dry_run: parameter("dryRun").is_some(),
        };
        if verb == "create" && write.name.is_empty() {
            write.name = name_in(request.body()).unwrap_or_default();
        }
        Some(write)
    }

    /// Returns `true` if the write is logged and counted as a change. Events are not, just as the
    /// Events of plans are not.
    pub(super) fn is_logged(&self) -> bool {
        self.plural != "events" && !self.is_server_dry_run
    }

    pub(super) fn reason(&self) -> String {
        match self.subresource.as_str() {
            "" => "the controller's own request".into(),
            subresource => format!("the controller's own request for {subresource}"),
        }
    }

    pub(super) fn object_path(&self) -> String {
        format!("{}/{}", self.collection_path, self.name)
    }
}

fn name_in(body: &Body) -> Option<String> {
    let json = body.try_clone()?.collect_bytes().now_or_never()?.ok()?;
    let Named { name, generate_name } = serde_json::from_slice::<Object>(&json).ok()?.metadata;
    Some(if name.is_empty() { generate_name } else { name })
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.plural, self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(method: &str, path: &str) -> Option<String> {
        let body = Body::from(br#"{"metadata": {"generateName": "web-"}}"#.to_vec());
        let write = Write::of(&Request::builder().method(method).uri(path).body(body).unwrap())?;
        Some(format!("{} {write} [{}] in {}", write.verb, write.subresource, write.collection_path))
    }

    #[test]
    fn a_path_gives_the_object_that_is_written() {
        for (method, path, expected) in [
            (
                "POST",
                "/api/v1/namespaces/a/pods?x=1",
                "create pods a/web- [] in /api/v1/namespaces/a/pods",
            ),
            (
                "PUT",
                "/api/v1/namespaces/a/finalize",
                "update namespaces a [finalize] in /api/v1/namespaces",
            ),
            ("DELETE", "/api/v1/namespaces/a", "delete namespaces a [] in /api/v1/namespaces"),
            (
                "PATCH",
                "/apis/x.io/v1/racks/r/status",
                "patch racks r [status] in /apis/x.io/v1/racks",
            ),
            ("POST", "/elsewhere", "create  web- [] in /elsewhere"),
        ] {
            assert_eq!(described(method, path).unwrap(), expected);
        }
    }

    #[test]
    fn reads_and_reviews_are_no_writes_but_an_exec_is() {
        assert_eq!(described("GET", "/api/v1/pods"), None);
        assert_eq!(described("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews"), None);
        let exec = Request::get("/api/v1/namespaces/a/pods/b/exec").header("upgrade", "websocket");
        assert_eq!(Write::of(&exec.body(Body::empty()).unwrap()).unwrap().verb, "connect");
    }
}
