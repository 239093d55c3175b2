//! The labels and annotations of a Job's pods, and the pod fields that the store keeps.

use shared_informers::{
    Fields, Kind,
    records::{self, Pod},
};

pub(crate) const JOB_NAME: &str = "volcano.sh/job-name";
pub(crate) const JOB_NAMESPACE: &str = "volcano.sh/job-namespace";
pub(crate) const TASK_NAME: &str = "volcano.sh/task-spec";
pub(super) const PARTITION: &str = "volcano.sh/partition-id";
/// The Job's `status.version` when the pod was created.
pub(super) const JOB_VERSION: &str = "volcano.sh/job-version";
/// Marks a pod that a job controller is about to delete. A marked pod raises no event.
pub(super) const OUT_OF_SYNC: &str = "volcano.sh/controller-out-of-sync";

pub(super) const PODS: Kind<Pod> = records::PODS.keeping(
    Fields::NONE
        .labels(&[JOB_NAME])
        .annotations(&[JOB_VERSION, OUT_OF_SYNC])
        .costly(&[Pod::PROGRESS]),
);

pub(super) fn is_marked(pod: &Pod) -> bool {
    pod.annotations.get(OUT_OF_SYNC).is_some()
}
