//! Wire types that all built-in resource types share.

use jiff::Timestamp;
use prost::Message;
use serde::Deserialize;

use crate::Metadata;

#[derive(Deserialize, Message)]
#[prost(skip_debug)]
pub(crate) struct Object<Spec: Message + Default, Status: Message + Default> {
    #[prost(message, required, tag = 1)]
    pub(crate) metadata: Metadata,
    #[prost(message, required, tag = 2)]
    #[serde(default)]
    pub(crate) spec: Spec,
    #[prost(message, required, tag = 3)]
    #[serde(default)]
    pub(crate) status: Status,
}

/// A spec or status from which no field is read.
#[derive(Deserialize, Message)]
pub(crate) struct Nothing {}

/// A time in seconds or microseconds. Go's zero time is an empty message, and null in JSON.
#[derive(Clone, Copy, Deserialize, Message)]
#[serde(from = "Option<Timestamp>")]
pub(crate) struct Time {
    #[prost(int64, optional, tag = 1)]
    seconds: Option<i64>,
    #[prost(int32, tag = 2)]
    nanos: i32,
}

impl Time {
    pub(crate) fn get(self) -> Option<Timestamp> {
        Timestamp::new(self.seconds?, self.nanos).ok()
    }
}

impl From<Option<Timestamp>> for Time {
    fn from(time: Option<Timestamp>) -> Self {
        Self {
            seconds: time.map(Timestamp::as_second),
            nanos: time.map_or(0, Timestamp::subsec_nanosecond),
        }
    }
}

#[derive(Deserialize, Message)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OwnerReference {
    #[prost(string, tag = 1)]
    pub(crate) kind: String,
    #[prost(string, tag = 3)]
    pub(crate) name: String,
    #[prost(string, tag = 4)]
    pub(crate) uid: String,
    #[prost(string, tag = 5)]
    pub(crate) api_version: String,
    #[prost(bool, tag = 6)]
    #[serde(default)]
    pub(crate) controller: bool,
}
