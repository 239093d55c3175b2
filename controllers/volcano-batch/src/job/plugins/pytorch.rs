//! Sets the environment variables that `torch.distributed` reads.

use shared_informers::Text;

use super::{Arguments, Job, NewPod, PORTS, Place, Plugin, host};
use crate::job::pod::Container;

const WAITER: &str = "wait-for-master";
/// Waits for the master. The host, port and timeout are passed as arguments, so that the shell
/// never interprets them as code.
const WAIT_SCRIPT: &str = r#"left=$3
while ! { nc -z "$1" "$2" || : >"/dev/tcp/$1/$2"; } 2>/dev/null; do
  if [ "$left" -le 0 ]; then echo "$1:$2 did not answer within $3 s"; exit 1; fi
  echo "waiting for $1:$2"
  sleep 2
  left=$((left - 2))
done"#;

struct Pytorch {
    master: Text,
    worker: Text,
    port: u32,
    /// The image and timeout of the init container that waits for the master, if it is enabled.
    waiter: Option<(Text, u32)>,
}

pub(super) fn configure(arguments: &mut Arguments<'_>, _: &Job) -> Result<Box<dyn Plugin>, String> {
    let texts = ["master", "worker", "wait-master-image"];
    arguments.read(&texts, &["port", "wait-master-timeout"], &["wait-master-enabled"]);
    let image = arguments.text("wait-master-image", "busybox:1.36.1");
    let waits = arguments.switch("wait-master-enabled", false);
    let timeout = waits.then(|| arguments.number_or("wait-master-timeout", 300, 0..=u32::MAX));
    Ok(Box::new(Pytorch {
        master: arguments.role("master"),
        worker: arguments.role("worker"),
        port: arguments.number("port", 23456, PORTS)?,
        waiter: timeout.map(|timeout| (image, timeout)),
    }))
}

impl Plugin for Pytorch {
    fn edit(&self, pod: &mut NewPod, Place { job, task, index }: Place<'_>) {
        let Some(master) = job.spec.task(&self.master) else { return };
        let (address, is_worker) = (host(job, master, 0), task.name == self.worker);
        let ranked =
            job.spec.tasks.iter().filter(|it| it.name == self.master || it.name == self.worker);
        let world_size: u32 = ranked.map(|task| task.replicas).sum();
        let rank =
            if is_worker { Some(index + 1) } else { (task.name == self.master).then_some(0) };
        for container in &mut pod.spec.containers {
            container.open_port("pytorchjob-port", self.port);
            container.set_env("MASTER_ADDR", &address);
            container.set_env("MASTER_PORT", self.port);
            container.set_env("WORLD_SIZE", world_size);
            rank.inspect(|rank| container.set_env("RANK", rank));
        }

        let has_own_waiter = pod.spec.init_containers.iter().any(|known| known.name == WAITER);
        if let Some((image, timeout)) =
            self.waiter.as_ref().filter(|_| is_worker && !has_own_waiter)
        {
            let (port, timeout) = (self.port.to_string(), timeout.to_string());
            let mut waiter = Container::default();
            (waiter.name, waiter.image) = (WAITER.into(), image.to_string());
            waiter.command =
                ["sh", "-c", WAIT_SCRIPT, WAITER, &address, &port, &timeout].map(Into::into).into();
            pod.spec.init_containers.push(waiter);
        }
    }
}
