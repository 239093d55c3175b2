//! The labels and annotations of a Job's pods, and what is kept of those pods.

use shared_informers::{
    Fields, Kind,
    records::{self, Pod},
};

pub(crate) const JOB_NAME: &str = "volcano.sh/job-name";
pub(crate) const JOB_NAMESPACE: &str = "volcano.sh/job-namespace";
pub(crate) const TASK_NAME: &str = "volcano.sh/task-spec";
pub(super) const PARTITION: &str = "volcano.sh/partition-id";
/// The Job's `status.version` when the pod was made.
pub(super) const JOB_VERSION: &str = "volcano.sh/job-version";
/// The mark of a pod that a job controller is removing. It raises no event.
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
