//! Finds the CRDs and permissions that the manager needs and that are missing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Result, anyhow};
use controllers_framework::Permission;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use serde::Serialize;
use serde_json::{Value, json};
use shared_informers::{Api, ApiError, Text};
use tokio::time::{Instant, timeout_at};

/// Every user may create a SelfSubjectAccessReview, and the API server does not store it.
const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const REVIEWS_AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct Access {
    pub(super) missing_crds: Vec<String>,
    pub(super) missing_permissions: Vec<MissingPermission>,
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct MissingPermission {
    namespace: Option<Text>,
    group: &'static str,
    resource: String,
    /// The names of the objects concerned. Empty means all objects of the resource.
    names: Vec<Text>,
    verbs: Vec<&'static str>,
}

impl fmt::Display for MissingPermission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, group, resource, names, verbs } = self;
        write!(f, "{resource}{}{group}", if group.is_empty() { "" } else { " in " })?;
        namespace.iter().try_for_each(|namespace| write!(f, ", in the namespace {namespace}"))?;
        write!(f, ": {}", verbs.join(", "))?;
        if !names.is_empty() {
            write!(f, " on {}", Vec::from_iter(names.iter().map(Text::as_str)).join(", "))?;
        }
        Ok(())
    }
}

pub(super) async fn check(api: &Api, needed: &BTreeSet<Permission>, deadline: Instant) -> Access {
    let mut access = Access::default();
    let checks = async {
        access.missing_crds = missing_crds(api, needed).await?;
        access.missing_permissions = missing_permissions(api, needed).await?;
        anyhow::Ok(())
    };
    if let Err(error) =
        timeout_at(deadline, checks).await.unwrap_or(Err(anyhow!("--timeout expired")))
    {
        access.notes.push(format!("cannot check all CRDs and permissions: {error}"));
    }
    access
}

async fn missing_crds(api: &Api, needed: &BTreeSet<Permission>) -> Result<Vec<String>, ApiError> {
    let mut by_group = BTreeMap::<_, BTreeSet<_>>::new();
    for Permission { group, resource, .. } in needed.iter().filter(|it| it.group.contains('.')) {
        by_group.entry(group).or_default().extend(resource.split('/').next());
    }
    let mut missing = Vec::new();
    for (group, mut plurals) in by_group {
        let versions = match api.get(&format!("/apis/{group}")).await {
            Err(error) if error.code() == Some(404) => Vec::new(),
            json => serde_json::from_slice::<APIGroup>(&json?)?.versions,
        };
        for version in versions {
            let json = api.get(&format!("/apis/{}", version.group_version)).await?;
            for served in serde_json::from_slice::<APIResourceList>(&json)?.resources {
                plurals.remove(served.name.as_str());
            }
        }
        missing.extend(plurals.into_iter().map(|plural| format!("{plural}.{group}")));
    }
    Ok(missing)
}

async fn missing_permissions(
    api: &Api,
    needed: &BTreeSet<Permission>,
) -> Result<Vec<MissingPermission>, ApiError> {
    let reviews = stream::iter(needed).map(|it| async move {
        is_allowed(api, it).await.map(|is_allowed| (!is_allowed).then_some(it))
    });
    let refused: Vec<_> = reviews.buffered(REVIEWS_AT_ONCE).try_collect().await?;
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    for Permission { namespace, group, resource, name, verb, .. } in
        refused.into_iter().flatten().cloned()
    {
        verbs.entry((namespace, group, resource, name)).or_default().push(verb);
    }
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for ((namespace, group, resource, name), verbs) in verbs {
        names.entry((namespace, group, resource, name.is_some(), verbs)).or_default().extend(name);
    }
    let entry = |((namespace, group, resource, _, verbs), names)| MissingPermission {
        namespace,
        group,
        resource,
        names,
        verbs,
    };
    Ok(names.into_iter().map(entry).collect())
}

async fn is_allowed(api: &Api, permission: &Permission) -> Result<bool, ApiError> {
    let Permission { namespace, group, resource, name, verb, .. } = permission;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let review = json!({"spec": {"resourceAttributes": {
        "namespace": namespace,
        "group": group,
        "resource": resource,
        "subresource": subresource,
        "name": name,
        "verb": verb,
    }}});
    let answer =
        api.send(Method::POST, REVIEWS, "application/json", review.to_string().into()).await?;
    Ok(serde_json::from_slice::<Value>(&answer)?["status"]["allowed"] == true)
}
