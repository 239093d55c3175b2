//! A condition of a Node or a pod, for those who need to know since when it holds.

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
