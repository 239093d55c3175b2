//! Seeded property tests of the readers for lists and watches.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

fn json_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e30..1e30).prop_map(Value::from),
        r#"[\]\[{}",:\\\né]{0,6}"#.prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("items|metadata|x", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn objects() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let object = json_value().prop_map(|value| json!({"spec": value}).to_string().into_bytes());
    prop::collection::vec(object, 0..4)
}

fn format() -> impl Strategy<Value = Format> {
    prop_oneof![Just(Format::Json), Just(Format::Protobuf)]
}

fn page(format: Format, objects: &[Vec<u8>]) -> Vec<u8> {
    if format == Format::Json {
        let end = br#"], "metadata": {"resourceVersion": "7"}}"#;
        return [br#"{"items": ["#, &objects.join(&b',')[..], end].concat();
    }
    let items = objects.iter().flat_map(|object| field(2, object));
    let list = Vec::from_iter(field(1, &field(2, b"7")).into_iter().chain(items));
    [MAGIC, &field(2, &list)].concat()
}

fn watch(format: Format, objects: &[Vec<u8>]) -> Vec<u8> {
    let event = |object: &Vec<u8>| {
        if format == Format::Json {
            return [br#"{"type": "ADDED", "object": "#, &object[..], b"}\n"].concat();
        }
        let wrapped = [MAGIC, &field(2, object)].concat();
        let event = [field(1, b"ADDED"), field(2, &field(1, &wrapped))].concat();
        [(event.len() as u32).to_be_bytes().into(), event].concat()
    };
    objects.iter().flat_map(event).collect()
}

/// `None` unless the page is whole.
fn read_page(format: Format, page: &[u8], piece_size: usize) -> Option<Vec<Vec<u8>>> {
    let (mut reader, mut items) = (format.page_reader(), Vec::new());
    for piece in page.chunks(piece_size) {
        reader.feed(piece, &mut |item| items.push(item.to_vec())).ok()?;
    }
    reader.finish(&mut |item| items.push(item.to_vec())).ok()?.map(|_| items)
}

/// The events up to the first error.
fn read_watch(format: Format, stream: &[u8], piece_size: usize) -> Vec<Event> {
    let (mut reader, mut events) = (EventReader::new(format), Vec::new());
    for piece in stream.chunks(piece_size) {
        reader.feed(piece);
        while let Some(event) = reader.next().transpose() {
            let Ok(event) = event else { return events };
            events.push(event);
        }
    }
    events
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_list_gives_its_objects_however_it_is_split_and_none_if_it_is_cut_off(
        format in format(), objects in objects(), piece_size in 1..40usize, end: Index,
    ) {
        let page = page(format, &objects);
        prop_assert_eq!(read_page(format, &page[..end.index(page.len())], piece_size), None);
        prop_assert_eq!(read_page(format, &page, piece_size), Some(objects));
    }

    #[test]
    fn a_watch_gives_its_objects_however_it_is_split_and_only_whole_ones(
        format in format(), objects in objects(), piece_size in 1..40usize, end: Index,
    ) {
        let stream = watch(format, &objects);
        let events = Vec::from_iter(objects.into_iter().map(|it| Event::Added(it.into())));
        let cut_off = &stream[..end.index(stream.len() + 1)];
        prop_assert!(events.starts_with(&read_watch(format, cut_off, piece_size)));
        prop_assert_eq!(read_watch(format, &stream, piece_size), events);
    }

    #[test]
    fn damage_causes_no_panic_and_does_not_depend_on_the_split(
        format in format(),
        objects in objects(),
        damage in prop::collection::vec(any::<(Index, u8)>(), 1..4),
    ) {
        let damaged = |mut bytes: Vec<u8>| {
            for (at, byte) in damage.iter().filter(|_| !objects.is_empty()) {
                *at.get_mut(&mut bytes) = *byte;
            }
            bytes
        };
        let (page, stream) = (damaged(page(format, &objects)), damaged(watch(format, &objects)));
        prop_assert_eq!(read_page(format, &page, 1), read_page(format, &page, usize::MAX));
        prop_assert_eq!(read_watch(format, &stream, 1), read_watch(format, &stream, usize::MAX));
    }
}
