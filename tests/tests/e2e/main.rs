//! End-to-end tests of the real binary on a real API server. One test binary keeps linking short.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test helpers may fail the test")]

mod certificates;
mod chart;
mod cli;
mod cloud;
mod example;
mod fabrics;
mod fairness;
mod faults;
mod hosted_client;
mod hosting;
mod hypernode;
mod hypernode_mistakes;
mod informers;
mod large_input;
mod leadership;
mod manager;
mod monitoring;
mod nodepool_label;
mod plans;
mod podgroup;
mod podgroup_deletion;
mod podgroup_other_owners;
mod podgroup_queues;
mod podgroup_stale;
mod podgroup_workloads;
mod pool_coordinator;
mod pool_evidence;
mod process;
mod protobuf;
mod released;
mod seeded_faults;
mod staleness;
mod support;
mod volcano;
mod webhook_server;
