//! Several stores on one watch.

use futures::FutureExt;
use k8s_openapi::api::core::v1::Pod as WholePod;
use kube::core::{ApiResource, DynamicObject, PartialObjectMeta};

use super::*;
use crate::{InformerFactory, Whole};

type Metadata = Whole<PartialObjectMeta<WholePod>>;

#[tokio::test(start_paused = true)]
async fn one_watch_feeds_records_whole_objects_and_metadata_and_each_sees_its_own() {
    let server = Server::new();
    let mut factory = server.factory();
    let all = factory.store(LABELLED_PODS, Scope::All);
    let web = factory.filtered_store(LABELLED_PODS, Scope::All, labels("app=web"));
    let in_db = Filter::all().fields("spec.schedulerName=db").unwrap();
    let whole = factory.filtered_store(Kind::<Whole<WholePod>>::of(), Scope::All, in_db);
    let metadata = factory.filtered_store(Kind::<Metadata>::of(), Scope::All, labels("app!=db"));
    let dynamic = Kind::<Whole<DynamicObject>>::of_dynamic(&ApiResource::erase::<WholePod>(&()));
    let named_b = Filter::all().matching(|it: &Whole<_>| it.meta.name().as_str() == "b");
    let dynamic = factory.filtered_store(dynamic, Scope::All, named_b);
    let (_subscription, log) = listen(&web, |_| ());
    server.put("a", pod("web"));
    server.put("b", pod("db"));
    start(factory).await;

    assert_eq!(server.asked(Asked::is_list).len(), 1);
    assert_eq!(server.asked(Asked::is_watch).len(), 1);
    assert_eq!(names(&all), ["a", "b"]);
    let seen =
        || [names(&web), names(&whole), names(&metadata), names(&dynamic)].map(|it| it.concat());
    assert_eq!(seen(), ["a", "b", "a", "b"]);
    let [one, other] = [&all, &web].map(|store| store.get(&ObjectKey::cluster("a")).unwrap());
    assert!(Arc::ptr_eq(&one, &other), "a record is held twice");
    assert!(web.get(&ObjectKey::cluster("b")).is_none());

    server.put("a", pod("db"));
    server.put("b", pod("web"));
    pass(1).await;
    assert_eq!(seen(), ["b", "a", "b", "b"]);
    assert_eq!(*log.lock(), ["a: none -> web", "a: web -> none", "b: none -> web"]);
}

