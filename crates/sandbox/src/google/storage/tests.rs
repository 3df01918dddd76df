use axum::http::Method;

use super::*;

fn send(storage: &mut Storage, who: Identity, call: &Call) -> Reply {
    storage.handle(&Iam::load().unwrap(), who, call).unwrap_or_else(|error| error.reply())
}

fn write(query: &str, content: &'static str) -> Call {
    let target = format!("/upload/storage/v1/b/{BROKER_BUCKET}/o?uploadType=media&name={LEASE_OBJECT}{query}");
    Call::new(Method::POST, &target, content)
}

fn status(storage: &mut Storage, call: &Call) -> u16 {
    send(storage, Identity::Broker, call).status
}

fn lease(storage: &Storage) -> &Object {
    storage.get(BROKER_BUCKET, LEASE_OBJECT).unwrap()
}

#[test]
fn a_write_needs_the_generation_that_it_names() {
    let mut storage = Storage::default();
    assert_eq!(status(&mut storage, &write("&ifGenerationMatch=0", "first")), 200);
    assert_eq!(status(&mut storage, &write("&ifGenerationMatch=0", "second")), 412);
    let replace = write(&format!("&ifGenerationMatch={}", lease(&storage).generation), "third");
    assert_eq!(status(&mut storage, &replace), 200);
    assert_eq!(status(&mut storage, &replace), 412);
    assert_eq!(lease(&storage).content, "third");
}

#[test]
fn a_delete_needs_the_generation_that_it_names() {
    let mut storage = Storage::default();
    storage.put(BROKER_BUCKET, LEASE_OBJECT, "held".into());
    let generation = lease(&storage).generation;
    let delete = |generation: u64| {
        let target = format!("/storage/v1/b/{BROKER_BUCKET}/o/{LEASE_OBJECT}?ifGenerationMatch={generation}");
        Call::new(Method::DELETE, &target, "")
    };
    assert_eq!(status(&mut storage, &delete(generation + 1)), 412);
    assert_eq!(status(&mut storage, &delete(generation)), 204);
    assert_eq!(status(&mut storage, &delete(generation)), 404);
}

#[test]
fn a_name_can_be_rewritten_once_a_second() {
    let mut storage = Storage { throttles: true, ..Storage::default() };
    let age = |storage: &mut Storage, uploaded| storage.objects.values_mut().for_each(|o| o.uploaded = Some(uploaded));
    assert_eq!(status(&mut storage, &write("", "first")), 200);
    age(&mut storage, Instant::now() + Duration::from_secs(3600));
    assert_eq!(status(&mut storage, &write("", "second")), 429);
    age(&mut storage, Instant::now() - REWRITE_INTERVAL);
    assert_eq!(status(&mut storage, &write("", "third")), 200);
}

#[test]
fn a_resumable_upload_appears_only_when_it_is_complete() {
    let mut storage = Storage::default();
    let target = format!("/upload/storage/v1/b/{BROKER_BUCKET}/o?uploadType=resumable&name={LEASE_OBJECT}");
    let opened = send(&mut storage, Identity::Broker, &Call::new(Method::POST, &target, "{}"));
    let session = opened.headers["location"].to_str().unwrap().trim_start_matches("http://").to_owned();
    let chunk = |range: &str, content: &'static str| {
        let mut call = Call::new(Method::PUT, &session, content);
        call.headers.insert("content-range", range.parse().unwrap());
        call
    };
    assert_eq!(status(&mut storage, &chunk("bytes 0-2/*", "abc")), 308);
    assert!(storage.get(BROKER_BUCKET, LEASE_OBJECT).is_none());
    assert_eq!(status(&mut storage, &chunk("bytes 3-4/5", "de")), 200);
    assert_eq!(lease(&storage).content, "abcde");
}

#[test]
fn a_lease_renewal_is_not_a_step_but_a_release_is() {
    let mut storage = Storage::default();
    storage.put(BROKER_BUCKET, LEASE_OBJECT, r#"{"counter":1,"holder":"a"}"#.into());
    assert!(!storage.is_step(&write("", r#"{"counter":1,"holder":"a"}"#)));
    assert!(storage.is_step(&write("", r#"{"counter":1,"holder":null}"#)));
}

#[test]
fn the_workflow_cannot_read_state_through_either_api() {
    let mut storage = Storage::default();
    storage.put(STATE_BUCKET, "state", "{}".into());
    for target in [format!("/{STATE_BUCKET}/state"), format!("/storage/v1/b/{STATE_BUCKET}/o/state?alt=media")] {
        let read = Call::new(Method::GET, &target, "");
        assert_eq!(send(&mut storage, Identity::Requester, &read).status, 403);
        assert_eq!(send(&mut storage, Identity::Broker, &read).status, 200);
    }
}
