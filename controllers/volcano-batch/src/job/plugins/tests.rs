use base64::{Engine, engine::general_purpose::STANDARD};
use controllers_framework::testing::{merged, object};
use rsa::{pkcs1::DecodeRsaPrivateKey, traits::PublicKeyParts};
use serde_json::{Value, json};
use shared_informers::Kind;

use super::*;
use crate::{
    api::{JOBS, Live},
    job::{keys::OUT_OF_SYNC, ledger::Slot, pod, validation},
};

/// A Job with one `master` and two `worker`s, unless `spec` names other tasks.
fn job(plugins: Value, spec: Value) -> std::sync::Arc<Live<Job>> {
    let tasks = json!([task("master", 1, json!({})), task("worker", 2, json!({}))]);
    let job = object(Kind::new(JOBS.resource), "team/job")
        .spec(&json!({"tasks": tasks, "plugins": plugins}));
    job.spec(&spec).build()
}

fn task(name: &str, replicas: u32, pod: Value) -> Value {
    let spec = json!({"containers": [{"name": name}], "initContainers": [{"name": "init"}]});
    json!({"name": name, "replicas": replicas, "template": {"spec": merged(spec, &pod)}})
}

fn build(job: &Live<Job>, task: usize, index: u32) -> anyhow::Result<Value> {
    let plugins = Plugins::of(&job.record).unwrap();
    pod::build((&job.record, &job.parse()?), Slot { task, index }, "group", &plugins)
}

fn pod_of(job: &Live<Job>, task: usize, index: u32) -> Value {
    build(job, task, index).unwrap()
}

/// Formats the first container in `list`: its variables as `NAME=value`, then ports as `name:port`.
fn settings(pod: &Value, list: &str) -> String {
    let container = &pod["spec"][list][0];
    let text =
        |value: &Value| value.as_str().map_or_else(|| "(from elsewhere)".into(), String::from);
    let env = container["env"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}={}", text(&it["name"]), text(&it["value"])));
    let ports = container["ports"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}:{}", text(&it["name"]), it["containerPort"]));
    Vec::from_iter(env.chain(ports)).join(" ")
}

fn objects(job: &Live<Job>) -> Vec<Object> {
    Plugins::of(&job.record).unwrap().objects(&job.record)
}