#[tokio::test(start_paused = true)]
async fn the_server_is_asked_for_no_more_than_some_store_needs() {
    fn records(factory: &mut InformerFactory, fields: &str, selector: &str) {
        factory.filtered_store(PODS, Scope::All, labels(selector).fields(fields).unwrap());
    }
    fn metadata(factory: &mut InformerFactory, fields: &str, selector: &str) {
        let filter = labels(selector).fields(fields).unwrap();
        factory.filtered_store(Kind::<Metadata>::of(), Scope::All, filter);
    }
    type Declare = fn(&mut InformerFactory, &str, &str);
    type Declaration = (Declare, &'static str, &'static str);

    let (protobuf, json) = ("application/vnd.kubernetes.protobuf,", "application/json,");
    let partial = "application/json;as=PartialObjectMetadataList;";
    let cases: [([Declaration; 2], &str, &str); 6] = [
        (
            [(records, "status.phase=A", "a=1"), (records, "status.phase=A", "a=2")],
            "labelSelector=a%20in%20%281%2C2%29&fieldSelector=status.phase%3DA&",
            protobuf,
        ),
        ([(records, "spec.schedulerName=a", "a=1"), (records, "", "")], "", protobuf),
        ([(records, "status.phase=A", ""), (records, "", "")], "", json),
        ([(metadata, "", "a=1"), (metadata, "metadata.name=a", "")], "", partial),
        ([(metadata, "status.phase=A", ""), (metadata, "", "")], "", json),
        ([(metadata, "", ""), (records, "", "")], "", json),
    ];
    for (declarations, parameters, accept) in cases {
        let server = Server::new();
        let mut factory = server.factory();
        for (declare, fields, labels) in declarations {
            declare(&mut factory, fields, labels);
        }
        start(factory).await;
        let [sample, list, _, watch] = &server.asked(|_| true)[..] else { panic!() };
        assert_eq!(sample.url, "/api/v1/pods?limit=32");
        assert_eq!(list.url, format!("/api/v1/pods?{parameters}"));
        assert!(watch.url.starts_with(&format!("{}watch=true", list.url)), "{watch:?}");
        assert!(list.accept.starts_with(accept), "{list:?}");
        assert_eq!(watch.accept, list.accept.replace("List", ""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_who_declares_nothing_gets_exactly_the_default_fields() {
    let narrow = PODS.keeping(Fields::NONE.annotations(&["volcano.sh/preemptable"]));
    for order in [
        [PODS, narrow, LABELLED_PODS],
        [narrow, PODS, LABELLED_PODS],
        [LABELLED_PODS, narrow, PODS],
    ] {
        let server = Server::new();
        let mut factory = server.factory();
        let stores = order.map(|kind| (kind.fields, factory.store(kind, Scope::All)));
        let mut object = pod("web");
        object["metadata"]["annotations"] = json!({"volcano.sh/preemptable": "x".repeat(5000)});
        let object = server.put("a", object).to_string();
        start(factory).await;

        let record_of = |kind: Kind<Pod>| {
            let (_, store) = stores.iter().find(|(fields, _)| *fields == kind.fields).unwrap();
            store.all().remove(0)
        };
        assert_eq!(*record_of(PODS), PODS.decode(object.as_bytes()).unwrap());
        assert!(record_of(LABELLED_PODS).labels.has("app", "web"));
        assert_eq!(server.api.metrics.objects.with_label_values(&["pods"]).get(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn more_readers_than_one_table_has_room_for_all_get_their_objects() {
    let server = Server::new();
    let mut factory = server.factory();
    let stores = Vec::from_iter((0..70).map(|n| {
        server.put(&n.to_string(), pod(&n.to_string()));
        factory.filtered_store(PODS, Scope::All, labels(&format!("app={n}")))
    }));
    start(factory).await;
    stores.iter().zip(0..).for_each(|(store, n)| assert_eq!(names(store), [format!("{n}")]));
}

#[tokio::test(start_paused = true)]
async fn edited_and_deleted_values_are_freed_without_another_event() {
    let server = Server::new();
    let mut factory = server.factory();
    let pods = factory.store(PODS, Scope::All);
    let (values, names) = (Arc::new(Mutex::new(Vec::new())), ["a", "b", "c"]);
    let noted = values.clone();
    let _subscription = pods.subscribe(move |update| {
        noted.lock().extend(update.new.map(|pod| Arc::downgrade(&pod.annotations.0)));
    });
    let held = || values.lock().iter().filter(|value| value.strong_count() > 0).count();
    start(factory).await;
    for (edit, name) in (0..60).zip(names.iter().cycle()) {
        let long = json!({"volcano.sh/preemptable": edit.to_string() + &"x".repeat(250_000)});
        server.put(name, json!({"metadata": {"annotations": long}}));
    }
    pass(1).await;
    assert_eq!(values.lock().len(), 60);
    assert!(held() < 24, "{} values of 250 kB are held before the periodic sweep", held());
    pass(10).await;
    assert_eq!(held(), names.len());
    names.iter().for_each(|name| server.delete(name));
    pass(6).await;
    assert_eq!(held(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_writer_does_not_wait_for_a_store_that_will_never_show_its_object() {
    let server = Server::new();
    let mut factory = server.factory();
    factory.set_reader("web");
    factory.filtered_store(PODS, Scope::All, labels("app=web"));
    factory.set_reader("all");
    factory.store(Kind::<Metadata>::of(), Scope::All);
    let informers = start(factory).await;
    let web = informers.read_by("web");

    for (app, is_awaited) in [("db", false), ("web", true)] {
        let (key, created) = (ObjectKey::cluster(app), server.put(app, pod(app)).to_string());
        let holders = web.holders(PODS.resource, created.as_bytes());
        let is_shown_to_web = || holders.moved_past(&key, &[None]).now_or_never().is_some();
        assert_eq!(is_shown_to_web(), !is_awaited);
        let mut everywhere = informers.moved_past(PODS.resource, &key, &[None]).boxed();
        assert!((&mut everywhere).now_or_never().is_none());
        pass(1).await;
        assert!(is_shown_to_web() && everywhere.now_or_never().is_some());
        assert_eq!(web.versions_of(PODS.resource, &key)[0].is_some(), is_awaited);
    }
}
