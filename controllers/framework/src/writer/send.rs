//! Sends one change, and derives its status from the API server's response.

use shared_informers::{ApiError, Text};

use super::{
    ChangeStatus, Writer,
    conflicts::{KEEPS_FAILING, diagnose},
    creations::{MOST_UNSEEN, generate_name},
    request::{Answer, Request},
    stages::Execution,
};
use crate::{
    Change, Operation,
    plan::{Event, Target},
};

/// The reason why a request returned no object.
enum Failure {
    Api(ApiError),
    /// The change's status was determined without sending the write.
    Settled(ChangeStatus),
}

impl Failure {
    fn into_status(self, change: &Change) -> ChangeStatus {
        match self {
            Self::Api(error) => ChangeStatus::of_error(change, &error),
            Self::Settled(status) => status,
        }
    }
}

impl Execution<'_> {
    /// Creates an object, unless an earlier plan did and the stores do not show it yet.
    pub(super) async fn create(
        &self,
        change: &mut Change,
        group: u64,
        streak: u64,
    ) -> ChangeStatus {
        let creations = &self.writer.creations;
        let claim = || self.unseen.lock().get_mut(&group)?.unclaimed.pop();
        while let Some(earlier) = claim() {
            let target = Target { key: earlier.key, ..change.target.clone() };
            match self.read(&target).await {
                Err(failure) => return failure.into_status(change),
                Ok(Some(live))
                    if !live.is_terminating()
                        && (earlier.uid.is_none() || earlier.uid == live.uid) =>
                {
                    change.target = target;
                    creations.remember(group, change, live.uid);
                    return ChangeStatus::AlreadyDone;
                }
                // The earlier request may still be in flight. Reuse its name, so that at most one
                // of the two requests succeeds.
                Ok(None) if earlier.uid.is_none() => {
                    change.target = target;
                    return self.write_and_remember(change, group, streak).await;
                }
                Ok(_) => creations.forget(group, &target.key),
            }
        }

        let name = change.key().name.is_empty().then(|| generate_name(change)).flatten();
        let Some(name) = name else { return self.write_and_remember(change, group, streak).await };
        change.target.key.name = name;
        // Remember the name first, since the response may be lost or the reconcile cancelled.
        if !creations.remember(group, change, None) {
            let cause = format!("{MOST_UNSEEN} objects created earlier are not in the cache yet");
            return ChangeStatus::refused(change, 507, &cause);
        }
        let status = self.write_and_remember(change, group, streak).await;
        if let ChangeStatus::Refused { code: ..500, .. }
        | ChangeStatus::Outdated
        | ChangeStatus::NotLeading = status
        {
            creations.forget(group, change.key());
        }
        if !status.is_success() {
            // Remove the random name from the message, or the Warning could not be deduplicated.
            let name = std::mem::take(&mut change.target.key.name);
            return without_name(status, &name, change);
        }
        status
    }

    async fn write_and_remember(&self, change: &Change, group: u64, streak: u64) -> ChangeStatus {
        let status = self.write(change, Some(streak)).await;
        if let ChangeStatus::Written { uid: uid @ Some(_), .. } = &status {
            self.writer.creations.remember(group, change, uid.clone());
        }
        status
    }

    /// Sends a change and returns its status. Conflicts are added to `streak`, if one is given.
    pub(super) async fn write(&self, change: &Change, streak: Option<u64>) -> ChangeStatus {
        use Operation::*;
        let Change { target, operation, .. } = change;
        let Writer { stores, conflicts, .. } = self.writer;
        let is_unconditional = *operation == Apply && target.version.is_none();
        let before = is_unconditional.then(|| stores.versions_of(target.resource, &target.key));
        let error = match self.send(change).await {
            Ok(_) if self.is_probe => return ChangeStatus::DryRun,
            Ok(answer) => {
                streak.inspect(|streak| conflicts.note_success(*streak));
                if self.writer.ignored.note(change, &answer, self.writer.controller) {
                    return ChangeStatus::AlreadyDone;
                }
                return self.note_written(change, answer, before);
            }
            Err(Failure::Settled(status)) => return status,
            Err(Failure::Api(error)) => error,
        };
        let status = match (error.code(), operation) {
            (Some(404), DeleteGracefully | RemoveFinalizer) => ChangeStatus::AlreadyDone,
            // The namespace or the type does not exist.
            (Some(404), Create | Apply) => return ChangeStatus::of_error(change, &error),
            // An earlier stage of the plan may delete the object that has this name.
            (Some(409), Create) if self.is_probe => ChangeStatus::DryRun,
            (Some(code @ (404 | 409)), _) => match self.why_hopeless(change, streak, code).await {
                Some(why) => {
                    return ChangeStatus::refused(change, code, &format!("{error}; {why}"));
                }
                None => ChangeStatus::Outdated,
            },
            _ => return ChangeStatus::of_error(change, &error),
        };
        self.history.lock().note_outdated(target);
        status
    }

    /// Logs a successful write, records its Events, and notes the new resourceVersion. For a write
    /// without a precondition, `before` has the versions that the stores showed beforehand.
    fn note_written(
        &self,
        change: &Change,
        answer: Answer,
        before: Option<Vec<Option<Text>>>,
    ) -> ChangeStatus {
        let Change { target, operation, reason, .. } = change;
        self.writer.log.made(change.verb(), target.resource.plural, &target.to_string(), reason);
        if let Some(announcement) = change.announcement {
            let about = Target { uid: target.uid.clone().or(answer.uid.clone()), ..target.clone() };
            let message = reason.clone();
            self.writer.record(Event { about, warning: false, reason: announcement, message });
        }
        change.events.iter().for_each(|event| self.writer.record(event.clone()));
        let mut history = self.history.lock();
        let is_gone = match operation {
            // A finalizer or a grace period keeps the object, but later stages may need it gone.
            Operation::Delete if answer.is_terminating() => {
                history.note_outdated(target);
                return ChangeStatus::Outdated;
            }
            Operation::Delete | Operation::DeleteGracefully => !answer.is_terminating(),
            // When the last finalizer of a terminating object is removed, the server deletes the
            // object and returns it with an unchanged resourceVersion.
            Operation::RemoveFinalizer => answer.resource_version == target.version,
            _ => false,
        };
        if matches!(operation, Operation::Create | Operation::Apply) {
            history.note_holders(target, self.writer.stores.holders(target.resource, &answer.json));
        }
        let resource_version = answer.resource_version.filter(|_| !is_gone);
        match before {
            Some(before) => history.note_replaced(target, before, &resource_version),
            None => history.note_written(target, &resource_version),
        }
        ChangeStatus::Written { uid: answer.uid, resource_version }
    }

    /// Returns why a conflict is permanent, or `None` if that is not established yet.
    async fn why_hopeless(
        &self,
        change: &Change,
        streak: Option<u64>,
        code: u16,
    ) -> Option<&'static str> {
        let streak = self.writer.conflicts.note_conflict(streak?, change, code)?;
        match self.read(&change.target).await {
            Ok(live) => diagnose(change, code, live.as_ref()),
            Err(Failure::Api(error)) if error.code() == Some(403) => {
                streak.is_long().then_some(KEEPS_FAILING)
            }
            Err(_) => None,
        }
    }

    async fn send(&self, change: &Change) -> Result<Answer, Failure> {
        let finalizers = match change.operation {
            Operation::AddFinalizer | Operation::RemoveFinalizer => self.finalizers(change).await?,
            _ => Vec::new(),
        };
        let request = Request::write(change, &finalizers, self.writer.controller, self.is_probe)
            .map_err(|cause| Failure::Settled(ChangeStatus::refused(change, 400, cause)))?;
        self.exchange(&change.target, request).await
    }

    /// Returns the complete list of finalizers after the change. This reads the object, because
    /// records do not keep its other finalizers.
    async fn finalizers(&self, change: &Change) -> Result<Vec<String>, Failure> {
        let target = &change.target;
        let Answer { mut finalizers, resource_version, .. } = self.get(target).await?;
        if resource_version != target.version {
            self.history.lock().note_outdated(target);
            return Err(Failure::Settled(ChangeStatus::Outdated));
        }
        let finalizer = change.body().as_str().unwrap_or_default().to_owned();
        match (change.operation == Operation::AddFinalizer, finalizers.contains(&finalizer)) {
            (true, false) => finalizers.push(finalizer),
            (false, true) => finalizers.retain(|other| *other != finalizer),
            _ => return Err(Failure::Settled(ChangeStatus::AlreadyDone)),
        }
        Ok(finalizers)
    }

    async fn read(&self, target: &Target) -> Result<Option<Answer>, Failure> {
        match self.get(target).await {
            Err(Failure::Api(error)) if error.code() == Some(404) => Ok(None),
            answer => answer.map(Some),
        }
    }

    async fn get(&self, target: &Target) -> Result<Answer, Failure> {
        // A controller with a store has the verb `list`, but may lack `get`.
        let is_watched = !self.writer.stores.versions_of(target.resource, &target.key).is_empty();
        self.exchange(target, Request::read(target, is_watched)).await
    }

    async fn exchange(&self, target: &Target, request: Request) -> Result<Answer, Failure> {
        let Writer { slots, overload, sender, guard, .. } = self.writer;
        let _slot = slots.acquire(&target.key.namespace).await;
        overload.wait().await;
        let api = sender.take_turn().await;
        if !guard.is_valid() {
            return Err(Failure::Settled(ChangeStatus::NotLeading));
        }
        let answer = request.send(&api).await;
        overload.note_answer(&target.key, answer.as_ref().err());
        answer.map_err(Failure::Api)
    }
}

/// Replaces the generated `name` in the status's message with the object's `generateName`.
fn without_name(mut status: ChangeStatus, name: &str, change: &Change) -> ChangeStatus {
    if let ChangeStatus::Refused { message, .. } | ChangeStatus::Failed { message, .. } =
        &mut status
    {
        *message = message.replace(name, &change.name_or_prefix());
    }
    status
}
