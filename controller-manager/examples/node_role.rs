//! An example of a native controller, added to the manager's built-in controllers. It turns the
//! value of a Node's label into the role that `kubectl get nodes` shows.

use std::process::ExitCode;

use anyhow::Result;
use controller_manager::Module;
use controllers_framework::{
    Built, Change, Context, Explanation, Plan, Question, Runnable, controller,
    input::names::is_label_key,
};
use serde_json::json;
use shared_informers::{
    ObjectKey, Store,
    records::{NODES, Node},
};

const WORKERS: usize = 4;

#[derive(clap::Args)]
#[group(id = "node-role")]
#[command(next_help_heading = "node-role")]
struct Flags {
    /// The label whose value becomes a Node's role
    #[arg(long, value_name = "KEY", default_value = "apps.openyurt.io/nodepool")]
    role_from_label: String,
}

fn build(flags: Flags) -> Result<Built> {
    Ok(Built::one(controller("node-role", |setup| {
        setup.permit(NODES.resource, &["patch"]);
        Ok(NodeRole { label: flags.role_from_label, nodes: setup.store(NODES) })
    })))
}

struct NodeRole {
    label: String,
    nodes: Store<Node>,
}

impl Runnable for NodeRole {
    async fn run(&self, context: Context) -> Result<()> {
        let (nodes, queue) = (&self.nodes, context.queue());
        let _subscription = queue.follow(nodes, |update| {
            update.changes(|node| &node.labels).then(|| update.key.clone())
        });
        let reconcile = |key: ObjectKey| {
            let plan = nodes.get(&key).map(|node| decide(&node, &self.label));
            context.writer.apply(plan.unwrap_or_default())
        };
        queue.run(WORKERS, reconcile).await
    }
}

fn decide(node: &Node, label: &str) -> Plan {
    let mut plan = Plan::default();
    let Some(role) = node.labels.get(label) else { return plan };
    let key = format!("node-role.kubernetes.io/{role}");
    if !is_label_key(&key) {
        plan.warn(&node.meta, "InvalidRole", format!("{label} is {role:?}, not a valid role name"));
    } else if node.labels.get(&key).is_none() {
        let patch = json!({"metadata": {"labels": {key: ""}}});
        plan.then([Change::patch(&node.meta, patch, format!("its role is {role}"))]);
    }
    plan
}

async fn explain(flags: Flags, question: &Question, answer: &mut Explanation) -> Result<()> {
    if let Some(node) = question.about(NODES)? {
        answer.warnings_of(&decide(&node, &flags.role_from_label));
    }
    Ok(())
}

fn main() -> ExitCode {
    let mut modules = controller_manager::built_in();
    modules.push(Module::new(&[&["node-role"]], build).with_explainer("node-role", explain));
    controller_manager::run(&modules)
}
