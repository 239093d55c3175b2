//! Lets a Job's pods log in to each other.

use base64::{Engine, engine::general_purpose::STANDARD};
use rsa::{
    PrivateKey,
    pkcs1::{EncodeRsaPrivateKey, LineEnding},
    traits::PublicKeyParts,
};
use serde_json::{Value, json};
use shared_informers::Text;

use super::{
    Arguments, Job, NewPod, Object, PORTS, Place, Plugin, host, host_indexes, hostname,
    objects::{Name, SECRETS},
};

pub(super) const SECRET: Name = Name { plugin: "ssh", resource: SECRETS, suffix: "-ssh" };
const FOLDER_OF_ROOT: &str = "/root/.ssh";

struct Ssh {
    folder: Text,
    private_key: Text,
    public_key: Text,
    port: u32,
}

pub(super) fn configure(arguments: &mut Arguments<'_>, _: &Job) -> Result<Box<dyn Plugin>, String> {
    arguments.read(&["ssh-key-file-path", "ssh-private-key", "ssh-public-key"], &["ssh-port"], &[]);
    let mut public_key = arguments.text("ssh-public-key", "");
    if let Some((first, _)) = public_key.trim().split_once(['\n', '\r']) {
        public_key = format!("{first}\n").into();
        arguments.remarks.push("only the first line of --ssh-public-key is used".into());
    }
    Ok(Box::new(Ssh {
        folder: arguments.text("ssh-key-file-path", FOLDER_OF_ROOT),
        private_key: arguments.text("ssh-private-key", ""),
        public_key,
        port: arguments.number_or("ssh-port", 22, PORTS),
    }))
}

impl Plugin for Ssh {
    fn edit(&self, pod: &mut NewPod, Place { job, .. }: Place<'_>) {
        let name = SECRET.of(job);
        let items = ["id_rsa", "id_rsa.pub", "authorized_keys", "config"]
            .map(|file| json!({"key": file, "path": format!(".ssh/{file}")}));
        // The files belong to root. A custom folder implies another user, who must be able to read
        // them.
        let mode = if self.folder == FOLDER_OF_ROOT { 0o600 } else { 0o644 };
        pod.mount_everywhere(
            json!({"name": name, "secret": {"secretName": name, "items": items, "defaultMode": mode}}),
            &json!({"name": name, "mountPath": self.folder, "subPath": ".ssh"}),
        );
    }

    fn objects(&self, job: &Job) -> Vec<Object> {
        let mut config = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n".to_owned();
        for task in &job.spec.tasks {
            for index in host_indexes(task) {
                let (alias, host) = (hostname(job, task, index), host(job, task, index));
                config += &format!("Host {alias}\n  HostName {host}\n  Port {}\n", self.port);
            }
        }
        let (private, public) = (self.private_key.clone(), self.public_key.clone());
        let secret = SECRET.with(json!({"data": {"config": STANDARD.encode(config)}}));
        vec![Object { first_data: Some(Box::new(move || keys(&private, &public))), ..secret }]
    }
}

/// Returns the Secret data for the user's keys, or for a new key pair if the user gave none.
fn keys(private: &str, public: &str) -> Result<Value, String> {
    let (private, public) = match private {
        "" => generate().map_err(|error| format!("cannot generate a key: {error}"))?,
        _ => (private.into(), public.into()),
    };
    let [private, public] = [private, public].map(|key| STANDARD.encode(key));
    Ok(json!({"id_rsa": private, "id_rsa.pub": public, "authorized_keys": public}))
}

fn generate() -> anyhow::Result<(String, String)> {
    let key = PrivateKey::new(&mut getrandom::SysRng, 2048)?;
    // RFC 4253, section 6.6. The modulus has its top bit set, so a leading zero keeps it positive.
    let modulus = [&[0], &*key.n_bytes()].concat();
    let with_length = |field: &[u8]| [&(field.len() as u32).to_be_bytes(), field].concat();
    let public = [b"ssh-rsa", &*key.e_bytes(), &modulus].map(with_length).concat();
    let private = key.to_pkcs1_pem(LineEnding::LF)?.to_string();
    Ok((private, format!("ssh-rsa {}\n", STANDARD.encode(public))))
}
