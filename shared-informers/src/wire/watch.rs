//! A reader for watch events, which are lines of JSON or length-prefixed protobuf messages.

use bytes::{Bytes, BytesMut};
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Format;
use crate::DecodeError;

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    Added(Bytes),
    Changed(Bytes),
    Deleted(Bytes),
    Bookmark(Bytes),
    Error(Bytes),
}

pub(crate) struct EventReader {
    format: Format,
    unread: BytesMut,
    /// The number of bytes at the start of `unread` that are known to contain no newline.
    searched: usize,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Message)]
struct ProtobufEvent {
    #[prost(bytes = "bytes", tag = 1)]
    r#type: Bytes,
    #[prost(message, required, tag = 2)]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = 1)]
    raw: Bytes,
}

impl EventReader {
    pub(crate) fn new(format: Format) -> Self {
        Self { format, unread: BytesMut::new(), searched: 0 }
    }

    pub(crate) fn feed(&mut self, data: &[u8]) {
        self.unread.extend_from_slice(data);
    }

    /// The size of the event that is still arriving.
    pub(crate) fn pending(&self) -> usize {
        self.unread.len()
    }

    /// Returns the next event, or `None` if it is still incomplete.
    pub(crate) fn next(&mut self) -> Result<Option<Event>, DecodeError> {
        let Some(frame) = self.next_frame() else { return Ok(None) };
        let (kind, object) = match self.format {
            Format::Json => {
                let JsonEvent { r#type, object } = serde_json::from_slice(&frame)?;
                (r#type.into(), frame.slice_ref(object.get().as_bytes()))
            }
            Format::Protobuf => {
                let ProtobufEvent { r#type, object } = ProtobufEvent::decode(frame)?;
                (r#type, self.format.unwrap(object.raw)?)
            }
        };
        Ok(Some(match &kind[..] {
            b"ADDED" => Event::Added(object),
            b"MODIFIED" => Event::Changed(object),
            b"DELETED" => Event::Deleted(object),
            b"BOOKMARK" => Event::Bookmark(object),
            b"ERROR" => Event::Error(object),
            other => {
                let other = String::from_utf8_lossy(other);
                return Err(DecodeError::new(format!("{other:.40?} is not a watch event type")));
            }
        }))
    }

    fn next_frame(&mut self) -> Option<Bytes> {
        match self.format {
            Format::Json => {
                let from = std::mem::replace(&mut self.searched, self.unread.len());
                let end = from + self.unread[from..].iter().position(|byte| *byte == b'\n')?;
                self.searched = 0;
                Some(self.unread.split_to(end + 1).freeze())
            }
            Format::Protobuf => {
                let (header, rest) = self.unread.split_first_chunk()?;
                let (start, length) =
                    (header.len(), rest.get(..u32::from_be_bytes(*header) as usize)?.len());
                Some(self.unread.split_to(start + length).freeze().slice(start..))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{MAGIC, field},
        *,
    };

    fn stream(format: Format, kinds: &[&str]) -> Vec<u8> {
        let event = |kind: &&str| match format {
            Format::Json => format!("{{\"type\":\"{kind}\",\"object\":{{}}}}\n").into_bytes(),
            Format::Protobuf => {
                let object = [MAGIC, &field(1, b"type"), &field(2, b"{}")].concat();
                let event = [field(1, kind.as_bytes()), field(2, &field(1, &object))].concat();
                [(event.len() as u32).to_be_bytes().into(), event].concat()
            }
        };
        kinds.iter().flat_map(event).collect()
    }

    #[test]
    fn events_read_the_same_however_they_are_split() {
        let expected =
            [Event::Added, Event::Changed, Event::Deleted, Event::Bookmark, Event::Error]
                .map(|event| event("{}".into()));
        for format in [Format::Json, Format::Protobuf] {
            let stream = stream(format, &["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]);
            for piece_size in 1..=stream.len() {
                let (mut reader, mut events) = (EventReader::new(format), Vec::new());
                for piece in stream.chunks(piece_size) {
                    reader.feed(piece);
                    events.extend(std::iter::from_fn(|| reader.next().unwrap()));
                }
                assert_eq!((&events[..], reader.pending()), (&expected[..], 0));
            }
        }
    }

    #[test]
    fn an_unknown_event_is_an_error() {
        for format in [Format::Json, Format::Protobuf] {
            let mut reader = EventReader::new(format);
            reader.feed(&stream(format, &["MOVED"]));
            assert_eq!(
                reader.next().unwrap_err().to_string(),
                "\"MOVED\" is not a watch event type"
            );
        }
    }
}
