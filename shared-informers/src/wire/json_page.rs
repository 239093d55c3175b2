//! An incremental reader for a list page in JSON.

use serde::{Deserialize, de::Error as _};
use serde_json::{Deserializer, Error, Result, value::RawValue};

use super::{LARGEST_OBJECT, PageMetadata, PageReader};
use crate::DecodeError;

/// Below this size, parsing an incomplete object again for every chunk costs little.
const LARGE_OBJECT: usize = 64 << 10;

#[derive(Default)]
pub(super) struct JsonPage {
    unread: Vec<u8>,
    /// The length that `unread` must reach before it is parsed again.
    parse_at: usize,
    place: Place,
    has_items: bool,
    metadata: Option<PageMetadata>,
}

#[derive(Default, PartialEq)]
enum Place {
    #[default]
    Start,
    BeforeKey,
    AfterKey(String),
    BeforeValue(String),
    InItems,
    End,
}

impl PageReader for JsonPage {
    fn feed(
        &mut self,
        data: &[u8],
        visit: &mut dyn FnMut(&[u8]),
    ) -> std::result::Result<(), DecodeError> {
        self.unread.extend_from_slice(data);
        if self.unread.len() < self.parse_at {
            return Ok(());
        }
        let mut unread = std::mem::take(&mut self.unread);
        let mut rest = unread.trim_ascii_start();
        while let Some(length) = self.step(rest, visit)? {
            rest = rest[length..].trim_ascii_start();
        }
        unread.drain(..unread.len() - rest.len());
        // Parsing always restarts at the object's first byte, so parsing after every chunk would
        // take quadratic time. Waiting for twice the data makes it linear. The wait ends at the
        // size limit, or the objects behind a large one would count as part of its size.
        let is_large = unread.len() >= LARGE_OBJECT;
        self.parse_at = if is_large { LARGEST_OBJECT.min(unread.len() * 2) } else { 0 };
        self.unread = unread;
        Ok(())
    }

    fn pending(&self) -> usize {
        self.unread.len()
    }

    fn finish(
        &mut self,
        visit: &mut dyn FnMut(&[u8]),
    ) -> std::result::Result<Option<PageMetadata>, DecodeError> {
        self.parse_at = 0;
        self.feed(&[], visit)?;
        Ok(self.metadata.take().filter(|_| self.place == Place::End && self.has_items))
    }
}

impl JsonPage {
    /// Reads one token or value, and returns its length, or `None` if it is still incomplete.
    fn step(&mut self, json: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<Option<usize>> {
        let Some(first) = json.first() else { return Ok(None) };
        self.place = match (&self.place, first) {
            (Place::Start, b'{') | (Place::BeforeKey, b',') | (Place::InItems, b']') => {
                Place::BeforeKey
            }
            (Place::BeforeKey, b'}') => Place::End,
            (Place::AfterKey(key), b':') => Place::BeforeValue(key.clone()),
            (Place::BeforeValue(key), b'[') if key == "items" => Place::InItems,
            (Place::InItems, b',') => Place::InItems,
            (Place::Start | Place::AfterKey(_) | Place::End, _) => {
                return Err(Error::custom("the response is not a list"));
            }
            _ => return self.value(json, visit),
        };
        Ok(Some(1))
    }

    fn value(&mut self, json: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<Option<usize>> {
        let value = match <&RawValue>::deserialize(&mut Deserializer::from_slice(json)) {
            Err(error) if error.is_eof() => return Ok(None),
            // A truncated number is a syntax error, so wait for more data. A real error will recur.
            Err(_) if json.last().is_some_and(|last| b"+-.eE".contains(last)) => return Ok(None),
            value => value?.get(),
        };
        // A number at the very end may have more digits to come.
        if value.len() == json.len() {
            return Ok(None);
        }
        match &self.place {
            Place::BeforeKey => {
                let key: String = serde_json::from_str(value)?;
                self.has_items |= key == "items";
                self.place = Place::AfterKey(key);
            }
            Place::BeforeValue(key) => {
                if key == "metadata" {
                    self.metadata = Some(serde_json::from_str(value)?);
                }
                self.place = Place::BeforeKey;
            }
            _ => visit(value.as_bytes()),
        }
        Ok(Some(value.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEM: &str = r#"{"items": [1e-3, -2.5, null], "text": "é]}\"\u00e9\\", "ok": true}"#;

    fn read(page: &[u8], piece_size: usize) -> Option<(Vec<String>, PageMetadata)> {
        let (mut reader, mut items) = (JsonPage::default(), Vec::new());
        let mut visit = |item: &[u8]| items.push(String::from_utf8(item.into()).unwrap());
        for piece in page.chunks(piece_size) {
            reader.feed(piece, &mut visit).ok()?;
            assert!(reader.pending() <= ITEM.len());
        }
        let metadata = reader.finish(&mut visit).ok()??;
        Some((items, metadata))
    }

    /// Built-in types have their metadata first, and custom resources last.
    fn pages() -> [String; 2] {
        let (items, metadata) = (
            format!(r#""items" : [ {ITEM},{ITEM} ]"#),
            r#""metadata":{"resourceVersion":"7","continue":"c"}"#,
        );
        [
            format!("{{\"kind\":\"List\",{metadata},{items}}}"),
            format!(" {{{items},\n\"n\": 12, {metadata}}}"),
        ]
    }

    #[test]
    fn a_page_reads_the_same_however_it_is_split() {
        for page in pages() {
            for piece_size in 1..=page.len() {
                let metadata = PageMetadata {
                    resource_version: "7".into(),
                    next: "c".into(),
                    ..Default::default()
                };
                assert_eq!(
                    read(page.as_bytes(), piece_size).unwrap(),
                    (vec![ITEM.to_owned(); 2], metadata)
                );
            }
        }
        assert!(
            read(br#"{"metadata": {"resourceVersion": "7"}, "items": null}"#, 5)
                .unwrap()
                .0
                .is_empty()
        );
    }

    #[test]
    fn large_objects_are_parsed_a_few_times_and_stay_within_the_size_limit() {
        // Doubling from the first object's incomplete part would exceed the limit. The last object
        // is still held back when the page ends.
        let sizes = [LARGEST_OBJECT - 100, 2, 1 << 20, LARGE_OBJECT * 3];
        let items = sizes.map(|size| format!("\"{}\"", "x".repeat(size - 2))).join(",");
        let page = format!(r#"{{"metadata": {{"resourceVersion": "7"}}, "items": [{items}]}}"#);
        let (mut reader, mut seen, mut parsed_bytes) = (JsonPage::default(), Vec::new(), 0);
        let mut visit = |item: &[u8]| seen.push(item.len());
        for piece in page.as_bytes().chunks(10_000) {
            let buffered = reader.pending() + piece.len();
            parsed_bytes += if buffered < reader.parse_at { 0 } else { buffered };
            assert!(parsed_bytes < page.len() * 3);
            reader.feed(piece, &mut visit).unwrap();
            assert!(reader.pending() <= LARGEST_OBJECT);
        }
        assert!(reader.finish(&mut visit).unwrap().is_some());
        assert_eq!(seen, sizes);
    }

    #[test]
    fn a_page_that_is_cut_off_or_no_list_is_not_whole() {
        for page in pages() {
            (0..page.len()).for_each(|end| assert!(read(&page.as_bytes()[..end], 16).is_none()));
        }
        for other in
            ["<html>", "[]", r#"{"items": []}"#, r#"{"metadata": {"resourceVersion": "7"}}"#]
        {
            assert!(read(other.as_bytes(), 16).is_none(), "{other}");
        }
    }
}
