//! An incremental reader for a list page in protobuf. A page is the magic prefix, followed by an
//! envelope whose field 2 is the list.

use prost::Message;

use super::{MAGIC, PageMetadata, PageReader};
use crate::DecodeError;

const LONGEST_VARINT: usize = 10;
const LENGTH_DELIMITED: usize = 2;
const LIST_IN_ENVELOPE: usize = 2;
const METADATA_IN_LIST: usize = 1;
const ITEM_IN_LIST: usize = 2;

#[derive(Default)]
pub(super) struct ProtobufPage {
    unread: Vec<u8>,
    place: Place,
    metadata: Option<PageMetadata>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    InEnvelope,
    InList {
        bytes_left: usize,
    },
}

const END: Place = Place::InList { bytes_left: 0 };

impl PageReader for ProtobufPage {
    fn feed(&mut self, data: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<(), DecodeError> {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend_from_slice(data);
        let mut read = 0;
        while let Some(length) = self.step(&unread[read..], visit)? {
            read += length;
        }
        unread.drain(..read);
        self.unread = unread;
        Ok(())
    }

    fn pending(&self) -> usize {
        self.unread.len()
    }

    fn finish(&mut self, _: &mut dyn FnMut(&[u8])) -> Result<Option<PageMetadata>, DecodeError> {
        Ok(self.metadata.take().filter(|_| self.place == END))
    }
}

impl ProtobufPage {
    /// Reads one field, and returns its length, or `None` if it is still incomplete.
    fn step(
        &mut self,
        bytes: &[u8],
        visit: &mut dyn FnMut(&[u8]),
    ) -> Result<Option<usize>, DecodeError> {
        let no_list = || DecodeError::new("the response is not a list");
        if self.place == END {
            return Ok(Some(bytes.len()).filter(|length| *length > 0));
        }
        if self.place == Place::Start {
            let Some(start) = bytes.get(..MAGIC.len()) else { return Ok(None) };
            self.place = Place::InEnvelope;
            return if start == MAGIC { Ok(Some(MAGIC.len())) } else { Err(no_list()) };
        }

        let mut rest = bytes;
        let Some(key) = varint(&mut rest)? else { return Ok(None) };
        if key & 7 != LENGTH_DELIMITED {
            return Err(no_list());
        }
        let Some(size) = varint(&mut rest)? else { return Ok(None) };
        let (tag, header) = (key >> 3, bytes.len() - rest.len());
        if (self.place, tag) == (Place::InEnvelope, LIST_IN_ENVELOPE) {
            self.place = Place::InList { bytes_left: size };
            return Ok(Some(header));
        }
        let Some(value) = rest.get(..size) else { return Ok(None) };
        if let Place::InList { bytes_left } = &mut self.place {
            *bytes_left = bytes_left.checked_sub(header + size).ok_or_else(no_list)?;
            match tag {
                METADATA_IN_LIST => self.metadata = Some(PageMetadata::decode(value)?),
                ITEM_IN_LIST => visit(value),
                _ => {}
            }
        }
        Ok(Some(header + size))
    }
}

fn varint(bytes: &mut &[u8]) -> Result<Option<usize>, DecodeError> {
    if bytes.len() < LONGEST_VARINT && bytes.iter().all(|byte| byte & 0x80 != 0) {
        return Ok(None);
    }
    Ok(Some(prost::decode_length_delimiter(bytes)?))
}

#[cfg(test)]
mod tests {
    use super::{super::field, *};

    const ITEM: [u8; 200] = [0x92; 200];

    fn metadata() -> PageMetadata {
        PageMetadata {
            resource_version: "7".into(),
            next: "c".into(),
            remaining_item_count: Some(3),
        }
    }

    fn page() -> Vec<u8> {
        let list = [
            field(1, &metadata().encode_to_vec()),
            field(2, &ITEM),
            field(9, b"new"),
            field(2, b""),
        ];
        [MAGIC.into(), field(1, b"type"), field(2, &list.concat())].concat()
    }

    fn read(page: &[u8], piece_size: usize) -> Option<(Vec<Vec<u8>>, PageMetadata)> {
        let (mut reader, mut items) = (ProtobufPage::default(), Vec::new());
        for piece in page.chunks(piece_size) {
            reader.feed(piece, &mut |item| items.push(item.to_vec())).ok()?;
        }
        let metadata = reader.finish(&mut |item| items.push(item.to_vec())).ok()??;
        Some((items, metadata))
    }

    #[test]
    fn a_page_reads_the_same_however_it_is_split() {
        let page = [page(), field(3, b""), field(4, b"")].concat();
        for piece_size in 1..=page.len() {
            assert_eq!(read(&page, piece_size), Some((vec![ITEM.into(), vec![]], metadata())));
        }
    }

    #[test]
    fn a_page_that_is_cut_off_or_no_list_is_not_whole() {
        (0..page().len()).for_each(|end| assert_eq!(read(&page()[..end], 16), None));
        assert_eq!(read(b"<html>", 16), None);
        assert_eq!(read(&[MAGIC, &field(2, &field(2, &ITEM))].concat(), 16), None);
    }
}
