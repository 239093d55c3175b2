//! Logs a plan instead of applying it, in a dry run.

use futures::{StreamExt, stream};
use serde_json::Value;
use shared_informers::ObjectKey;

use super::{ChangeResult, ChangeStatus, Writer, slots::SLOTS_PER_PLAN};
use crate::{
    Change, Operation, Plan,
    plan::{Event, Target},
    preview::Pass,
};

impl Writer {
    pub(super) async fn log_only(&self, plan: &Plan) -> Vec<ChangeResult> {
        let (mut nameless, mut logs) = (0, Vec::new());
        for change in plan.changes() {
            // Objects with a `generateName` have no name yet, so their position identifies them.
            let is_nameless = change.key().name.is_empty();
            nameless += usize::from(is_nameless);
            logs.push(self.log_one(change, is_nameless.then_some(nameless)));
        }
        stream::iter(logs).buffered(SLOTS_PER_PLAN).collect().await
    }

    async fn log_one(&self, change: &Change, place: Option<usize>) -> ChangeResult {
        let key = ObjectKey::new(change.key().namespace.clone(), change.name_or_prefix());
        let object = Target { key, ..change.target.clone() }.to_string();
        let place = place.map(|place| (place, &change.subject().uid));
        // Values count only for patches, updates and applies. Other bodies vary too often: a new
        // object may contain a newly generated key, and a status changes with every pod.
        let is_setting =
            matches!(change.operation, Operation::Patch | Operation::Update | Operation::Apply);
        let outline = outline(&change.body(), is_setting && !self.is_planning());
        let id = (
            (change.uid(), place, change.operation, &change.reason, outline),
            change.resource_version(),
        );
        let preview = Box::pin(async {
            let _slot = self.slots.acquire(&change.key().namespace).await;
            let previewer = &self.log.dry_run.as_ref()?.previewer;
            previewer.of_change(&self.sender, change, self.controller).await
        });
        self.log.planned(id, (change.verb(), change.resource().plural, &object), preview).await;
        ChangeResult::new(change, ChangeStatus::DryRun)
    }

    /// Moves a plan's Warnings and forecasts to the report of the `plan` command.
    pub(super) async fn hand_remarks_to(&self, pass: &Pass, plan: &mut Plan) {
        let Some(dry_run) = &self.log.dry_run else { return };
        // A `Plan::fail` is reported through its Warning. It must not also count as not judged.
        plan.failure = None;
        let (reader, mut remarks) = ((&dry_run.previewer, &self.sender), Vec::new());
        for Event { about, reason, message, .. } in plan.warnings.drain(..) {
            remarks.push(pass.add_remark(reader, about, Some(reason), message));
        }
        for (about, message) in plan.forecasts.drain(..) {
            remarks.push(pass.add_remark(reader, about, None, message));
        }
        stream::iter(remarks).buffer_unordered(SLOTS_PER_PLAN).collect().await
    }
}

/// Returns a fingerprint of a body: its field names, and with `has_values` also its values.
/// Timestamps and resourceVersions are omitted, since they differ in every reconcile.
fn outline(body: &Value, has_values: bool) -> String {
    let is_time = |text: &[u8]| matches!(text, [b'T', _, _, b':', _, _, b':']);
    match body {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(name, _)| *name != "resourceVersion");
            fields.map(|(name, value)| format!("{name}({})", outline(value, has_values))).collect()
        }
        Value::Array(items) if has_values => {
            items.iter().map(|it| outline(it, true) + ",").collect()
        }
        Value::String(text) if text.as_bytes().windows(7).any(is_time) => String::new(),
        value if has_values => value.to_string(),
        _ => String::new(),
    }
}