fn decoded(value: &Value) -> String {
    String::from_utf8(STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

fn error(plugins: Value, spec: Value) -> String {
    let job = &job(plugins, spec).record;
    validation::check(job).and_then(|()| Plugins::of(job).map(drop)).unwrap_err()
}

#[test]
fn env_and_svc_reach_init_containers_too() {
    let job = job(json!({"env": [], "svc": []}), json!({"tasks": [task("my-task", 2, json!({}))]}));
    let pod = pod_of(&job, 0, 1);
    for list in ["containers", "initContainers"] {
        let expected = "VK_TASK_INDEX=1 VC_TASK_INDEX=1 VC_MY_TASK_HOSTS=(from elsewhere) VC_MY_TASK_NUM=(from elsewhere)";
        assert_eq!(settings(&pod, list), expected);
        assert_eq!(
            pod["spec"][list][0]["volumeMounts"],
            json!([{"name": "job-svc", "mountPath": "/etc/volcano"}])
        );
    }
    assert_eq!(
        (&pod["spec"]["hostname"], &pod["spec"]["subdomain"]),
        (&json!("job-my-task-1"), &json!("job"))
    );
    let hosts = json!({
        "my_task.host": "job-my-task-0.job\njob-my-task-1.job",
        "VC_MY_TASK_HOSTS": "job-my-task-0.job,job-my-task-1.job",
        "VC_MY_TASK_NUM": "2",
    });
    assert_eq!((&objects(&job)[0].body["data"], objects(&job).len()), (&hosts, 3));
}

#[test]
fn arguments_are_read_as_go_reads_them() {
    let read = |arguments: Value| {
        let job = job(json!({"svc": arguments}), json!({}));
        let (objects, remarks) = (objects(&job), Plugins::of(&job.record).unwrap().remarks);
        let has_env = !settings(&pod_of(&job, 0, 0), "containers").is_empty();
        (
            objects[1].body["spec"]["publishNotReadyAddresses"] == true,
            objects.len() == 3,
            has_env,
            remarks.len(),
        )
    };
    assert_eq!(read(Value::Array(Vec::new())), (false, true, true, 0));
    let all = json!([
        "-publish-not-ready-addresses",
        "--disable-network-policy=T",
        "--inject-hosts-env=0"
    ]);
    assert_eq!(read(all), (true, false, false, 0));
    assert_eq!(
        read(json!(["--inject-hosts-env", "false", "--disable-network-policy"])),
        (false, true, true, 1)
    );
    assert_eq!(
        read(json!(["--inject-hosts-env=no", "--disable-network-policy"])),
        (false, true, false, 1)
    );
    for port in ["2222", "+2_222", "0x8aE", "04256", "0o4256", "0B100010101110"] {
        let mpi = job(json!({"mpi": ["--port", "1", format!("-port={port}")]}), json!({}));
        assert_eq!(settings(&pod_of(&mpi, 1, 0), "containers"), "mpijob-port:2222");
    }
    for port in ["_80", "8__0", "80_"] {
        let mpi = job(json!({"mpi": [format!("--port={port}")]}), json!({}));
        assert!(Plugins::of(&mpi.record).is_err(), "{port}");
    }
}

#[test]
fn a_wrong_number_with_which_volcano_makes_pods_gets_its_default() {
    let pytorch = ["--wait-master-enabled", "--wait-master-timeout=1; reboot", "--port=1"];
    let job = job(json!({"pytorch": pytorch, "tensorflow": ["--port=-1"]}), json!({}));
    let pod = pod_of(&job, 1, 0);
    assert_eq!(
        pod["spec"]["initContainers"][1]["command"].as_array().unwrap()[5..],
        ["23456", "300"]
    );
    assert!(settings(&pod, "containers").contains("job-worker-0.job:2222"));
    assert_eq!(
        Plugins::of(&job.record).unwrap().remarks.last().unwrap(),
        r#"the plugin tensorflow: --port must be a number from 1 to 65535, and is "-1", so the default 2222 is used"#
    );
}

#[test]
fn a_pod_that_no_server_could_store_is_refused_before_it_is_made() {
    let containers = json!({"containers": vec![json!({"name": "c"}); 1000]});
    let tasks = json!({"tasks": [task("master", 1, containers), task("worker", 1000, json!({}))]});
    let job = job(json!({"mpi": []}), tasks);
    assert!(build(&job, 0, 0).unwrap_err().to_string().contains("would add over 2 MiB"));
    assert!(build(&job, 1, 0).is_ok());
}

#[test]
fn a_template_cannot_doom_its_pods() {
    let marked = json!({"template": {"metadata": {"annotations": {OUT_OF_SYNC: "true"}}}});
    let job = job(json!({}), json!({"tasks": [merged(task("a", 1, json!({})), &marked)]}));
    assert_eq!(pod_of(&job, 0, 0)["metadata"]["annotations"].get(OUT_OF_SYNC), None);
}

#[test]
fn ssh_makes_a_matching_pair_of_keys_and_lists_each_host() {
    let fixed = task("fixed", 3, json!({"hostname": "one", "subdomain": "sub"}));
    let job = job(
        json!({"ssh": ["--ssh-port=2222"]}),
        json!({"tasks": [task("a", 1, json!({})), fixed]}),
    );
    let Object { body, first_data, .. } = objects(&job).remove(0);
    let config = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n\
        Host job-a-0\n  HostName job-a-0.job\n  Port 2222\nHost one\n  HostName one.sub\n  Port 2222\n";
    assert_eq!(decoded(&body["data"]["config"]), config);

    let keys = first_data.unwrap()().unwrap();
    let modulus = rsa::PrivateKey::from_pkcs1_pem(&decoded(&keys["id_rsa"])).unwrap().n_bytes();
    let public = STANDARD
        .decode(decoded(&keys["authorized_keys"]).strip_prefix("ssh-rsa ").unwrap().trim_end());
    assert_eq!(
        public.unwrap(),
        [b"\0\0\0\x07ssh-rsa\0\0\0\x03\x01\0\x01\0\0\x01\x01\0", &*modulus].concat()
    );
    assert_eq!(pod_of(&job, 0, 0)["spec"]["volumes"][0]["secret"]["defaultMode"], 0o600);
}

#[test]
fn ssh_takes_a_users_keys_and_folder() {
    let job = job(
        json!({"ssh": ["--ssh-private-key=a\nb", "--ssh-public-key=c\n", "--ssh-key-file-path=/home/u/.ssh"]}),
        json!({}),
    );
    let keys = objects(&job).remove(0).first_data.unwrap()().unwrap();
    assert_eq!([&keys["id_rsa"], &keys["id_rsa.pub"]].map(decoded), ["a\nb", "c\n"]);
    let spec = &pod_of(&job, 0, 0)["spec"];
    assert_eq!(spec["volumes"][0]["secret"]["defaultMode"], 0o644);
    assert_eq!(
        spec["initContainers"][0]["volumeMounts"],
        json!([{"name": "job-ssh", "mountPath": "/home/u/.ssh", "subPath": ".ssh"}])
    );
}

#[test]
fn pytorch_ranks_masters_and_workers_and_hcclrank_follows_it() {
    let tasks =
        [task("master", 2, json!({})), task("worker", 2, json!({})), task("other", 1, json!({}))];
    let both =
        job(json!({"pytorch": ["--wait-master-enabled"], "hcclrank": []}), json!({"tasks": tasks}));
    let common = "MASTER_ADDR=job-master-0.job MASTER_PORT=23456 WORLD_SIZE=4";
    for (task, index, rank, waits) in
        [(0, 1, " RANK=0", false), (1, 1, " RANK=2", true), (2, 0, "", false)]
    {
        let pod = pod_of(&both, task, index);
        assert_eq!(settings(&pod, "containers"), format!("{common}{rank} pytorchjob-port:23456"));
        assert_eq!(
            pod["metadata"]["annotations"]["hccl/rankIndex"].as_str(),
            rank.strip_prefix(" RANK=")
        );
        assert_eq!(pod["spec"]["initContainers"][1]["name"] == "wait-for-master", waits);
    }
    let alone = job(json!({"pytorch": ["--master=none"], "hcclrank": []}), json!({"tasks": tasks}));
    assert_eq!(settings(&pod_of(&alone, 1, 1), "containers"), "");
    assert_eq!(pod_of(&alone, 1, 1)["metadata"]["annotations"]["hccl/rankIndex"], "3");
}

#[test]
fn mpi_tells_only_the_master_and_adds_no_port_twice() {
    let own_port = json!({"containers": [{"name": "worker", "ports": [{"name": "own", "containerPort": 22}]}]});
    let mpi = job(
        json!({"mpi": []}),
        json!({"tasks": [task("master", 1, json!({})), task("worker", 2, own_port)]}),
    );
    assert_eq!(
        settings(&pod_of(&mpi, 0, 0), "initContainers"),
        "MPI_HOST=job-worker-0.job,job-worker-1.job mpijob-port:22"
    );
    assert_eq!(settings(&pod_of(&mpi, 1, 0), "containers"), "own:22");
    assert_eq!(
        settings(&pod_of(&job(json!({"mpi": ["--worker=none"]}), json!({})), 0, 0), "containers"),
        ""
    );
}

#[test]
fn tensorflow_keeps_the_order_of_roles_and_skips_a_single_pod() {
    let pod = pod_of(&job(json!({"tensorflow": ["--chief=master", "--port=1"]}), json!({})), 0, 0);
    let cluster =
        r#"{"worker":["job-worker-0.job:1","job-worker-1.job:1"],"chief":["job-master-0.job:1"]}"#;
    let expected =
        format!(r#"TF_CONFIG={{"cluster":{cluster},"task":{{"type":"chief","index":0}}}}"#);
    assert_eq!(settings(&pod, "containers"), expected);
    let single = job(json!({"tensorflow": []}), json!({"tasks": [task("worker", 1, json!({}))]}));
    assert_eq!(settings(&pod_of(&single, 0, 0), "containers"), "");
}

#[test]
fn ray_starts_the_named_containers() {
    let ray =
        job(json!({"ray": ["--head=master", "--headContainer=master", "--port=1"]}), json!({}));
    let command = |task| pod_of(&ray, task, 0)["spec"]["containers"][0]["command"][2].clone();
    let head = "ray start --head --block --dashboard-host=0.0.0.0 --port=1 --dashboard-port=8265 --ray-client-server-port=10001";
    assert_eq!([command(0), command(1)], [head, "ray start --block --address=job-master-0.job:1"]);
    assert_eq!(
        settings(&pod_of(&ray, 0, 0), "containers"),
        "gcs:1 dashboard:8265 client-server:10001"
    );
    assert_eq!(objects(&ray)[0].body["spec"]["selector"]["volcano.sh/task-spec"], "master");
}

#[test]
fn users_text_becomes_neither_shell_nor_ssh_configuration() {
    for field in ["hostname", "subdomain"] {
        let tasks =
            json!({"tasks": [task("head", 1, json!({field: "a; reboot\nProxyCommand b"}))]});
        assert_eq!(
            error(json!({"ray": [], "ssh": []}), tasks),
            format!("the {field} of the task head is not a DNS label")
        );
    }
    for (plugin, name) in [("ray", "port"), ("ray", "clientPort"), ("pytorch", "port")] {
        let first = if plugin == "ray" { "--head=master" } else { "--wait-master-enabled" };
        let message = error(json!({plugin: [first, format!("--{name}=1; reboot")]}), json!({}));
        let problem = r#"must be a number from 1 to 65535, and is "1; reboot""#;
        assert_eq!(message, format!("the plugin {plugin}: --{name} {problem}"));
    }
    let ssh = job(
        json!({"ssh": ["--ssh-private-key=a", "--ssh-public-key=b\nc", "--ssh-port=22\nProxyCommand b"]}),
        json!({}),
    );
    let Object { body, first_data, .. } = objects(&ssh).remove(0);
    assert!(decoded(&body["data"]["config"]).ends_with("HostName job-worker-1.job\n  Port 22\n"));
    assert_eq!(decoded(&first_data.unwrap()().unwrap()["authorized_keys"]), "b\n");
}

#[test]
fn a_wrong_job_is_told_what_is_wrong() {
    let wrong = |spec| error(json!({}), spec);
    let one = |patch: Value| json!({"tasks": [merged(task("a", 1, json!({})), &patch)]});
    assert_eq!(error(json!({"magic": []}), json!({})), r#"there is no plugin "magic""#);
    assert_eq!(
        error(json!({"ray": []}), json!({})),
        r#"the plugin ray: there is no head task "head""#
    );
    assert_eq!(wrong(json!({"tasks": []})), "it has no tasks");
    assert_eq!(wrong(json!({"minAvailable": 4})), "minAvailable is above its 3 replicas");
    assert_eq!(wrong(one(json!({"replicas": 100_001}))), "it has over 100000 replicas");
    assert!(wrong(one(json!({"dependsOn": {"name": ["a"]}}))).contains("cycle"));
    assert!(
        wrong(one(json!({"policies": [{"timeout": "5 min"}]})))
            .starts_with(r#"the timeout "5 min""#)
    );
    let containers = json!([{"resources": {"requests": {"cpu": "much"}}}]);
    assert!(wrong(one(json!({"template": {"spec": {"containers": containers}}}))).contains("much"));
}
