//! The topology limit that a pod asks for, and which of two limits is the tighter.

use controllers_framework::Plan;
use shared_informers::records::{NetworkTopology, Pod};

use super::contents::parse_count;
use crate::kinds::keys;

/// Returns the limit that a pod asks for, and adds a Warning to `plan` for each invalid value.
pub(super) fn of(pod: &Pod, plan: &mut Plan) -> Option<NetworkTopology> {
    let (mode, tier) = (
        pod.annotations.get(keys::TOPOLOGY_MODE),
        pod.annotations.get(keys::TOPOLOGY_HIGHEST_TIER),
    );
    mode.or(tier)?;
    let mut warn = |message| plan.warn(&pod.meta, "InvalidNetworkTopology", message);
    let mut topology = NetworkTopology::default();
    topology.mode = match mode {
        Some(mode) if mode.eq_ignore_ascii_case("soft") => "soft".into(),
        Some(mode) if !mode.eq_ignore_ascii_case("hard") => {
            warn(format!("{} is {mode:?}, not hard or soft; using hard", keys::TOPOLOGY_MODE));
            "hard".into()
        }
        _ => "hard".into(),
    };
    if let Some(tier) = tier {
        topology.highest_tier_allowed = parse_count(tier).map(u64::from);
        if topology.highest_tier_allowed.is_none() {
            warn(format!(
                "{} is {tier:?}, which is not a tier number; ignoring it",
                keys::TOPOLOGY_HIGHEST_TIER
            ));
        }
    }
    Some(topology)
}

/// Returns the tightest limit among `pods` and the first pod that asks for it, if that limit is
/// tighter than `present`.
pub(super) fn tightest<'a>(
    present: Option<&NetworkTopology>,
    pods: impl IntoIterator<Item = &'a Pod>,
) -> Option<(NetworkTopology, &'a Pod)> {
    let mut found: Option<(NetworkTopology, &Pod)> = None;
    for pod in pods {
        let so_far = found.as_ref().map(|(limit, _)| limit).or(present);
        // The Warnings are discarded, or one mistake in a template would give one for each pod.
        let asked = of(pod, &mut Plan::default());
        if let Some(asked) = asked.filter(|asked| so_far.is_none_or(|old| tightens(asked, old))) {
            found = Some((asked, pod));
        }
    }
    found
}

/// Whether `new` is tighter than `old`. The scheduler enforces only a hard limit that has a tier,
/// and treats a soft limit as a preference.
fn tightens(new: &NetworkTopology, old: &NetworkTopology) -> bool {
    // A tier's name cannot be compared with a number.
    let Some(tier) = new.highest_tier_allowed.filter(|_| old.highest_tier_name.is_none()) else {
        return false;
    };
    match (new.mode == "soft", old.mode == "soft") {
        (false, true) => true,
        (true, false) => false,
        _ => old.highest_tier_allowed.is_none_or(|old| tier < old),
    }
}
