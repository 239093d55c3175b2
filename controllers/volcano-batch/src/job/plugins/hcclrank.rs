//! Annotates each pod with its rank in Huawei's collective communication library.

use shared_informers::Text;

use super::{Arguments, Job, NewPod, Place, Plugin};

const RANK_INDEX: &str = "hccl/rankIndex";

struct HcclRank {
    master: Text,
    worker: Text,
}

pub(super) fn configure(arguments: &mut Arguments<'_>, _: &Job) -> Result<Box<dyn Plugin>, String> {
    arguments.read(&["master", "worker"], &[], &[]);
    Ok(Box::new(HcclRank { master: arguments.role("master"), worker: arguments.role("worker") }))
}

impl Plugin for HcclRank {
    fn edit(&self, pod: &mut NewPod, Place { job, task, index }: Place<'_>) {
        if pod.metadata.annotations.get(RANK_INDEX).is_some_and(|rank| !rank.is_empty()) {
            return;
        }
        let mut variables = pod.spec.containers.iter().flat_map(|container| &container.env);
        let rank =
            match variables.find(|it| it["name"] == "RANK").and_then(|it| it["value"].as_str()) {
                Some(rank) if !rank.is_empty() => rank.to_owned(),
                _ if task.name == self.master => index.to_string(),
                _ if task.name == self.worker => {
                    (job.spec.task(&self.master).map_or(0, |master| master.replicas) + index)
                        .to_string()
                }
                _ => return,
            };
        pod.metadata.annotations.insert(RANK_INDEX.into(), rank);
    }
}
