//! The wire form of a Node's or pod's condition, including its last transition time.

use prost::Message;
use serde::Deserialize;

use crate::wire::Time;

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    #[prost(string, tag = 1)]
    pub(super) r#type: String,
    #[prost(string, tag = 2)]
    pub(super) status: String,
    #[prost(message, required, tag = 4)]
    pub(super) last_transition_time: Time,
}
