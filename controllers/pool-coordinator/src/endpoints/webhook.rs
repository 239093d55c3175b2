//! The webhook that keeps a protected pod's endpoint ready when Kubernetes updates an
//! EndpointSlice. It never rejects an update.

use std::{sync::Arc, time::Duration};

use controllers_framework::{Setup, Webhook};
use futures::future::join_all;
use shared_informers::{Api, StoreState};
use tokio::{sync::Semaphore, time::timeout};
use webhook_server::{Operation, Request, Verdict};

use super::{
    Endpoints,
    rules::{self, Fate, Loss},
    slice::{KUBERNETES, SLICES, Slice, mark},
};
use crate::{autonomy::is_protected, kinds::keys};

/// The API server gives up after 3 s, and then stores the slice as Kubernetes wrote it.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// Reads are limited because each takes a connection to the API server.
const MOST_READS_AT_ONCE: usize = 8;

struct Keeper {
    endpoints: Arc<Endpoints>,
    api: Api,
    slots: Semaphore,
}

pub(super) struct Review {
    slice: Slice,
    pub(super) losses: Vec<Loss>,
    /// A patch that adds an empty annotations map, if the slice has none.
    prepared: Verdict,
}

pub(super) fn register(setup: &mut Setup<'_>, endpoints: Arc<Endpoints>) {
    let has_endpoint = |object, ready| {
        format!(
            "has({object}.endpoints) && {object}.endpoints != null && {object}.endpoints\
             .exists(endpoint, endpoint.?conditions.?ready.orValue(true) == {ready})"
        )
    };
    let webhook =
        Webhook::mutating("/endpointslices/keep-ready", SLICES.resource, &[Operation::Update])
            .named("endpoints")
            .with_match_condition(
                "made-from-pods",
                format!(
                    "object.metadata.?labels[?'{}'].orValue('') == '{KUBERNETES}'",
                    keys::MANAGED_BY
                ),
            )
            .with_match_condition("one-was-ready", has_endpoint("oldObject", true))
            .with_match_condition("one-is-not-ready", has_endpoint("object", false));
    // Kubernetes' own rate limit paces these reads, and they must not queue behind our writes.
    let api = setup.api().without_rate_limit();
    let keeper = Arc::new(Keeper { endpoints, api, slots: Semaphore::new(MOST_READS_AT_ONCE) });
    setup.async_webhook(webhook, move |request| {
        let (review, keeper) = (Review::of(request), keeper.clone());
        async move {
            let Some(review) = review else { return Verdict::allow() };
            let kept = review.losses.iter().map(|loss| keeper.keeps(&review.slice, loss));
            let kept = join_all(kept).await;
            review.verdict(&kept)
        }
    });
}

impl Review {
    pub(super) fn of(request: &Request<'_>) -> Option<Self> {
        let old = SLICES.decode(request.old_object()?).ok()?;
        let slice = SLICES.decode(request.object()?).ok()?;
        let losses = rules::losses(&old, &slice);
        Some(Self { slice, losses, prepared: Verdict::allow().annotate(request, []) })
    }

    /// Builds the webhook's response. `kept` says for each loss whether to keep the endpoint ready.
    pub(super) fn verdict(self, kept: &[bool]) -> Verdict {
        let kept = self.losses.iter().zip(kept).filter_map(|(loss, is)| is.then_some(loss));
        let kept: Vec<_> = kept.collect();
        if kept.is_empty() {
            return Verdict::allow();
        }
        let uids = self.slice.marked.iter().chain(kept.iter().map(|loss| &loss.pod.uid));
        let mut verdict =
            self.prepared.set(&["metadata", "annotations", keys::KEPT_READY], mark(uids));
        for loss in kept {
            let position = &loss.position.to_string();
            for condition in ["ready", "serving"] {
                verdict =
                    verdict.set(&["endpoints", position, "conditions", condition], true.into());
            }
            if let Some(hints) = &loss.lost_hints {
                verdict = verdict.set(&["endpoints", position, "hints"], hints.clone());
            }
        }
        verdict
    }
}

impl Keeper {
    async fn keeps(&self, slice: &Slice, loss: &Loss) -> bool {
        let (view, key, uid) = (&self.endpoints.view, loss.pod.key(&slice.meta), &loss.pod.uid);
        let by_stores = || {
            view.is_current()
                && view.pods.status().state() == StoreState::Current
                && self.endpoints.is_kept_by_stores(&key, uid, loss.was_kept)
        };
        if loss.was_kept {
            // Each update of the slice rechecks every kept endpoint, so try the caches first.
            if by_stores() {
                return true;
            }
        } else if !view
            .pods
            .get(&key)
            .is_some_and(|it| is_protected(&it, view.node_of(&it).as_deref()))
        {
            return false;
        }
        // Kubernetes writes the Node, the pod and the slice within moments, so the caches may lag.
        let live = async {
            let _slot = self.slots.acquire().await;
            self.endpoints.live_fate(&self.api, &key, uid, loss.was_kept).await
        };
        match timeout(TIME_LIMIT, live).await {
            Ok(Ok(fate)) => fate == Fate::Keep,
            _ => by_stores(),
        }
    }
}
