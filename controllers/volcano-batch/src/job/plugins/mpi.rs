//! Gives the MPI master the list of its workers, and declares the port that it connects to.

use shared_informers::Text;

use super::{Arguments, Job, NewPod, PORTS, Place, Plugin, hosts};

struct Mpi {
    master: Text,
    worker: Text,
    port: u32,
}

pub(super) fn configure(arguments: &mut Arguments<'_>, _: &Job) -> Result<Box<dyn Plugin>, String> {
    arguments.read(&["master", "worker"], &["port"], &[]);
    let (master, worker) = (arguments.role("master"), arguments.role("worker"));
    Ok(Box::new(Mpi { master, worker, port: arguments.number("port", 22, PORTS)? }))
}

impl Plugin for Mpi {
    fn edit(&self, pod: &mut NewPod, Place { job, task, .. }: Place<'_>) {
        let workers = match job.spec.task(&self.worker) {
            _ if task.name != self.master => None,
            Some(workers) => Some(hosts(job, workers).join(",")),
            None => return,
        };
        for container in pod.all_containers() {
            container.open_port("mpijob-port", self.port);
            workers.as_ref().inspect(|workers| container.set_env("MPI_HOST", workers));
        }
    }
}
